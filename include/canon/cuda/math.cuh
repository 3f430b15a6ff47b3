// Reading and writing any storage type as float, and the elementwise functions.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <array>
#include <canon/ops/activation.hpp>
#include <cmath>
#include <cstring>
#include <numbers>

namespace canon::detail::gpu {

__device__ __forceinline__ float widen(float value) { return value; }
__device__ __forceinline__ float widen(Bf16 value) { return __bfloat162float(__ushort_as_bfloat16(value.bits)); }
__device__ __forceinline__ float widen(F16 value) { return __half2float(__ushort_as_half(value.bits)); }

template <class T>
__device__ __forceinline__ T narrow(float value) {
  T result;
  if constexpr (std::same_as<T, float>) result = value;
  if constexpr (std::same_as<T, Bf16>) result.bits = __bfloat16_as_ushort(__float2bfloat16_rn(value));
  if constexpr (std::same_as<T, F16>) result.bits = __half_as_ushort(__float2half_rn(value));
  return result;
}

template <class T>
__device__ __forceinline__ float get(const View<T>& view, Index r, Index c) {
  return widen(view(r, c));
}
/// For an optional view, which reads as `absent`.
template <class T>
__device__ __forceinline__ float get_or(float absent, const View<T>& view, Index r, Index c) {
  return view ? widen(view(r, c)) : absent;
}
template <class T>
__device__ __forceinline__ void put(const View<T>& view, Index r, Index c, float value) {
  view(r, c) = narrow<T>(value);
}

/// Weight i of a row, from its optional master copy if that still rounds to it.
template <class T>
__device__ __forceinline__ float unrounded(const View<T>& weights, const View<float>& master, Index i) {
  const float weight = get(weights, 0, i);
  return master && widen(narrow<T>(master(0, i))) == weight ? master(0, i) : weight;
}
template <class T>
__device__ __forceinline__ void put_unrounded(const View<T>& weights, const View<float>& master, Index i, float value) {
  if (master) master(0, i) = value;
  put(weights, 0, i, value);
}

/// The GPU multiplies in one type, so it cannot read weights that were bound in another.
template <class T>
View<const T> weights_as(const AnyView& view) {
  require(view.type == dtype_of<T>, "on CUDA, weights must have the model's own scalar type");
  return view.as<T>();
}

/// V neighbouring channels, in registers.
template <int V>
using Floats = std::array<float, V>;

/// The type that moves this many bytes in one access.
template <std::size_t Bytes>
using Access = std::conditional_t<Bytes == 16, uint4, uint2>;

/// A function, because clang's UBSan checks the alignment of a returned reference but not that of a struct's copy.
template <class Wide, class T>
__device__ __forceinline__ Wide& accessed_as(T* address) {
  return *reinterpret_cast<Wide*>(address);
}

/// `from` must be aligned to all V elements.
template <int V, class T>
__device__ __forceinline__ Floats<V> load(const T* from) {
  std::array<T, V> stored;
  if constexpr (V == 1) {
    stored[0] = *from;
  } else {
    const auto bits = accessed_as<const Access<sizeof stored>>(from);
    memcpy(&stored, &bits, sizeof bits);
  }
  Floats<V> values;
#pragma unroll
  for (int i = 0; i < V; ++i) values[i] = widen(stored[i]);
  return values;
}

template <int V, class T>
__device__ __forceinline__ void store(T* to, const Floats<V>& values) {
  std::array<T, V> stored;
#pragma unroll
  for (int i = 0; i < V; ++i) stored[i] = narrow<T>(values[i]);
  if constexpr (V == 1) {
    *to = stored[0];
  } else {
    Access<sizeof stored> bits;
    memcpy(&bits, &stored, sizeof bits);
    accessed_as<decltype(bits)>(to) = bits;
  }
}

/// True if every row of every view allows accesses of V elements. Absent views do.
template <int V, class... T>
bool allow_vectors(const View<T>&... views) {
  return ((reinterpret_cast<std::uintptr_t>(views.data) % (V * sizeof(T)) == 0 && views.cols % V == 0 &&
           views.stride % V == 0) &&
          ...);
}

/// The sum of term(0) to term(count - 1).
template <class Term>
__device__ __forceinline__ float sum_of(Index count, Term term) {
  float total = 0;
  for (Index i = 0; i < count; ++i) total += term(i);
  return total;
}

__device__ __forceinline__ float sigmoid(float x) { return 1 / (1 + expf(-x)); }

/// A function's value and slope.
struct Curve {
  float value, slope;
};

__device__ __forceinline__ Curve activation(Activation function, float x) {
  if (function == Activation::SquaredRelu) return x < 0 ? Curve{0, 0} : Curve{x * x, 2 * x};
  if (function == Activation::Relu) return x <= 0 ? Curve{0, 0} : Curve{x, 1};
  if (function == Activation::GeluTanh) {
    constexpr auto linear = static_cast<float>(gelu_tanh_linear);
    constexpr auto cubic = static_cast<float>(gelu_tanh_cubic);
    constexpr auto reach = static_cast<float>(gelu_tanh_reach);
    if (x < -reach) return {0, 0};
    if (x > reach) return {x, 1};
    const float s = sigmoid(x * (linear + cubic * x * x));
    return {x * s, s + x * s * (1 - s) * (linear + 3 * cubic * x * x)};
  }
  if (function == Activation::Gelu) {
    constexpr float root_half = std::numbers::sqrt2_v<float> / 2;
    constexpr float peak = std::numbers::inv_sqrtpi_v<float> * root_half;
    const float share = erfcf(-x * root_half) / 2;
    return {x * share, share + x * expf(-x * x / 2) * peak};
  }
  const float s = sigmoid(x);
  return function == Activation::Silu ? Curve{x * s, s * (1 + x * (1 - s))} : Curve{s, s * (1 - s)};
}

}  // namespace canon::detail::gpu
