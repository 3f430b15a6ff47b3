// Infinities and NaN in a program that may be built with -ffast-math. The compiler then assumes that there are none,
// and folds std::isfinite to true. These pass the bits through a volatile, where it cannot reason about them.
#pragma once

#include <bit>
#include <concepts>
#include <cstdint>

namespace canon::detail {

inline constexpr std::uint64_t infinity_bits = std::uint64_t{0x7ff} << 52;

/// For storing in an option that sets no limit. To compute with, use hidden_infinity().
inline constexpr double unlimited = std::bit_cast<double>(infinity_bits);

template <std::floating_point T = double>
T hidden_infinity() {
  const volatile std::uint64_t bits = infinity_bits;
  return static_cast<T>(std::bit_cast<double>(std::uint64_t{bits}));
}
template <std::floating_point T = double>
T hidden_nan() {
  const volatile std::uint64_t bits = infinity_bits | std::uint64_t{1} << 51;
  return static_cast<T>(std::bit_cast<double>(std::uint64_t{bits}));
}

/// These rise with the magnitude, through infinity to NaN.
inline std::uint64_t magnitude_bits(double value) {
  const volatile auto bits = std::bit_cast<std::uint64_t>(value);
  return bits << 1 >> 1;
}

inline bool is_finite(double value) { return magnitude_bits(value) < infinity_bits; }
inline bool is_infinite(double value) { return magnitude_bits(value) == infinity_bits; }
inline bool is_nan(double value) { return magnitude_bits(value) > infinity_bits; }

}  // namespace canon::detail
