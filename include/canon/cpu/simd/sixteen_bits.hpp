// 16-bit activations, to and from the floats that kernels compute in.
#pragma once

#include <canon/cpu/simd/pack.hpp>

namespace canon::detail::inline CANON_ISA {

template <class T>
concept SixteenBits = std::same_as<T, Bf16> || std::same_as<T, F16>;

/// A pack's lanes in a 16-bit type.
using Narrowed [[gnu::vector_size(sizeof(Bits) / 2)]] = std::uint16_t;

/// Leaves the nearest even bf16 in the upper half of each lane. It is for results of arithmetic on bf16 values, where a
/// NaN has zeros in its lower half, so that unlike round_to_bf16 it need not guard against a carry into the sign.
CANON_INLINE Bits carry_into_bf16(Pack<float> x) { return bits_of(x) + 0x7fffU + ((bits_of(x) >> 16) & 1U); }

CANON_INLINE Narrowed round_to_f16(Pack<float> x) {
#if defined(EIGEN_VECTORIZE_AVX512)
  return reinterpret_cast<Narrowed>(_mm512_maskz_cvtps_ph(0xffff, x.native, _MM_FROUND_TO_NEAREST_INT));
#elif defined(EIGEN_VECTORIZE_AVX) && defined(__F16C__)
  return reinterpret_cast<Narrowed>(_mm256_cvtps_ph(x.native, _MM_FROUND_TO_NEAREST_INT));
#elif defined(EIGEN_VECTORIZE_NEON) && defined(__aarch64__)
  return std::bit_cast<Narrowed>(vcvt_f16_f32(x.native));
#else
  const auto wide = std::bit_cast<std::array<float, Pack<float>::size> >(x);
  Narrowed lanes{};
  for (int i = 0; i < Pack<float>::size; ++i) lanes[i] = F16(wide[i]).bits;
  return lanes;
#endif
}

/// A register of 16-bit values makes a twin: two packs of floats. In bf16 they are the even and the odd values, which
/// needs no shuffle, and in fp16 the first and the second half.
inline constexpr Index twin_size = 2 * Pack<float>::size;

/// The values of a twin's two packs, in the order of the memory that they came from.
template <SixteenBits T>
std::array<float, twin_size> in_order(const float* first, const float* second) {
  constexpr bool alternates = std::same_as<T, Bf16>;
  std::array<float, twin_size> values;
  for (Index lane = 0; lane < Pack<float>::size; ++lane) {
    values[alternates ? 2 * lane : lane] = first[lane];
    values[alternates ? 2 * lane + 1 : Pack<float>::size + lane] = second[lane];
  }
  return values;
}

CANON_INLINE Pack<float> load_from_twin(const Bf16* from, int pack, Whole /*lanes*/) {
  Bits bits;
  std::memcpy(&bits, from, sizeof(bits));
  return from_bits(pack == 0 ? bits << 16 : bits & 0xffff0000U);
}
CANON_INLINE Pack<float> load_from_twin(const F16* from, int pack, Whole /*lanes*/) {
  return load_as<float>(from + pack * Pack<float>::size, Whole{});
}

CANON_INLINE void store_twin(Bf16* to, Pack<float> first, Pack<float> second, Whole /*lanes*/) {
  const Bits bits = carry_into_bf16(first) >> 16 | (carry_into_bf16(second) & 0xffff0000U);
  std::memcpy(static_cast<void*>(to), &bits, sizeof(bits));
}
CANON_INLINE void store_twin(F16* to, Pack<float> first, Pack<float> second, Whole /*lanes*/) {
  const Narrowed front = round_to_f16(first);
  const Narrowed back = round_to_f16(second);
  std::memcpy(static_cast<void*>(to), &front, sizeof(front));
  std::memcpy(static_cast<void*>(to + Pack<float>::size), &back, sizeof(back));
}

template <SixteenBits T>
CANON_INLINE Pack<float> load_from_twin(const T* from, int pack, Part part) {
  std::array<T, twin_size> padded{};
#if defined(EIGEN_VECTORIZE_AVX512) && defined(__AVX512BW__)
  _mm512_storeu_si512(padded.data(), _mm512_maskz_loadu_epi16((1U << part.count) - 1, from));
#else
  copy_bytes(padded.data(), from, part.count * sizeof(T));
#endif
  return load_from_twin(padded.data(), pack, Whole{});
}
template <SixteenBits T>
CANON_INLINE void store_twin(T* to, Pack<float> first, Pack<float> second, Part part) {
  std::array<T, twin_size> padded;
  store_twin(padded.data(), first, second, Whole{});
  copy_bytes(to, padded.data(), part.count * sizeof(T));
}

/// Scratch in float has room for whole twins, and holds their packs as they are.
CANON_INLINE Pack<float> load_from_twin(const float* from, int pack, auto /*lanes*/) {
  return load(from + pack * Pack<float>::size);
}
CANON_INLINE void store_twin(float* to, Pack<float> first, Pack<float> second, auto /*lanes*/) {
  store(to, first);
  store(to + Pack<float>::size, second);
}

/// Calls f(c, lanes) for each twin of `count` values.
CANON_INLINE void for_twins(Index count, auto f) {
  Index c = 0;
  for (; c + twin_size <= count; c += twin_size) f(c, Whole{});
  if (c < count) f(c, Part{count - c});
}

}  // namespace canon::detail::inline CANON_ISA
