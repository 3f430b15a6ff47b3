// The 8-bit and 4-bit blocks of weights. They are GGUF's Q8_0 and Q4_0, byte for byte.
#pragma once

#include <algorithm>
#include <array>
#include <canon/core/scalar.hpp>
#include <limits>

namespace canon::detail {

/// A block is this many neighbouring weights of one row.
inline constexpr Index block_values = 32;
using BlockValues = std::array<float, block_values>;

/// The largest magnitude, or a NaN if there is one. It compares bits, which -ffast-math cannot reason about.
inline float largest_magnitude(const BlockValues& values) {
  std::int32_t largest = 0;
  for (const float value : values) largest = std::max(largest, std::bit_cast<std::int32_t>(value) & 0x7fffffff);
  return std::bit_cast<float>(largest);
}

/// 1 / scale, or zero for a scale too small to divide by.
inline float inverse_scale(float scale) {
  return std::max(scale, -scale) < std::numeric_limits<float>::min() ? 0 : 1 / scale;
}

/// Weight i is scale · integers[i].
struct Q8Block {
  /// The magnitude from which the scale overflows.
  static constexpr float limit = 65520.0F * 127;

  F16 scale;
  std::array<std::int8_t, block_values> integers;

  /// The largest magnitude becomes 127, and halves round away from zero.
  static Q8Block of(const BlockValues& values) {
    const float step = largest_magnitude(values) / 127;
    const float inverse = inverse_scale(step);
    Q8Block block{.scale = F16(step), .integers = {}};
    for (Index i = 0; i < block_values; ++i) {
      const float steps = values[i] * inverse;
      const int whole = static_cast<int>(steps);
      block.integers[i] = static_cast<std::int8_t>(whole + static_cast<int>(2 * (steps - static_cast<float>(whole))));
    }
    return block;
  }
  int integer(Index i) const { return integers[i]; }
};

/// Weight i is scale · (nibble i - 8). Byte j has nibble j in its low half, and nibble j + 16 in its high half.
struct Q4Block {
  static constexpr float limit = 65520.0F * 8;
  static constexpr Index half = block_values / 2;

  F16 scale;
  std::array<std::uint8_t, half> nibbles;

  /// The first value of the largest magnitude becomes -8, whatever its sign.
  static Q4Block of(const BlockValues& values) {
    const float largest = largest_magnitude(values);
    const auto is_largest = [largest](float value) { return value >= largest || value <= -largest; };
    const float step = *std::ranges::find_if(values, is_largest) / -8;
    const float inverse = inverse_scale(step);
    const auto nibble = [&](Index i) { return std::min(static_cast<int>(values[i] * inverse + 8.5F), 15); };
    Q4Block block{.scale = F16(step), .nibbles = {}};
    for (Index j = 0; j < half; ++j) block.nibbles[j] = static_cast<std::uint8_t>(nibble(j) | nibble(j + half) << 4);
    return block;
  }
  int integer(Index i) const { return (i < half ? nibbles[i] & 15 : nibbles[i - half] >> 4) - 8; }
};

static_assert(sizeof(Q8Block) == 34 && sizeof(Q4Block) == 18);

}  // namespace canon::detail
