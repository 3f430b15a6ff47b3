// Weights with an optional copy in fp32, so that small updates add up.
#pragma once

#include <canon/cuda/math.cuh>

namespace canon::detail::gpu {

/// The optimisers take 16 bytes of each fp32 array at a time, and so only 8 of 16-bit weights.
inline constexpr int update_width = widest<float>;

/// V weights of a row, each from its master copy if that still rounds to it.
template <int V, class T>
__device__ __forceinline__ Floats<V> load_unrounded(const View<T>& weights, const View<float>& master, Index c) {
  const Floats<V> rounded = load<V>(weights.data + c);
  if (!master) return rounded;
  const Floats<V> exact = load<V>(master.data + c);
  return make_floats<V>([&](int i) { return widen(narrow<T>(exact[i])) == rounded[i] ? exact[i] : rounded[i]; });
}

template <int V, class T>
__device__ __forceinline__ void store_unrounded(const View<T>& weights, const View<float>& master, Index c,
                                                const Floats<V>& values) {
  if (master) store<V>(master.data + c, values);
  store<V>(weights.data + c, values);
}

}  // namespace canon::detail::gpu
