// Dot products of bytes, for weights in 8 and 4 bits.
//
// A quad is four bytes in one lane. An instruction multiplies the quads of two vectors byte by byte, and adds each
// lane's four products to a sum. Processors differ in which bytes they take, and QuadForm says how.
#pragma once

#include <canon/cpu/simd/fours.hpp>
#include <cstdint>

namespace canon::detail::inline CANON_ISA {

/// The bytes that add_quads takes as weights. Those of the other factor are always signed.
enum class QuadForm : std::uint8_t {
  Signed,
  Unsigned,
  Nibbles,  ///< From 0 to 15. The sums have only 16 bits, and hold at most eight quads.
};

/// Multiplies the 16-bit halves of two vectors, and adds the two products in each lane.
CANON_INLINE Bits multiply_pairs(Shorts a, Shorts b) {
#if defined(EIGEN_VECTORIZE_AVX512) && defined(__AVX512BW__)
  return Bits(_mm512_madd_epi16(__m512i(a), __m512i(b)));
#elif defined(EIGEN_VECTORIZE_AVX2) && !defined(EIGEN_VECTORIZE_AVX512)
  return Bits(_mm256_madd_epi16(__m256i(a), __m256i(b)));
#elif defined(EIGEN_VECTORIZE_SSE2) && !defined(EIGEN_VECTORIZE_AVX)
  return Bits(_mm_madd_epi16(__m128i(a), __m128i(b)));
#else
  const auto lower = [](Shorts x) { return SignedBits(Bits(x) << 16) >> 16; };
  return Bits(lower(a) * lower(b) + (SignedBits(a) >> 16) * (SignedBits(b) >> 16));
#endif
}

#if defined(EIGEN_VECTORIZE_AVX512) && defined(__AVX512VNNI__)
inline constexpr QuadForm quad_form = QuadForm::Unsigned;
CANON_INLINE Bits add_quads(Bits sums, Bits weights, Bits x) {
  return Bits(_mm512_dpbusd_epi32(__m512i(sums), __m512i(weights), __m512i(x)));
}
#elif defined(EIGEN_VECTORIZE_AVX512) && defined(__AVX512BW__)
inline constexpr QuadForm quad_form = QuadForm::Nibbles;
CANON_INLINE Bits add_quads(Bits sums, Bits weights, Bits x) {
  return Bits(_mm512_add_epi16(__m512i(sums), _mm512_maddubs_epi16(__m512i(weights), __m512i(x))));
}
#elif defined(EIGEN_VECTORIZE_AVX2) && !defined(EIGEN_VECTORIZE_AVX512) && defined(__AVXVNNI__)
inline constexpr QuadForm quad_form = QuadForm::Unsigned;
CANON_INLINE Bits add_quads(Bits sums, Bits weights, Bits x) {
  return Bits(_mm256_dpbusd_avx_epi32(__m256i(sums), __m256i(weights), __m256i(x)));
}
#elif defined(EIGEN_VECTORIZE_AVX2) && !defined(EIGEN_VECTORIZE_AVX512)
inline constexpr QuadForm quad_form = QuadForm::Nibbles;
CANON_INLINE Bits add_quads(Bits sums, Bits weights, Bits x) {
  return Bits(_mm256_add_epi16(__m256i(sums), _mm256_maddubs_epi16(__m256i(weights), __m256i(x))));
}
#elif defined(EIGEN_VECTORIZE_NEON) && defined(__ARM_FEATURE_DOTPROD)
inline constexpr QuadForm quad_form = QuadForm::Signed;
CANON_INLINE Bits add_quads(Bits sums, Bits weights, Bits x) {
  return Bits(vdotq_s32(int32x4_t(sums), int8x16_t(weights), int8x16_t(x)));
}
#elif defined(EIGEN_VECTORIZE_NEON) && defined(__aarch64__)
inline constexpr QuadForm quad_form = QuadForm::Signed;
/// Two products fit in 16 bits, because x is never -128.
CANON_INLINE Bits add_quads(Bits sums, Bits weights, Bits x) {
  const int16x8_t low = vmull_s8(vget_low_s8(int8x16_t(weights)), vget_low_s8(int8x16_t(x)));
  const int16x8_t high = vmull_high_s8(int8x16_t(weights), int8x16_t(x));
  return Bits(vpadalq_s16(int32x4_t(sums), vpaddq_s16(low, high)));
}
#else
inline constexpr QuadForm quad_form = QuadForm::Signed;
CANON_INLINE Bits add_quads(Bits sums, Bits weights, Bits x) {
  const auto even = [](Bits bytes) { return Shorts(bytes << 8) >> 8; };
  const auto odd = [](Bits bytes) { return Shorts(bytes) >> 8; };
  return sums + multiply_pairs(even(weights), even(x)) + multiply_pairs(odd(weights), odd(x));
}
#endif

/// Keeps a running sum in its register. g++ would otherwise regroup a chain of integer additions, and spill the terms.
CANON_INLINE void keep_in_register([[maybe_unused]] Bits& sums) {
#if defined(EIGEN_VECTORIZE_SSE2)
  asm("" : "+v"(sums));
#elif defined(EIGEN_VECTORIZE_NEON)
  asm("" : "+w"(sums));
#endif
}

/// Four bytes in every lane.
CANON_INLINE Bits repeated_quad(const void* bytes) {
  std::uint32_t quad = 0;
  std::memcpy(&quad, bytes, sizeof quad);
  return Bits{} + quad;
}

/// Reads 16 bytes from each of a pack's worth of rows, `step` apart. Lane c of vector j gets quad j of row c.
template <Index Size = Pack<float>::size>
CANON_INLINE void load_quads(std::array<Bits, 4>& quads, const std::byte* first, Index step) {
  if constexpr (Size % 4 == 0) {
    constexpr auto lanes = std::make_integer_sequence<int, Size>{};
    CANON_UNROLL
    for (int i = 0; i < 4; ++i) quads[i] = load_apart(first + i * step, 4 * step);
    const Bits front01 = pick_lanes<0, 4, 1, 5>(quads[0], quads[1], lanes);
    const Bits back01 = pick_lanes<2, 6, 3, 7>(quads[0], quads[1], lanes);
    const Bits front23 = pick_lanes<0, 4, 1, 5>(quads[2], quads[3], lanes);
    const Bits back23 = pick_lanes<2, 6, 3, 7>(quads[2], quads[3], lanes);
    quads[0] = pick_lanes<0, 1, 4, 5>(front01, front23, lanes);
    quads[1] = pick_lanes<2, 3, 6, 7>(front01, front23, lanes);
    quads[2] = pick_lanes<0, 1, 4, 5>(back01, back23, lanes);
    quads[3] = pick_lanes<2, 3, 6, 7>(back01, back23, lanes);
  } else {
    for (Index c = 0; c < Size; ++c) {
      for (Index j = 0; j < 4; ++j) quads[j][c] = repeated_quad(first + c * step + 4 * j)[0];
    }
  }
}

/// Reads one F16 from each of a pack's worth of rows, `step` apart.
template <int... Lane>
CANON_INLINE Pack<float> load_halves(const std::byte* first, Index step, std::integer_sequence<int, Lane...>) {
  using Halves [[gnu::vector_size(sizeof(Bits) / 2)]] = std::uint16_t;
  const auto at = [](const std::byte* address) { return reinterpret_cast<const F16*>(address)->bits; };
  const auto halves = std::bit_cast<std::array<F16, sizeof...(Lane)>>(Halves{at(first + Lane * step)...});
  return load_as<float>(halves.data(), Whole{});
}

/// Reads an F16 for every four lanes, `Step` bytes apart. It may read all the bytes of those steps.
template <Index Step>
CANON_INLINE Pack<float> load_group_halves(const std::byte* first) {
  [[maybe_unused]] const auto half = [first](Index i) { return *reinterpret_cast<const F16*>(first + i * Step); };
#if defined(EIGEN_VECTORIZE_AVX512) && defined(__AVX512BW__)
  constexpr auto four_of = [](long long i) { return i * Step / 2 * 0x0001000100010001; };
  const __m512i picks = _mm512_setr_epi64(four_of(0), four_of(1), four_of(2), four_of(3), 0, 0, 0, 0);
  const __m512i front = _mm512_loadu_si512(first);
  const __m512i halves = 3 * Step < 64 ? _mm512_permutexvar_epi16(picks, front)
                                       : _mm512_permutex2var_epi16(front, picks, _mm512_loadu_si512(first + 64));
  return Pack<float>::of(_mm512_cvtph_ps(_mm512_castsi512_si256(halves)));
#elif defined(EIGEN_VECTORIZE_AVX2) && !defined(EIGEN_VECTORIZE_AVX512) && defined(__F16C__)
  const auto repeated = [&](Index i) { return _mm_set1_epi16(std::bit_cast<std::int16_t>(half(i).bits)); };
  return Pack<float>::of(_mm256_cvtph_ps(_mm_blend_epi32(repeated(0), repeated(1), 0b1100)));
#elif defined(EIGEN_VECTORIZE_NEON) && defined(__aarch64__)
  return Pack<float>::of(vcvt_f32_f16(vreinterpret_f16_u16(vdup_n_u16(half(0).bits))));
#else
  std::array<float, Pack<float>::size> lanes;
  for (Index c = 0; c < Pack<float>::size; c += 4) std::fill_n(&lanes[c], 4, static_cast<float>(half(c / 4)));
  return load(lanes.data());
#endif
}

}  // namespace canon::detail::inline CANON_ISA
