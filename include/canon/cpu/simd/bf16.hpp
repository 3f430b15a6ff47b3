// Factors of mixed-precision products.
//
// A lane of a float pack can hold two bf16 values. Processors with a bf16 dot product multiply both in one instruction,
// so a product of such lanes is the float product at half the depth. Any two steps of the depth may share a lane if
// both factors agree, and steps that lie half the depth apart need no shuffles. On other processors a lane holds one
// value.
#pragma once

#include <canon/cpu/simd/pack.hpp>
#include <cstdint>

namespace canon::detail::inline CANON_ISA {

#if defined(EIGEN_VECTORIZE_AVX512) && defined(__AVX512BF16__)
inline constexpr Index bf16_per_lane = 2;
CANON_INLINE Pack<float> mul_add_bf16(Pack<float> a, Pack<float> b, Pack<float> c) {
  return Pack<float>::of(
      _mm512_dpbf16_ps(c.native, reinterpret_cast<__m512bh>(a.native), reinterpret_cast<__m512bh>(b.native)));
}
#elif defined(EIGEN_VECTORIZE_NEON) && defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
inline constexpr Index bf16_per_lane = 2;
CANON_INLINE Pack<float> mul_add_bf16(Pack<float> a, Pack<float> b, Pack<float> c) {
  return Pack<float>::of(vbfdotq_f32(c.native, vreinterpretq_bf16_f32(a.native), vreinterpretq_bf16_f32(b.native)));
}
#else
inline constexpr Index bf16_per_lane = 1;
CANON_INLINE Pack<float> mul_add_bf16(Pack<float> a, Pack<float> b, Pack<float> c) { return mul_add(a, b, c); }
#endif

/// Rounds to the nearest even bf16, which is left in the upper half of each lane.
CANON_INLINE Bits round_to_bf16(Pack<float> x) {
  const Bits bits = bits_of(x);
  const Bits rounded = (bits & 0x7fffffffU) > 0x7f800000U ? bits | 0x400000U : bits + 0x7fffU + ((bits >> 16) & 1U);
  return rounded & 0xffff0000U;
}

/// Each lane of `to` takes an element of `upper`, and one of `lower` unless that is absent.
template <class Stored>
[[gnu::noinline]] void join_bf16(const View<float> to, const View<const Stored> upper, const View<const Stored> lower) {
  for (Index r = 0; r < to.rows; ++r) {
    for_packs<float>(to.cols, [=](Index c, auto lanes) {
      Bits both = round_to_bf16(load_as<float>(&upper(r, c), lanes));
      if (lower) both |= round_to_bf16(load_as<float>(&lower(r, c), lanes)) >> 16;
      store(&to(r, c), from_bits(both), lanes);
    });
  }
}

/// Rounds a block of a factor into `buffer`, and returns that. The product's depth runs `across` its columns, or else
/// down its rows.
template <class Stored>
View<float> narrowed(float* buffer, View<const Stored> from, bool across) {
  const auto steps = [across](auto view, Index first, Index count) {
    return across ? view.columns(first, count) : view.row_range(first, count);
  };
  const Index depth = across ? from.cols : from.rows;
  const Index lanes = ceil_div(depth, bf16_per_lane);
  const Index pairs = depth - lanes;
  View<float> to = steps(View<float>{buffer, from.rows, from.cols}, 0, lanes);
  to.stride = spread_stride<float>(to.cols);
  if (pairs > 0) join_bf16(steps(to, 0, pairs), steps(from, 0, pairs), steps(from, lanes, pairs));
  if (pairs < lanes) join_bf16(steps(to, pairs, lanes - pairs), steps(from, pairs, lanes - pairs), {});
  return to;
}

}  // namespace canon::detail::inline CANON_ISA
