// Number types: the ones that models compute in, and the ones that weights are stored in.
#pragma once

#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace canon {

/// Sizes and offsets.
using Index = std::ptrdiff_t;
/// An id in a vocabulary, from 0.
using Token = std::int32_t;

/// bfloat16 storage. Conversion rounds to the nearest even value.
struct Bf16 {
  std::uint16_t bits;  ///< The upper half of a float's.

  Bf16() = default;
  /// A NaN stays a NaN.
  explicit Bf16(float value) {
    const auto wide = std::bit_cast<std::uint32_t>(value);
    const bool is_nan = (wide & 0x7fffffffU) > 0x7f800000U;
    bits = static_cast<std::uint16_t>((is_nan ? wide | 0x400000U : wide + 0x7fffU + ((wide >> 16) & 1U)) >> 16);
  }
  /// Widening is exact.
  operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
};

/// IEEE binary16 storage. Conversion rounds to the nearest even value.
struct F16 {
  std::uint16_t bits;  ///< The sign, 5 bits of exponent and 10 of significand.

  F16() = default;
  /// Magnitudes from 65520 up become infinite.
  explicit F16(float value) {
    const auto wide = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = wide & 0x7fffffffU;
    std::uint32_t narrow = 0;
    if (magnitude >= 0x47800000U) {  // 65536 and up
      narrow = magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U;
    } else if (magnitude < 0x38800000U) {  // Below 2^-14: a multiple of 2^-24, in integers for any rounding mode.
      const std::uint32_t significand = (magnitude & 0x7fffffU) | 0x800000U;
      const std::uint32_t dropped = 126U - (magnitude >> 23);
      if (dropped <= 24)
        narrow = (significand + (1U << (dropped - 1)) - 1 + ((significand >> dropped) & 1U)) >> dropped;
    } else {
      narrow = (magnitude - (112U << 23) + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
    }
    bits = static_cast<std::uint16_t>(narrow | ((wide >> 16) & 0x8000U));
  }
  /// Widening is exact.
  operator float() const {
    const std::uint32_t magnitude = bits & 0x7fffU;
    const std::uint32_t rebias = magnitude >= 0x7c00U ? 224U : 112U;
    const float value = magnitude < 0x400U ? static_cast<float>(magnitude) * 0x1p-24F
                                           : std::bit_cast<float>((magnitude << 13) + (rebias << 23));
    return (bits & 0x8000U) != 0 ? -value : value;
  }
};

/// The type of sums, recurrent state and parameter gradients when activations are T.
template <class T>
using Accum = std::conditional_t<std::same_as<T, double>, double, float>;

/// A storage type at run time: F32 is float, F64 is double, BF16 is Bf16, and F16 is the struct of that name. Q8 and Q4
/// are for weight matrices on the CPU. They hold blocks of 32 values of a row, laid out as GGUF's Q8_0 and Q4_0.
enum class DType : std::uint8_t { F32, F64, BF16, F16, Q8, Q4 };

/// A type that tensors can be kept in.
template <class T>
concept Storage = std::floating_point<T> || std::same_as<T, Bf16> || std::same_as<T, F16>;

/// The value that stands for T at run time.
template <Storage T>
inline constexpr DType dtype_of = std::same_as<T, float>    ? DType::F32
                                  : std::same_as<T, double> ? DType::F64
                                  : std::same_as<T, Bf16>   ? DType::BF16
                                                            : DType::F16;

namespace detail {

/// From any storage type to any other.
template <Storage To>
To convert(auto value) {
  return static_cast<To>(static_cast<Accum<To>>(value));
}

template <class T>
inline constexpr Index bytes_of = static_cast<Index>(sizeof(T));

constexpr Index ceil_div(Index value, Index divisor) { return (value + divisor - 1) / divisor; }
constexpr Index round_up(Index value, Index multiple) { return ceil_div(value, multiple) * multiple; }

/// A size option, or its default where it was left at zero.
constexpr Index or_default(Index option, Index fallback) { return option != 0 ? option : fallback; }

}  // namespace detail
}  // namespace canon
