// Stands in for canon/cuda/instructions.cuh, which says what each instruction does.
#pragma once

#include <cuda_runtime.h>

#include <array>
#include <canon/core/scalar.hpp>
#include <cstdint>

namespace simt {

// These stay out of line, so that each is one access to the counters, and its caller is the instruction's place.
void load_wide(void* bits, const void* from, std::size_t bytes);
void store_wide(void* to, const void* bits, std::size_t bytes);
std::array<std::uint32_t, 4> load_matrices(const void* row, bool transpose);
void copy_async(void* to, const void* from, bool present);
void wait_for_copies(unsigned pending);

/// A lane's registers in mma.sync.
struct MmaRegisters {
  std::array<float, 4> d;
  std::array<std::uint32_t, 4> a;
  std::array<std::uint32_t, 2> b;
};
/// Each takes the MmaRegisters of a whole warp from exchange(), and updates their `d`.
void multiply_bf16(std::byte* lanes);
void multiply_f16(std::byte* lanes);

/// The approximate instructions give zero in place of a subnormal number.
inline float flushed(float x) { return std::abs(x) < 0x1p-126F ? 0 : x; }

}  // namespace simt

namespace canon::detail::gpu {

inline bool built_for_tensor_cores() { return true; }

using simt::commit_copies;
using simt::shared_memory;

template <std::size_t Count>
[[gnu::always_inline]] inline std::array<std::uint32_t, Count> load_words(const void* from) {
  std::array<std::uint32_t, Count> words;
  simt::load_wide(&words, from, sizeof words);
  return words;
}
template <std::size_t Count>
[[gnu::always_inline]] inline void store_words(void* to, const std::array<std::uint32_t, Count>& words) {
  simt::store_wide(to, &words, sizeof words);
}

inline void settle(std::uint32_t& /*word*/) {}
inline void keep_order() {}

inline float fast_exp2(float x) { return simt::flushed(std::exp2(x)); }
inline float fast_reciprocal(float x) { return simt::flushed(1 / simt::flushed(x)); }
inline void fast_sincos(float angle, float& sine, float& cosine) {
  if (!(std::abs(angle) <= std::numbers::pi_v<float>)) simt::trap("the fast sine is accurate only from -pi to pi");
  sine = std::sin(angle);
  cosine = std::cos(angle);
}

template <class T>
void multiply_add(float& d0, float& d1, float& d2, float& d3, const std::array<std::uint32_t, 4>& a, std::uint32_t b0,
                  std::uint32_t b1) {
  static_assert(sizeof(T) == 2);
  const simt::MmaRegisters given{.d = {d0, d1, d2, d3}, .a = a, .b = {b0, b1}};
  const std::byte* lanes =
      simt::exchange(&given, sizeof given, std::same_as<T, Bf16> ? simt::multiply_bf16 : simt::multiply_f16);
  const auto* d = reinterpret_cast<const float*>(lanes + simt::lane() * simt::exchange_bytes);
  d0 = d[0];
  d1 = d[1];
  d2 = d[2];
  d3 = d[3];
}

template <bool Transpose>
[[gnu::always_inline]] inline std::array<std::uint32_t, 4> load_matrices(const void* row) {
  return simt::load_matrices(row, Transpose);
}

[[gnu::always_inline]] inline void copy_async(void* to, const void* from, bool present = true) {
  simt::copy_async(to, from, present);
}

template <int Pending = 0>
void wait_for_copies() {
  simt::wait_for_copies(Pending);
}

}  // namespace canon::detail::gpu
