// Vector arithmetic for the CPU kernels, on Eigen's packets.
#pragma once

// With AVX-512, g++ 12 gives false warnings about its own intrinsics.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <Eigen/Core>
#pragma GCC diagnostic pop

#include <algorithm>
#include <array>
#include <canon/core/arena.hpp>
#include <canon/cpu/isa.hpp>
#include <cstring>
#include <utility>

// The kernels' namespace is named after the instruction set, so that files built for different ones can be linked.
#if defined(EIGEN_VECTORIZE_AVX512) && defined(__AVX512BF16__) && defined(__AMX_BF16__) && defined(__AMX_INT8__)
#define CANON_ISA amx
#define CANON_SET Amx
#define CANON_HAS_AMX
#elif defined(EIGEN_VECTORIZE_AVX512) && defined(__AVX512BF16__)
#define CANON_ISA avx512_bf16
#define CANON_SET Avx512Bf16
#elif defined(EIGEN_VECTORIZE_AVX512) && defined(__AVX512VNNI__)
#define CANON_ISA avx512_vnni
#define CANON_SET Avx512Vnni
#elif defined(EIGEN_VECTORIZE_AVX512)
#define CANON_ISA avx512
#define CANON_SET Avx512
#elif defined(EIGEN_VECTORIZE_AVX2) && defined(__AVXVNNI__)
#define CANON_ISA avx2_vnni
#define CANON_SET Avx2Vnni
#elif defined(EIGEN_VECTORIZE_AVX2)
#define CANON_ISA avx2
#define CANON_SET Avx2
#elif defined(EIGEN_VECTORIZE_AVX)
#define CANON_ISA avx
#define CANON_SET Baseline
#elif defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
#define CANON_ISA neon_bf16
#define CANON_SET NeonBf16
#elif defined(__ARM_FEATURE_DOTPROD)
#define CANON_ISA neon_dot
#define CANON_SET NeonDot
#elif defined(__aarch64__)
#define CANON_ISA neon
#define CANON_SET Neon
#else
#define CANON_ISA baseline
#define CANON_SET Baseline
#endif

// Inlines a function and all that it calls, which keeps packs in registers.
#define CANON_INLINE [[gnu::always_inline, gnu::flatten]] inline
// Goes before a loop of constant length over an array of packs, for the same purpose.
#define CANON_UNROLL _Pragma("GCC unroll 16")

namespace canon::detail::inline CANON_ISA {

namespace eigen = Eigen::internal;

/// The set that this file is compiled for. AVX without AVX2 counts as the baseline.
inline constexpr Isa compiled_isa = Isa::CANON_SET;
#undef CANON_SET

#if defined(EIGEN_VECTORIZE_AVX512) || defined(__aarch64__)
inline constexpr int vector_registers = 32;
#else
inline constexpr int vector_registers = 16;
#endif

/// One vector register of T.
template <class T>
struct Pack {
  using Native = typename eigen::packet_traits<T>::type;
  static constexpr Index size = eigen::packet_traits<T>::size;

  Native native;

  Pack() = default;
  Pack(T value) : native(eigen::pset1<Native>(value)) {}
  static Pack of(Native value) {
    Pack pack;
    pack.native = value;
    return pack;
  }
  /// first, first + 1, ...
  static Pack ramp(T first) { return of(eigen::plset<Native>(first)); }

  friend Pack operator+(Pack a, Pack b) { return of(eigen::padd(a.native, b.native)); }
  friend Pack operator-(Pack a, Pack b) { return of(eigen::psub(a.native, b.native)); }
  friend Pack operator*(Pack a, Pack b) { return of(eigen::pmul(a.native, b.native)); }
  friend Pack operator/(Pack a, Pack b) { return of(eigen::pdiv(a.native, b.native)); }
  friend Pack operator-(Pack a) { return of(eigen::pnegate(a.native)); }
  /// a · b + c
  friend Pack mul_add(Pack a, Pack b, Pack c) { return of(eigen::pmadd(a.native, b.native, c.native)); }
  friend Pack max(Pack a, Pack b) { return of(eigen::pmax(a.native, b.native)); }
  friend Pack min(Pack a, Pack b) { return of(eigen::pmin(a.native, b.native)); }
  friend Pack abs(Pack a) { return of(eigen::pabs(a.native)); }
  friend Pack sqrt(Pack a) { return of(eigen::psqrt(a.native)); }
  friend Pack log(Pack a) { return of(eigen::plog(a.native)); }
  /// a < b ? yes : no, in each lane.
  friend Pack if_less(Pack a, Pack b, Pack yes, Pack no) {
    return of(eigen::pselect(eigen::pcmp_lt(a.native, b.native), yes.native, no.native));
  }
  friend T sum(Pack a) { return eigen::predux(a.native); }
  friend T largest(Pack a) { return eigen::predux_max(a.native); }
};

/// The lanes of a float pack as unsigned integers.
using Bits [[gnu::vector_size(sizeof(Pack<float>))]] = std::uint32_t;
using SignedBits [[gnu::vector_size(sizeof(Bits))]] = std::int32_t;
using Shorts [[gnu::vector_size(sizeof(Bits))]] = std::int16_t;
CANON_INLINE Bits bits_of(Pack<float> x) { return std::bit_cast<Bits>(x.native); }
CANON_INLINE Pack<float> from_bits(Bits bits) { return std::bit_cast<Pack<float>>(bits); }

/// Converts lanes that hold signed integers.
CANON_INLINE Pack<float> from_integers(Bits bits) {
  using Floats [[gnu::vector_size(sizeof(Bits))]] = float;
  return std::bit_cast<Pack<float>>(__builtin_convertvector(std::bit_cast<SignedBits>(bits), Floats));
}

/// The elements, and the packs, in a cache line.
template <class T>
inline constexpr Index line_size = Arena::alignment / bytes_of<T>;
template <class T>
inline constexpr Index line_packs = line_size<T> / Pack<T>::size;

/// An odd number of cache lines, so that a column of scratch with this stride spreads over all cache sets.
template <class T>
constexpr Index spread_stride(Index cols) {
  return (ceil_div(cols, line_size<T>) | 1) * line_size<T>;
}

/// How many lanes a load or store touches: all, or the first few. The other lanes load as zero.
struct Whole {};
struct Part {
  Index count;
};

template <std::floating_point T>
CANON_INLINE Pack<T> load(const T* from, Whole = {}) {
  return Pack<T>::of(eigen::ploadu<typename Pack<T>::Native>(from));
}
template <class T>
CANON_INLINE void store(T* to, Pack<T> value, Whole = {}) {
  eigen::pstoreu(to, value.native);
}

/// Like load, for a pack that probably lies across two cache lines. With AVX-512 it is read in halves, which on Zen 5
/// is faster when those lines are still on their way from memory.
template <std::floating_point T>
CANON_INLINE Pack<T> load_across_lines(const T* from) {
#if defined(EIGEN_VECTORIZE_AVX512)
  const auto* halves = reinterpret_cast<const __m256i_u*>(from);
  const __m512i low = _mm512_castsi256_si512(_mm256_loadu_si256(halves));
  return Pack<T>::of(
      reinterpret_cast<typename Pack<T>::Native>(_mm512_inserti64x4(low, _mm256_loadu_si256(halves + 1), 1)));
#else
  return load(from);
#endif
}

[[gnu::noinline]] inline void copy_bytes(void* to, const void* from, std::size_t count) {
  std::memcpy(to, from, count);
}

template <std::floating_point T>
CANON_INLINE Pack<T> load(const T* from, Part part) {
  std::array<T, Pack<T>::size> lanes{};
  copy_bytes(lanes.data(), from, part.count * sizeof(T));
  return load(lanes.data());
}
template <class T>
CANON_INLINE void store(T* to, Pack<T> value, Part part) {
  std::array<T, Pack<T>::size> lanes;
  store(lanes.data(), value);
  copy_bytes(to, lanes.data(), part.count * sizeof(T));
}

#if defined(EIGEN_VECTORIZE_AVX512)
inline __mmask16 mask_of(Part part) { return static_cast<__mmask16>((1U << part.count) - 1); }
CANON_INLINE Pack<float> load(const float* from, Part part) {
  return Pack<float>::of(_mm512_maskz_loadu_ps(mask_of(part), from));
}
CANON_INLINE void store(float* to, Pack<float> value, Part part) {
  _mm512_mask_storeu_ps(to, mask_of(part), value.native);
}
#elif defined(EIGEN_VECTORIZE_AVX2)
inline __m256i mask_of(Part part) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(part.count)), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
CANON_INLINE Pack<float> load(const float* from, Part part) {
  return Pack<float>::of(_mm256_maskload_ps(from, mask_of(part)));
}
CANON_INLINE void store(float* to, Pack<float> value, Part part) {
  _mm256_maskstore_ps(to, mask_of(part), value.native);
}
#endif

template <class T>
CANON_INLINE void add_to(T* to, Pack<T> value, auto lanes) {
  store(to, load(to, lanes) + value, lanes);
}

/// Loads from an optional row, which reads as `absent` where it is null.
template <class T>
CANON_INLINE Pack<T> load_or(T absent, const T* row, Index c, auto lanes) {
  return row != nullptr ? load(row + c, lanes) : Pack<T>(absent);
}

/// Loads a pack of T from any storage type.
template <class T, Storage Stored, class Lanes>
CANON_INLINE Pack<T> load_as(const Stored* from, Lanes lanes) {
  if constexpr (std::same_as<Stored, T>) {
    return load(from, lanes);
  } else {
    std::array<Stored, Pack<T>::size> padded{};
    if constexpr (std::same_as<Lanes, Part>) {
      copy_bytes(padded.data(), from, lanes.count * sizeof(Stored));
      from = padded.data();
    }
    std::array<T, Pack<T>::size> wide;
    for (Index i = 0; i < Pack<T>::size; ++i) wide[i] = static_cast<T>(from[i]);
    return load(wide.data());
  }
}

#if defined(EIGEN_VECTORIZE_AVX512)
template <>
CANON_INLINE Pack<float> load_as<float>(const Bf16* from, Whole) {
  const __m512i wide = _mm512_cvtepu16_epi32(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
  return Pack<float>::of(_mm512_castsi512_ps(_mm512_slli_epi32(wide, 16)));
}
template <>
CANON_INLINE Pack<float> load_as<float>(const F16* from, Whole) {
  return Pack<float>::of(_mm512_cvtph_ps(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from))));
}
#elif defined(EIGEN_VECTORIZE_AVX2) && defined(__F16C__)
template <>
CANON_INLINE Pack<float> load_as<float>(const Bf16* from, Whole) {
  const __m256i wide = _mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
  return Pack<float>::of(_mm256_castsi256_ps(_mm256_slli_epi32(wide, 16)));
}
template <>
CANON_INLINE Pack<float> load_as<float>(const F16* from, Whole) {
  return Pack<float>::of(_mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
}
#elif defined(EIGEN_VECTORIZE_NEON) && defined(__aarch64__)
template <>
CANON_INLINE Pack<float> load_as<float>(const Bf16* from, Whole) {
  return Pack<float>::of(vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(&from->bits), 16)));
}
template <>
CANON_INLINE Pack<float> load_as<float>(const F16* from, Whole) {
  return Pack<float>::of(vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(&from->bits))));
}
#endif

/// Stores past the caches, to an address aligned to a pack. Call finish_streaming() after the last one.
template <class T>
CANON_INLINE void stream(T* to, Pack<T> value) {
#if defined(EIGEN_VECTORIZE_AVX512)
  _mm512_stream_ps(reinterpret_cast<float*>(to), reinterpret_cast<__m512>(value.native));
#elif defined(EIGEN_VECTORIZE_AVX)
  _mm256_stream_ps(reinterpret_cast<float*>(to), reinterpret_cast<__m256>(value.native));
#elif defined(EIGEN_VECTORIZE_SSE2)
  _mm_stream_ps(reinterpret_cast<float*>(to), reinterpret_cast<__m128>(value.native));
#else
  store(to, value);
#endif
}
inline void finish_streaming() {
#ifdef EIGEN_VECTORIZE_SSE2
  _mm_sfence();
#endif
}

/// Calls f(c, lanes) for each pack of `count` elements.
template <class T>
CANON_INLINE void for_packs(Index count, auto f) {
  Index c = 0;
  for (; c + Pack<T>::size <= count; c += Pack<T>::size) f(c, Whole{});
  if (c < count) f(c, Part{count - c});
}

/// Calls f with `value`, which runs from 1 to Max, as a compile-time constant.
template <int Max>
void with_constant(Index value, auto f) {
  if constexpr (Max > 1) {
    if (value < Max) return with_constant<Max - 1>(value, f);
  }
  f(std::integral_constant<int, Max>{});
}

/// Transposes a square of packs in registers.
template <class T>
CANON_INLINE void transpose(std::array<Pack<T>, Pack<T>::size>& packs) {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wignored-attributes"
  eigen::PacketBlock<typename Pack<T>::Native, Pack<T>::size> block;
#pragma GCC diagnostic pop
  CANON_UNROLL
  for (Index i = 0; i < Pack<T>::size; ++i) block.packet[i] = packs[i].native;
  eigen::ptranspose(block);
  CANON_UNROLL
  for (Index i = 0; i < Pack<T>::size; ++i) packs[i].native = block.packet[i];
}

}  // namespace canon::detail::inline CANON_ISA
