// What the threads of a block share: memory, loops and reductions.
#pragma once

#include <canon/cuda/math.cuh>
#include <cub/block/block_reduce.cuh>

namespace canon::detail::gpu {

inline constexpr int warp_size = 32;
inline constexpr unsigned all_lanes = 0xffffffffU;
/// Of a kernel that states no Shape.
inline constexpr int block_size = 128;
inline constexpr int block_warps = block_size / warp_size;

__device__ __forceinline__ int thread() { return static_cast<int>(threadIdx.x); }
__device__ __forceinline__ int lane() { return static_cast<int>(threadIdx.x % warp_size); }
__device__ __forceinline__ int warp() { return static_cast<int>(threadIdx.x / warp_size); }

/// The start of the shared memory of a block that Launch::blocks queued.
struct alignas(128) Collectives {
  cub::BlockReduce<float, block_size>::TempStorage floats;
  cub::BlockReduce<double, block_size>::TempStorage doubles;
  float result;

  __device__ static Collectives& get() { return *reinterpret_cast<Collectives*>(shared_memory()); }
};

/// Cuts tiles out of a block's memory. Without any, as on the host, it only adds up their sizes.
struct Carver {
  std::byte* memory = nullptr;
  Index used = 0;

  __device__ static Carver shared() { return {shared_memory() + sizeof(Collectives)}; }

  template <class T>
  constexpr View<T> tile(Index rows, Index cols, Index padding = 0) {
    void* start = memory != nullptr ? memory + used : nullptr;
    used += round_up(rows * (cols + padding) * bytes_of<T>, 32);
    return {static_cast<T*>(start), rows, cols, cols + padding};
  }
};

/// Shares f(r, c) among the block's threads, and waits for all of them.
template <class F>
__device__ __forceinline__ void block_for(Index rows, Index cols, F f) {
  const int width = static_cast<int>(cols);
  for (int i = thread(); i < rows * cols; i += block_size) f(Index{i / width}, Index{i % width});
  __syncthreads();
}

struct Plus {
  __device__ float operator()(float a, float b) const { return a + b; }
};
struct Larger {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

/// Combines a value over each `Lanes` neighbouring lanes. The whole warp calls this, and each lane gets its result.
template <int Lanes, class Combine>
__device__ __forceinline__ float lanes_reduce(float value, Combine combine) {
#pragma unroll
  for (int distance = Lanes / 2; distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(all_lanes, value, distance));
  return value;
}
template <class Combine>
__device__ __forceinline__ float warp_reduce(float value, Combine combine) {
  return lanes_reduce<warp_size>(value, combine);
}

/// The sum of term(0) to term(count - 1), by one warp.
template <class Term>
__device__ __forceinline__ float warp_sum(Index count, Term term) {
  float total = 0;
  for (Index i = lane(); i < count; i += warp_size) total += term(i);
  return warp_reduce(total, Plus{});
}

/// Every thread calls this, and every thread gets the result. It is also a barrier.
template <class Combine>
__device__ __forceinline__ float block_reduce(float value, Combine combine) {
  Collectives& shared = Collectives::get();
  const float result = cub::BlockReduce<float, block_size>(shared.floats).Reduce(value, combine);
  if (thread() == 0) shared.result = result;
  __syncthreads();
  const float copy = shared.result;
  __syncthreads();
  return copy;
}

}  // namespace canon::detail::gpu
