// Reading and writing any storage type as float, and the elementwise functions.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <canon/cuda/instructions.cuh>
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

/// The GPU multiplies in one type, so it cannot read weights that were bound in another.
template <class T>
View<const T> weights_as(const AnyView& view) {
  require(view.type == dtype_of<T>, "on CUDA, weights must have the model's own scalar type");
  return view.as<T>();
}

/// V neighbouring channels, in registers.
template <int V>
using Floats = std::array<float, V>;

/// The elements in a 16-byte access.
template <class T>
inline constexpr int widest = 16 / sizeof(T);

/// Two 16-bit values share a word, the first in its low half.
template <class T>
__device__ __forceinline__ Floats<2> widen_pair(std::uint32_t word) {
  if constexpr (std::same_as<T, Bf16>) {
    return {__uint_as_float(word << 16), __uint_as_float(word & 0xffff0000U)};
  } else {
    return {__half2float(__ushort_as_half(word & 0xffffU)), __half2float(__ushort_as_half(word >> 16))};
  }
}
template <class T>
__device__ __forceinline__ std::uint32_t narrow_pair(float first, float second) {
  const auto pair = [&] {
    if constexpr (std::same_as<T, Bf16>) {
      return __floats2bfloat162_rn(first, second);
    } else {
      return __floats2half2_rn(first, second);
    }
  }();
  std::uint32_t word = 0;
  memcpy(&word, static_cast<const void*>(&pair), sizeof word);
  return word;
}

/// V neighbouring elements as they are stored, which for 16-bit types takes half the registers of Floats.
template <class T, int V = widest<T>>
struct Packed {
  static constexpr int count = V * sizeof(T) / 4;
  static_assert(count == 1 || count == 2 || count == 4);

  std::array<std::uint32_t, count> words{};

  __device__ __forceinline__ float operator[](int i) const {
    if constexpr (std::same_as<T, float>) {
      return __uint_as_float(words[i]);
    } else {
      return widen_pair<T>(words[i / 2])[i % 2];
    }
  }
  /// Elements i and i + 1, where i is even.
  __device__ __forceinline__ void set_two(int i, const Floats<2>& values) {
    if constexpr (std::same_as<T, float>) {
      words[i] = __float_as_uint(values[0]);
      words[i + 1] = __float_as_uint(values[1]);
    } else {
      words[i / 2] = narrow_pair<T>(values[0], values[1]);
    }
  }
  __device__ __forceinline__ Floats<V> floats() const {
    Floats<V> values;
#pragma unroll
    for (int i = 0; i < V; ++i) values[i] = (*this)[i];
    return values;
  }
  __device__ __forceinline__ static Packed of(const Floats<V>& values) {
    Packed packed;
#pragma unroll
    for (int i = 0; i < count; ++i) {
      if constexpr (std::same_as<T, float>) {
        packed.words[i] = __float_as_uint(values[i]);
      } else {
        packed.words[i] = narrow_pair<T>(values[2 * i], values[2 * i + 1]);
      }
    }
    return packed;
  }
};

/// One access, of 16 bytes unless V is given. The address must be aligned to it.
template <int V = 0, class T>
__device__ __forceinline__ Packed<T, V == 0 ? widest<T> : V> load_packed(const T* from) {
  return {load_words<Packed<T, V == 0 ? widest<T> : V>::count>(from)};
}
/// 16 bytes, or zeros.
template <class T>
__device__ __forceinline__ Packed<T> load_packed_if(bool present, const T* from) {
  return present ? load_packed(from) : Packed<T>{};
}
template <class T, int V>
__device__ __forceinline__ void store_packed(T* to, const Packed<T, V>& packed) {
  store_words(to, packed.words);
}

/// V elements as floats. The address must be aligned to all of them, or to 16 bytes if that is less.
template <int V, class T>
__device__ __forceinline__ Floats<V> load(const T* from) {
  if constexpr (V == 1) {
    return {widen(*from)};
  } else if constexpr (V <= widest<T>) {
    return load_packed<V>(from).floats();
  } else {
    Floats<V> values;
#pragma unroll
    for (int first = 0; first < V; first += widest<T>) {
      const Packed<T> part = load_packed(from + first);
#pragma unroll
      for (int i = 0; i < widest<T>; ++i) values[first + i] = part[i];
    }
    return values;
  }
}

template <int V, class T>
__device__ __forceinline__ void store(T* to, const Floats<V>& values) {
  if constexpr (V == 1) {
    *to = narrow<T>(values[0]);
  } else if constexpr (V <= widest<T>) {
    store_packed(to, Packed<T, V>::of(values));
  } else {
#pragma unroll
    for (int first = 0; first < V; first += widest<T>) {
      Floats<widest<T>> part;
#pragma unroll
      for (int i = 0; i < widest<T>; ++i) part[i] = values[first + i];
      store_packed(to + first, Packed<T>::of(part));
    }
  }
}

/// True if every row of every view allows accesses of V elements. Absent views do.
template <int V, class... T>
bool allow_vectors(const View<T>&... views) {
  return ((reinterpret_cast<std::uintptr_t>(views.data) % std::min<std::size_t>(V * sizeof(T), 16) == 0 &&
           views.cols % V == 0 && views.stride % V == 0) &&
          ...);
}

/// The sum of term(0) to term(count - 1).
template <class Term>
__device__ __forceinline__ float sum_of(Index count, Term term) {
  float total = 0;
  for (Index i = 0; i < count; ++i) total += term(i);
  return total;
}

/// The same for a few terms, whose indices are then constants.
template <int Count, class Term>
__device__ __forceinline__ float sum_unrolled(Term term) {
  float total = term(0);
#pragma unroll
  for (int i = 1; i < Count; ++i) total += term(i);
  return total;
}

/// value(0) to value(V - 1).
template <int V, class Value>
__device__ __forceinline__ Floats<V> make_floats(Value value) {
  Floats<V> values;
#pragma unroll
  for (int i = 0; i < V; ++i) values[i] = value(i);
  return values;
}

/// For an optional view, which reads as `absent`.
template <int V, class T>
__device__ __forceinline__ Floats<V> load_or(float absent, const View<T>& view, Index r, Index c) {
  return view ? load<V>(&view(r, c)) : make_floats<V>([&](int) { return absent; });
}

__device__ __forceinline__ float fast_exp(float x) { return fast_exp2(x * std::numbers::log2e_v<float>); }
__device__ __forceinline__ float sigmoid(float x) { return fast_reciprocal(1 + fast_exp(-x)); }

/// A function's value and slope.
struct Curve {
  float value, slope;
};

__device__ __forceinline__ Curve silu(float x) {
  const float s = sigmoid(x);
  return {x * s, s * (1 + x * (1 - s))};
}

__device__ __forceinline__ Curve activation(Activation function, float x) {
  if (function == Activation::Silu) return silu(x);
  if (function == Activation::SquaredRelu) return x < 0 ? Curve{0, 0} : Curve{x * x, 2 * x};
  if (function == Activation::Relu) return x <= 0 ? Curve{0, 0} : Curve{x, 1};
  if (function == Activation::Identity) return {x, 1};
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
  return {s, s * (1 - s)};
}

/// Returns result(i, the function at x[i]) for V channels. SiLU is chosen once for all of them.
template <int V, class Values, class Result>
__device__ __forceinline__ Floats<V> through_curves(Activation function, const Values& x, Result result) {
  if (function == Activation::Silu) return make_floats<V>([&](int i) { return result(i, silu(x[i])); });
  return make_floats<V>([&](int i) { return result(i, activation(function, x[i])); });
}

}  // namespace canon::detail::gpu
