// Sums over tokens for each channel, such as the gradients of taps and gains. A block keeps its share in shared memory
// and writes it out, and a second kernel adds the shares in a fixed order.
#pragma once

#include <canon/cuda/launch.cuh>

namespace canon::detail::gpu {

CANON_KERNEL(add_partial_sums);

/// `count` rows of sums for each of `pieces` runs of V channels. Each run belongs to one thread, and they are laid out
/// in fours so that neighbouring threads use different banks.
template <int V>
struct SharedSums {
  float* memory;
  int count, pieces;
  static constexpr int padding = 4;  ///< In runs, so that write_out finds the two fours of a run in different banks.

  static constexpr Index bytes(Index count, Index pieces) { return count * (pieces + padding) * V * bytes_of<float>; }

  /// Channels 4 · four to 4 · four + 3 of a run.
  __device__ float* at(int row, int piece, int four) const {
    const int offset = ((row * (V / 4) + four) * (pieces + padding) + piece) * 4;
    return memory + offset;
  }

  __device__ void clear(int piece) const {
    for (int four = 0; four < count * V / 4; ++four) store<4>(at(0, piece, four), {});
  }

  /// Adds term(i) to channel i of a run.
  template <class Term>
  __device__ __forceinline__ void add(int row, int piece, Term term) const {
#pragma unroll
    for (int four = 0; four < V / 4; ++four) {
      Floats<4> sums = load<4>(at(row, piece, four));
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[i] += term(4 * four + i);
      store<4>(at(row, piece, four), sums);
      keep_order();
    }
  }

  /// After a barrier, by the whole block. Runs that are `across` apart have the same channels, and are added up.
  /// place(row, piece) says where the first `across` go, or is null for a run beyond the last channel.
  template <int Threads, class Place>
  __device__ void write_out(int across, Place place) const {
    constexpr int fours = V / 4;
    for (int i = thread(); i < count * across * fours; i += Threads) {
      const int row = i / fours / across;
      const int piece = i / fours % across;
      Floats<4> totals{};
      for (int same = piece; same < pieces; same += across) {
        const Floats<4> sums = load<4>(at(row, same, i % fours));
#pragma unroll
        for (int j = 0; j < 4; ++j) totals[j] += sums[j];
      }
      if (float* to = place(row, piece)) store<4>(to + Index{i % fours} * 4, totals);
    }
  }
};

/// Where each row of SharedSums is added in the end. A null one is dropped.
struct SumTargets {
  std::array<float*, 6> rows{};
  int count = 0;

  /// Returns its row.
  int add(float* target) {
    rows.at(count) = target;
    return count++;
  }
};

/// targets.rows[i][c] += Σ_share partial(share, i · cols + c), where cols is a multiple of 4.
inline void add_shares(const Launch& launch, View<const float> partial, const SumTargets& targets) {
  constexpr int across = 8;
  constexpr int down = 32;
  constexpr int block_cols = 4 * across;
  const Index cols = partial.cols / std::max(targets.count, 1);
  const auto body = [=] __device__(int block) {
    const Index c = Index{block} * block_cols + Index{thread() % across} * 4;
    Floats<4> sums{};
#pragma unroll 4
    for (Index share = thread() / across; share < partial.rows && c < partial.cols; share += down) {
      const Floats<4> terms = load<4>(&partial(share, c));
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[i] += terms[i];
    }
    auto* shared = reinterpret_cast<float*>(shared_memory());
    store<4>(&shared[Index{thread()} * 4], sums);
    __syncthreads();
    const Index column = Index{block} * block_cols + thread();
    if (thread() >= block_cols || column >= partial.cols) return;
    const float total = sum_of(down, [&](Index r) { return shared[r * block_cols + thread()]; });
    if (float* target = targets.rows[column / cols]) target[column % cols] += total;
  };
  launch.tiles<Shape<across * down, 4>>(add_partial_sums, ceil_div(partial.cols, block_cols),
                                        bytes_of<float> * down * block_cols, body);
}

}  // namespace canon::detail::gpu
