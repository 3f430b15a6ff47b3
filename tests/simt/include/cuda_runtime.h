// Stands in for the built-in variables and functions of device code, and for the C++ launch API.
#pragma once

#include <vector_functions.h>

#include <cmath>
#include <numbers>
#include <simt.hpp>

#undef __grid_constant__
#undef __launch_bounds__
#define __grid_constant__
#define __launch_bounds__(...)

// Inlining everything takes the sanitizers minutes to compile. The counters need it, to tell accesses apart by their
// place.
#ifndef SIMT_COUNTED
#undef __forceinline__
#define __forceinline__ inline
#endif

namespace simt {

/// A built-in variable. Only grids and blocks of one dimension are supported.
template <unsigned (*Read)()>
struct BuiltIn {
  struct {
    operator unsigned() const { return Read(); }
  } x;
};

}  // namespace simt

inline constexpr simt::BuiltIn<simt::thread_index> threadIdx{};
inline constexpr simt::BuiltIn<simt::block_index> blockIdx{};
inline constexpr simt::BuiltIn<simt::grid_size> gridDim{};

inline void __syncthreads(int line = __builtin_LINE()) { simt::sync_block(line); }
inline void __syncwarp() { simt::sync_warp(); }

template <class T>
T __shfl_sync(unsigned mask, T value, int lane) {
  if (mask != 0xffffffffU) simt::trap("only whole warps can shuffle here");
  return simt::from_lane<T>(simt::exchange(&value, sizeof value), lane % simt::warp_size);
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits) {
  return __shfl_sync(mask, value, simt::lane() ^ bits);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, int distance) {
  return __shfl_sync(mask, value, simt::lane() >= distance ? simt::lane() - distance : simt::lane());
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, int distance) {
  return __shfl_sync(mask, value, simt::lane() + distance < simt::warp_size ? simt::lane() + distance : simt::lane());
}
inline bool __any_sync(unsigned mask, bool holds) {
  for (int bit = 1; bit < simt::warp_size; bit *= 2) holds |= __shfl_xor_sync(mask, holds, bit);
  return holds;
}

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float rsqrtf(float x) { return 1 / std::sqrt(x); }

template <class... Parameters>
cudaError_t cudaFuncSetAttribute(void (*kernel)(Parameters...), cudaFuncAttribute attribute, int value) {
  return cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel), attribute, value);
}

/// The library's kernels take one argument, whose type has their name.
template <class Work>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Work), const Work& work) {
  static_assert(sizeof(Work) <= 4096, "a kernel's arguments must fit in 4 KiB");
  return simt::launch(*config, reinterpret_cast<const void*>(kernel), Work::name, [kernel, work] { kernel(work); });
}
