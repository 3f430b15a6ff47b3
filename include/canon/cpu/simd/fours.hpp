// Moving lanes four at a time, which is cheap on every processor.
#pragma once

#include <canon/cpu/simd/pack.hpp>

namespace canon::detail::inline CANON_ISA {

using FourBits [[gnu::vector_size(16)]] = std::uint32_t;

CANON_INLINE FourBits load_four(const std::byte* from) {
  FourBits lanes;
  std::memcpy(&lanes, from, sizeof lanes);
  return lanes;
}

/// Fills a vector with 16 bytes from `first`, then 16 from `first + step`, and so on.
CANON_INLINE Bits load_apart(const std::byte* first, Index step) {
#if defined(EIGEN_VECTORIZE_AVX512)
  const auto four = [=](Index i) { return __m128i(load_four(first + i * step)); };
  const __m512i two = _mm512_mask_broadcast_i32x4(_mm512_broadcast_i32x4(four(0)), 0x00f0, four(1));
  return Bits(_mm512_mask_broadcast_i32x4(_mm512_mask_broadcast_i32x4(two, 0x0f00, four(2)), 0xf000, four(3)));
#elif defined(EIGEN_VECTORIZE_AVX)
  return Bits(_mm256_set_m128i(__m128i(load_four(first + step)), __m128i(load_four(first))));
#else
  Bits lanes;
  for (std::size_t at = 0; at < sizeof lanes; at += 16, first += step)
    std::memcpy(reinterpret_cast<std::byte*>(&lanes) + at, first, std::min<std::size_t>(16, sizeof lanes));
  return lanes;
#endif
}

/// The same for a constant step.
template <Index Step>
CANON_INLINE Bits load_apart(const std::byte* first) {
#if defined(EIGEN_VECTORIZE_AVX512)
  if constexpr (Step == 18) {  // One load has the even pieces in whole lanes, and another has the odd ones.
    const __m512i picks = _mm512_setr_epi32(0, 1, 2, 3, 19, 20, 21, 22, 9, 10, 11, 12, 28, 29, 30, 31);
    return Bits(_mm512_permutex2var_epi32(_mm512_loadu_si512(first), picks, _mm512_loadu_si512(first + 6)));
  }
#endif
  return load_apart(first, Step);
}

/// Makes each group of four lanes from lanes A to D of the same group: 0 to 3 are of `a`, and 4 to 7 of `b`.
template <int A, int B, int C, int D, int... Lane>
CANON_INLINE Bits pick_lanes(Bits a, Bits b, std::integer_sequence<int, Lane...>) {
  constexpr std::array picks{A, B, C, D};
  return __builtin_shufflevector(a, b, (Lane / 4 * 4 + picks[Lane % 4] % 4 + picks[Lane % 4] / 4 * sizeof...(Lane))...);
}

/// Adds the two halves of a vector of floats until four lanes are left.
template <class Vector>
CANON_INLINE auto sum_of_fours(Vector x) {
  if constexpr (sizeof x == 64) {
    return sum_of_fours(__builtin_shufflevector(x, x, 0, 1, 2, 3, 4, 5, 6, 7) +
                        __builtin_shufflevector(x, x, 8, 9, 10, 11, 12, 13, 14, 15));
  } else if constexpr (sizeof x == 32) {
    return __builtin_shufflevector(x, x, 0, 1, 2, 3) + __builtin_shufflevector(x, x, 4, 5, 6, 7);
  } else {
    return x;
  }
}

/// The sum of each of four packs, in fewer instructions than sum() takes for them.
template <class T>
CANON_INLINE std::array<T, 4> sum_each(Pack<T> a, Pack<T> b, Pack<T> c, Pack<T> d) {
  if constexpr (std::same_as<T, float> && Pack<T>::size % 4 == 0) {
    constexpr auto lanes = std::make_integer_sequence<int, Pack<T>::size>{};
    const auto mixed = [&](Pack<T> x, Pack<T> y) {
      return bits_of(from_bits(pick_lanes<0, 4, 1, 5>(bits_of(x), bits_of(y), lanes)) +
                     from_bits(pick_lanes<2, 6, 3, 7>(bits_of(x), bits_of(y), lanes)));
    };
    const Bits ab = mixed(a, b);
    const Bits cd = mixed(c, d);
    const Pack<T> all =
        from_bits(pick_lanes<0, 1, 4, 5>(ab, cd, lanes)) + from_bits(pick_lanes<2, 3, 6, 7>(ab, cd, lanes));
    return std::bit_cast<std::array<T, 4>>(sum_of_fours(all.native));
  } else {
    return {sum(a), sum(b), sum(c), sum(d)};
  }
}

}  // namespace canon::detail::inline CANON_ISA
