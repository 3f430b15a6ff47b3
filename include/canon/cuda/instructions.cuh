// The machine instructions that the kernels name. This is the only inline PTX.
#pragma once

#ifndef __CUDACC__
#include <simt_instructions.hpp>  // The tests' emulator stands in for the rest of this file.
#else

#include <cuda_runtime.h>

#include <array>
#include <canon/core/scalar.hpp>
#include <cstdint>
#include <cub/util_device.cuh>

// Code for an older architecture must still compile, but built_for_tensor_cores() keeps it from running.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#define CANON_SM80(...) __trap()
#else
#define CANON_SM80(...) __VA_ARGS__
#endif

namespace canon::detail::gpu {

/// Whether the code that this card runs was compiled for sm_80 or later. Ask before launching a kernel that multiplies
/// on tensor cores, loads matrices or copies asynchronously.
inline bool built_for_tensor_cores() {
  int version = 0;
  return cub::PtxVersion(version) == cudaSuccess && version >= 800;
}

__device__ __forceinline__ std::byte* shared_memory() {
  extern __shared__ __align__(128) std::byte memory[];
  return memory;
}

/// The integer of one, two or four words. nvcc may take a uint4 apart into four accesses, but not one of these.
template <std::size_t Count>
using Bits = std::conditional_t<Count == 4, __uint128_t, std::conditional_t<Count == 2, std::uint64_t, std::uint32_t> >;

/// One access, at an address that is aligned to its size.
template <std::size_t Count>
__device__ __forceinline__ std::array<std::uint32_t, Count> load_words(const void* from) {
  const Bits<Count> bits = *static_cast<const Bits<Count>*>(from);
  std::array<std::uint32_t, Count> words;
#pragma unroll
  for (std::size_t i = 0; i < Count; ++i) words[i] = static_cast<std::uint32_t>(bits >> 32 * i);
  return words;
}
template <std::size_t Count>
__device__ __forceinline__ void store_words(void* to, const std::array<std::uint32_t, Count>& words) {
  Bits<Count> bits = 0;
#pragma unroll
  for (std::size_t i = 0; i < Count; ++i) bits |= Bits<Count>{words[i]} << 32 * i;
  *static_cast<Bits<Count>*>(to) = bits;
}

/// Makes nvcc have a word ready here. Left alone, it moves arithmetic down to the store that needs the result.
__device__ __forceinline__ void settle(std::uint32_t& word) { asm volatile("" : "+r"(word)); }

/// The assembler moves no work across this. Left alone, it widens every 16-bit input at once and then spills. The
/// instruction signals an empty set of profiling events.
__device__ __forceinline__ void keep_order() { asm volatile("pmevent.mask 0;" ::: "memory"); }

/// 2^x to two units in the last place. Results below 2^-126 are zero.
__device__ __forceinline__ float fast_exp2(float x) {
  float y = 0;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

/// 1 / x to one unit in the last place. Results below 2^-126 are zero.
__device__ __forceinline__ float fast_reciprocal(float x) {
  float y = 0;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

/// The sine and cosine of an angle from -π to π, within 2^-21.
__device__ __forceinline__ void fast_sincos(float angle, float& sine, float& cosine) {
  __sincosf(angle, &sine, &cosine);
}

/// D[16, 8] += A[16, 16] · B[16, 8], by a whole warp. With g = lane / 4 and t = 2 · (lane % 4), a lane holds these, and
/// in each word of `a` and `b` also the next element along the sum:
///
///   d0 = D[g, t]   d1 = D[g, t + 1]   d2 = D[g + 8, t]   d3 = D[g + 8, t + 1]
///   a0 = A[g, t]   a1 = A[g + 8, t]   a2 = A[g, t + 8]   a3 = A[g + 8, t + 8]      b0 = B[t, g]   b1 = B[t + 8, g]
template <class T>
__device__ __forceinline__ void multiply_add(float& d0, float& d1, float& d2, float& d3,
                                             const std::array<std::uint32_t, 4>& a, std::uint32_t b0,
                                             std::uint32_t b1) {
#define CANON_MMA(type)                                                                                               \
  CANON_SM80(                                                                                                         \
      asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, " \
                   "{%8, %9}, {%0, %1, %2, %3};" : "+f"(d0),                                                          \
                   "+f"(d1), "+f"(d2), "+f"(d3) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1)))
  static_assert(sizeof(T) == 2);
  if constexpr (std::same_as<T, Bf16>) {
    CANON_MMA("bf16");
  } else {
    CANON_MMA("f16");
  }
#undef CANON_MMA
}

/// Four 8 × 8 matrices of 16-bit values from shared memory, by a whole warp. Lane i names row i % 8 of matrix i / 8.
/// Word m of the result is M[g, t] and M[g, t + 1], where M is matrix m or with `Transpose` its transpose.
template <bool Transpose>
__device__ __forceinline__ std::array<std::uint32_t, 4> load_matrices(const void* row) {
  std::array<std::uint32_t, 4> words{};
#define CANON_LDMATRIX(form)                                                                                           \
  CANON_SM80(asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(words[0]), \
                          "=r"(words[1]), "=r"(words[2]),                                                              \
                          "=r"(words[3]) : "r"(static_cast<unsigned>(__cvta_generic_to_shared(row))) : "memory"))
  if constexpr (Transpose) {
    CANON_LDMATRIX(".trans");
  } else {
    CANON_LDMATRIX("");
  }
#undef CANON_LDMATRIX
  return words;
}

/// Starts to copy 16 aligned bytes from global to shared memory. Unless `present`, it reads nothing and writes zeros.
/// The bytes may arrive at any time up to this thread's wait, and other threads may read them after a barrier.
__device__ __forceinline__ void copy_async(void* to, const void* from, bool present = true) {
  CANON_SM80(asm volatile(
      "cp.async.cg.shared.global [%0], [%1], 16, %2;" : : "r"(static_cast<unsigned>(__cvta_generic_to_shared(to))),
      "l"(from), "r"(present ? 16 : 0) : "memory"));
}

/// Closes a group of this thread's copies. It may be empty.
__device__ __forceinline__ void commit_copies() { CANON_SM80(asm volatile("cp.async.commit_group;" :: : "memory")); }

/// Waits until only this thread's latest `Pending` groups may still be under way.
template <int Pending = 0>
__device__ __forceinline__ void wait_for_copies() {
  CANON_SM80(asm volatile("cp.async.wait_group %0;" : : "n"(Pending) : "memory"));
}

}  // namespace canon::detail::gpu

#undef CANON_SM80
#endif
