// Threads that share a row, and so can sum over it while its values stay in their registers.
#pragma once

#include <bit>
#include <canon/cuda/launch.cuh>

namespace canon::detail::gpu {

/// A kernel that sums over tokens leaves a row of partial sums for each block, so it has no more blocks than fill the
/// card once: two for each of an H100's 132 multiprocessors.
inline constexpr Index summing_blocks = 264;

/// Neighbouring threads in a block of `Threads`. The whole block calls each function together.
template <int Threads>
struct Team {
  static constexpr int threads = Threads;
  int size = Threads;  ///< A power of two.

  /// The smallest with a thread for every 16 bytes of a row, or else the whole block.
  template <class T>
  static Team for_row(Index cols) {
    return {static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::min<Index>(cols / widest<T>, Threads))))};
  }
  /// What reduce() needs at the start of the block's shared memory.
  static constexpr int shared_bytes = 512;

  constexpr int in_block() const { return Threads / size; }
  __device__ int index() const { return thread() / size; }
  __device__ int member() const { return thread() & (size - 1); }

  /// Combines each value over the team, and gives every member the results.
  template <int N, class Combine>
  __device__ __forceinline__ Floats<N> reduce(Floats<N> values, Combine combine) const {
    constexpr int warps = Threads / warp_size;
    static_assert(sizeof(float) * N * warps <= shared_bytes);
    combine_lanes<N>(values, size < warp_size ? size : warp_size, combine);
    if (size <= warp_size) return values;
    auto* by_warp = reinterpret_cast<float*>(shared_memory());
    __syncthreads();
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (lane() == 0) by_warp[i * warps + warp()] = values[i];
    }
    __syncthreads();
    const int team_warps = size / warp_size;
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = by_warp[i * warps + (warp() ^ (lane() & (team_warps - 1)))];
    combine_lanes<N>(values, team_warps, combine);
    return values;
  }

  /// Two passes over `cols` channels of type T. read(c) returns the 16 bytes from channel c of some rows, and
  /// add(piece, sums) adds to N sums. Then finish(piece, c, totals) gets each piece again, with the team's totals. A
  /// member's first piece stays in its registers, and any others are read again.
  template <class T, int N, class Read, class Add, class Finish>
  __device__ __forceinline__ void over_row(int cols, Read read, Add add, Finish finish) const {
    const int first = member() * widest<T>;
    const int step = size * widest<T>;
    decltype(read(first)) piece{};
    Floats<N> sums{};
#pragma unroll 1
    for (int c = first + ((cols - 1 - first) & -step); c >= first; c -= step) {
      piece = read(c);
      add(piece, sums);
    }
    sums = reduce<N>(sums, Plus{});
#pragma unroll 1
    for (int c = first; c < cols; c += step) {
      if (c != first) piece = read(c);
      finish(piece, c, sums);
    }
  }

 private:
  template <int N, class Combine>
  __device__ __forceinline__ static void combine_lanes(Floats<N>& values, int lanes, Combine combine) {
#pragma unroll 1
    for (int distance = lanes / 2; distance > 0; distance /= 2) {
#pragma unroll
      for (int i = 0; i < N; ++i) values[i] = combine(values[i], __shfl_xor_sync(all_lanes, values[i], distance));
    }
  }
};

}  // namespace canon::detail::gpu
