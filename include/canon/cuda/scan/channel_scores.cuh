// The first pass, with a decay for each channel: P, `across` and the decayed Q and K of chunks.cuh, for all chunks at
// once. P is found level by level, as channel_decays.cuh explains.
#pragma once

#include <canon/cuda/scan/channel_decays.cuh>

namespace canon::detail::gpu::scan {

/// A block takes one head's chunk. Every warp decays its channels, and the first four multiply.
template <class T, int Keys>
struct ChannelScores {
  static constexpr int threads = channel_threads<Keys>;
  using Factor = TileSpace<T, Keys, chunk_tokens>;
  using ChunkDecays = std::array<SpanDecays, chunk_groups>;

  struct Memory {
    TileSpace<T, chunk_tokens, Keys> q, k, g;
    std::array<Factor, 2> z;
    Triangle<T> scores;
    Factors factors;
  };

  Chunks chunks;
  Tensors<const T> in;
  Prepared<T> out;

  void queue(const Launch& launch) const {
    launch.tiles<Shape<threads, 2>>(scan_channel_scores, chunks.count() * chunks.heads, sizeof(Memory), *this);
  }

  __device__ __forceinline__ void operator()(int block) const {
    const ChunkRows chunk = chunks.at(block / chunks.heads);
    if (chunk.empty()) return;
    const int head = block % chunks.heads;
    Memory& memory = shared_as<Memory>();
    start_copy<threads>(memory.q.tile(), in.q.at(chunk, head));
    start_copy<threads>(memory.k.tile(), in.k.at(chunk, head));
    start_copy<threads>(memory.g.tile(), in.g.at(chunk, head));
    commit_copies();
    wait_for_copies();
    __syncthreads();

    ChunkDecays decays;
#pragma unroll
    for (int i = 0; i < chunk_groups; ++i) decays[i] = SpanDecays::of(load_channels(memory.g, i));
    Square diagonal;
    if (warp() < chunk_groups) add_product(diagonal, memory.q.rows(warp()), transposed(memory.k.rows(warp())));
    diagonal.for_each([&](int t, int s, float& value) { value = t == s ? value * chunks.scale : 0; });
#pragma unroll
    for (int level = 0; level < chunk_levels; ++level) {
      store_level(memory, decays, level);
      __syncthreads();
      if (warp() < chunk_groups) multiply_level(memory, diagonal, level);
    }

    store_decayed(memory, decays);
    __syncthreads();
    write_out<threads>(out.decayed_q.at(chunk, head), memory.q.tile());
    write_out<threads>(out.decayed_k.at(chunk, head), memory.k.tile());
    write_records<threads>(out.scores + chunks.record(chunk, head), &memory.scores);
    write_records<threads>(out.factors + chunks.record(chunk, head), &memory.factors);
  }

 private:
  /// Stores this warp's rows of Z, and takes the decays to the next level.
  __device__ __forceinline__ static void store_level(Memory& memory, ChunkDecays& decays, int level) {
    const ChunkDecays halves = decays;
#pragma unroll
    for (int i = 0; i < chunk_groups; ++i) {
      const int first = i * group_tokens;
      store(memory.z[level % 2].square(warp(), i),
            decays[i].factor(level, first, load_channels(memory.q, i), load_channels(memory.k, i)));
      if (level < group_levels) {
        decays[i].join(level);
      } else {
        decays[i].join(level, first, halves[i ^ 1 << (level - group_levels)].whole);
      }
    }
  }

  /// Within groups, a warp gathers one square of the diagonal. Between groups a level has whole squares: (1, 0) and
  /// (3, 2), and then the four that remain.
  __device__ __forceinline__ void multiply_level(Memory& memory, Square& diagonal, int level) const {
    const auto product = [&](int i, int j) {
      Factor& z = memory.z[level % 2];
      Square sums;
#pragma unroll 2  // More would load ahead into registers that the decays need.
      for (int c = 0; c < Keys / 16; ++c) add_product(sums, transposed(z.square(c, i)), z.square(c, j));
      scale_rows(sums, [&](int /*row*/) { return chunks.scale; });
      return sums;
    };
    if (level < group_levels) {
      const Square sums = product(warp(), warp());
      Square::for_indices([&](int i, int j) {
        if (meet_at(level, Square::row_of(i), Square::col_of(j))) diagonal.held[i][j] = sums.held[i][j];
      });
      if (level == group_levels - 1) store(memory.scores.square(warp(), warp()), diagonal);
    } else if (level == group_levels) {
      if (warp() % 2 == 1) store(memory.scores.square(warp(), warp() - 1), product(warp(), warp() - 1));
    } else {
      const int i = 2 + warp() / 2, j = warp() % 2;
      store(memory.scores.square(i, j), product(i, j));
    }
  }

  /// With spans of a whole chunk, decays Q and K where they lie.
  __device__ __forceinline__ static void store_decayed(Memory& memory, const ChunkDecays& decays) {
#pragma unroll
    for (int i = 0; i < chunk_groups; ++i) {
      const Square q = load_channels(memory.q, i), k = load_channels(memory.k, i);
      __syncwarp();
      store_channels(memory.q, i, times(q, decays[i].before));
      store_channels(memory.k, i, times(k, decays[i].after));
    }
#pragma unroll
    for (int i = 0; i < Square::held_rows; ++i) {
      if (lane() % 4 == 0) memory.factors.across[warp() * 16 + Square::row_of(i)] = decays[0].whole.held[i][0];
    }
    if (thread() < chunk_tokens) memory.factors.before[thread()] = memory.factors.after[thread()] = 1;
  }
};

}  // namespace canon::detail::gpu::scan
