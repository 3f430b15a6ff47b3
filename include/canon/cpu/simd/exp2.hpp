// Powers of two, for loops that do little else. They are as close as exp() of math.hpp, in fewer instructions.
#pragma once

#include <canon/cpu/simd/math.hpp>

namespace canon::detail::inline CANON_ISA {

template <class T, std::size_t Count>
using Packs = std::array<Pack<T>, Count>;

/// 2^(a · b[i]) for each i. In float, the products must lie between -1e14 and 127.
template <std::size_t Count>
[[gnu::noinline]] Packs<double, Count> exp2_of_products(Pack<double> a, const Packs<double, Count>& b) {
  Packs<double, Count> powers;
  for (std::size_t i = 0; i < Count; ++i) powers[i] = exp(a * b[i] * std::numbers::ln2);
  return powers;
}

#if defined(EIGEN_VECTORIZE_AVX512)

/// 2^x = 2^n · 2^(j / 32) · 2^r, with the second factor from a table in two registers. |r| is then at most 1/64, and
/// three terms of its series are enough.
template <std::size_t Count>
CANON_INLINE Packs<float, Count> exp2_of_products(Pack<float> a, const Packs<float, Count>& b) {
  // The series is divided by its last coefficient, which turns a product into a sum. The table makes up for that.
  constexpr float linear = 2 / std::numbers::ln2;
  constexpr float constant = 2 / (std::numbers::ln2 * std::numbers::ln2);
  static constexpr std::array<float, 32> table = [] {
    constexpr double root = 1.0218971486541166;  // 2^(1/32)
    std::array<float, 32> entries{};
    double power = 1;
    for (std::size_t j = 0; j < entries.size(); ++j, power *= root) entries[j] = static_cast<float>(power / constant);
    return entries;
  }();
  const Pack<float> shift(0x1.8p18F);  // Adding it rounds to 32nds, and leaves j in the last five bits.
  Packs<float, Count> shifted, rounded, r, powers;
  CANON_UNROLL
  for (std::size_t i = 0; i < Count; ++i) shifted[i] = as_rounded(mul_add(a, b[i], shift));
  CANON_UNROLL
  for (std::size_t i = 0; i < Count; ++i) {
    rounded[i] = as_rounded(shifted[i] - shift);
    r[i] = Pack<float>::of(_mm512_fmsub_ps(a.native, b[i].native, rounded[i].native));
  }
  CANON_UNROLL
  for (std::size_t i = 0; i < Count; ++i) {
    const __m512 entry = _mm512_permutex2var_ps(load(table.data()).native, _mm512_castps_si512(shifted[i].native),
                                                load(table.data() + 16).native);
    const Pack<float> series = mul_add(r[i] + linear, r[i], Pack<float>(constant));
    powers[i] = series * Pack<float>::of(_mm512_maskz_scalef_ps(0xFFFF, entry, rounded[i].native));
  }
  return powers;
}

#else

/// 2^x = 2^n · 2^r, with |r| up to 1/2. n stops at -125, so a result that would underflow is only tiny.
template <std::size_t Count>
CANON_INLINE Packs<float, Count> exp2_of_products(Pack<float> a, const Packs<float, Count>& b) {
  const Pack<float> shift(0x1.8p23F);  // Adding it rounds n into the last bits.
  Packs<float, Count> shifted, r, series;
  CANON_UNROLL
  for (std::size_t i = 0; i < Count; ++i) {
    shifted[i] = as_rounded(mul_add(a, b[i], shift));
    r[i] = mul_add(a, b[i], as_rounded(shift - shifted[i]));
    series[i] = 0.00132647128F;  // The fit of exp(), for r ln 2.
  }
  CANON_UNROLL
  for (const float term : {0.00967152317F, 0.0555073408F, 0.240222426F, 0.693146974F, 1.0F}) {
    CANON_UNROLL
    for (std::size_t i = 0; i < Count; ++i) series[i] = mul_add(series[i], r[i], Pack<float>(term));
  }
  CANON_UNROLL
  for (std::size_t i = 0; i < Count; ++i)
    series[i] = from_bits(bits_of(series[i]) + (bits_of(max(shifted[i], shift - 125.0F)) << 23));
  return series;
}

#endif

}  // namespace canon::detail::inline CANON_ISA
