// The last pass, for all chunks at once. With the symbols of chunks.cuh, Y = scale · before ⊙ Q S + P E.
#pragma once

#include <canon/cuda/scan/chunks.cuh>

namespace canon::detail::gpu::scan {

/// A block takes `width` value channels of one head's chunk, and a warp takes a group of tokens.
template <class T, int Keys>
struct Outputs {
  static constexpr int width = 64;
  static_assert(width <= Keys);

  struct Memory {
    TileSpace<T, chunk_tokens, Keys> q;
    TileSpace<T, Keys, width> state;
    TileSpace<T, chunk_tokens, width> errors;
    Triangle<T> scores;
    alignas(16) std::array<float, chunk_tokens> before;
  };

  Chunks chunks;
  Prepared<T> prepared;
  const T* states;
  ByHead<const T> q, errors;
  ByHead<T> y;

  void queue(const Launch& launch) const {
    launch.tiles<Shape<chunk_threads, 4>>(scan_outputs, chunks.count() * chunks.heads * parts(), sizeof(Memory), *this);
  }

  __device__ __forceinline__ void operator()(int block) const {
    const ChunkRows chunk = chunks.at(block / parts() / chunks.heads);
    if (chunk.empty()) return;
    const int head = block / parts() % chunks.heads;
    const int first_value = block % parts() * width;
    const Index record = chunks.record(chunk, head);
    Memory& memory = shared_as<Memory>();

    start_copy<chunk_threads>(memory.q.tile(), q.at(chunk, head));
    start_copy<chunk_threads>(memory.state.tile(), from_corner(chunks.state(states, chunk, head), 0, first_value));
    start_copy<chunk_threads>(memory.errors.tile(), from_corner(errors.at(chunk, head), 0, first_value));
    start_record<chunk_threads>(memory.scores, prepared.scores[record]);
    start_record<chunk_threads>(memory.before, prepared.factors[record].before);
    commit_copies();
    wait_for_copies();
    __syncthreads();

    const int first = warp() * group_tokens;
    if (first >= chunk.tokens.length) return;
    Sums<group_tokens, width> sums;
    add_product(sums, memory.q.rows(warp()), memory.state.tile());
    scale_rows(sums, [&](int r) { return chunks.scale * memory.before[first + r]; });
    memory.scores.template add_product_to<false>(sums, warp(), memory.errors.tile());

    // No other warp reads these rows.
    const auto spare = group_of(memory.q.template columns<width>(0), warp());
    __syncwarp();
    store(spare, sums);
    __syncwarp();
    write_out<warp_size>(from_corner(y.at(chunk, head), first, first_value), spare);
  }

 private:
  constexpr int parts() const { return (chunks.values + width - 1) / width; }
};

}  // namespace canon::detail::gpu::scan
