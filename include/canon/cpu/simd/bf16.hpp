// Rounding to bf16, and its dot product.
//
// A lane of a float pack can hold a pair of bf16 values, the first in its low half. A bf16 dot product multiplies both
// in one instruction, so a product of such lanes is the float product at half the depth.
#pragma once

#include <canon/cpu/simd/pack.hpp>
#include <cstdint>

namespace canon::detail::inline CANON_ISA {

/// Rounds to the nearest even bf16, which is left in the upper half of each lane.
CANON_INLINE Bits round_to_bf16(Pack<float> x) {
  const Bits bits = bits_of(x);
  const auto is_nan = SignedBits(bits & 0x7fffffffU) > 0x7f800000;
  return (is_nan ? bits | 0x400000U : bits + 0x7fffU + ((bits >> 16) & 1U)) & 0xffff0000U;
}

#if defined(EIGEN_VECTORIZE_AVX512) && defined(__AVX512BF16__)
inline constexpr bool has_bf16_dot = true;

CANON_INLINE Pack<float> mul_add_bf16(Pack<float> a, Pack<float> b, Pack<float> c) {
  return Pack<float>::of(
      _mm512_dpbf16_ps(c.native, reinterpret_cast<__m512bh>(a.native), reinterpret_cast<__m512bh>(b.native)));
}

/// Pairs of neighbours, from the values of `front` and then those of `back`.
CANON_INLINE Pack<float> neighbour_pairs(Pack<float> front, Pack<float> back) {
  return std::bit_cast<Pack<float>>(_mm512_cvtne2ps_pbh(back.native, front.native));
}

/// Pairs each lane of `first` with the same lane of `second`.
CANON_INLINE Pack<float> lane_pairs(Pack<float> first, Pack<float> second) {
  const auto halves = Shorts(bits_of(neighbour_pairs(first, second)));
  return from_bits(Bits(__builtin_shufflevector(halves, halves, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23,
                                                8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31)));
}
#else
CANON_INLINE Pack<float> lane_pairs(Pack<float> first, Pack<float> second) {
  return from_bits(round_to_bf16(first) >> 16 | round_to_bf16(second));
}

template <int Start, int... Lane>
CANON_INLINE Pack<float> every_other(Pack<float> front, Pack<float> back, std::integer_sequence<int, Lane...>) {
  return from_bits(__builtin_shufflevector(bits_of(front), bits_of(back), (Start + 2 * Lane)...));
}

CANON_INLINE Pack<float> neighbour_pairs(Pack<float> front, Pack<float> back) {
  constexpr auto lanes = std::make_integer_sequence<int, Pack<float>::size>{};
  return lane_pairs(every_other<0>(front, back, lanes), every_other<1>(front, back, lanes));
}

#if defined(EIGEN_VECTORIZE_NEON) && defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
inline constexpr bool has_bf16_dot = true;
CANON_INLINE Pack<float> mul_add_bf16(Pack<float> a, Pack<float> b, Pack<float> c) {
  return Pack<float>::of(vbfdotq_f32(c.native, vreinterpretq_bf16_f32(a.native), vreinterpretq_bf16_f32(b.native)));
}
#else
inline constexpr bool has_bf16_dot = false;
/// Only code that is never instantiated names this.
Pack<float> mul_add_bf16(Pack<float> a, Pack<float> b, Pack<float> c);
#endif
#endif

}  // namespace canon::detail::inline CANON_ISA
