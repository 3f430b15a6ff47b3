// The classes of characters that the well-known patterns tell apart.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace canon::detail::tokenizer {

/// A set of the kinds below. Each character is of one.
using Kinds = std::uint8_t;

namespace kind {

inline constexpr Kinds letter = 1;    ///< \p{L}
inline constexpr Kinds mark = 2;      ///< \p{M}
inline constexpr Kinds number = 4;    ///< \p{N}
inline constexpr Kinds line_end = 8;  ///< [\r\n]
inline constexpr Kinds blank = 16;    ///< The rest of \s.
inline constexpr Kinds other = 32;

inline constexpr Kinds space = line_end | blank;

}  // namespace kind

struct Character {
  Kinds kind = 0;
  std::uint8_t bytes = 0;
};

/// As utf8proc has it, for any character but those of ASCII.
Kinds kind_of_wide(char32_t code_point);

/// The first character of a valid text that does not start with ASCII.
inline Character first_wide_character(std::string_view text) {
  static const auto kinds_in_basic_plane = [] {
    std::array<Kinds, 0x10000> kinds{};
    for (char32_t point = 0x80; point < kinds.size(); ++point) kinds[point] = kind_of_wide(point);
    return kinds;
  }();
  const auto bits = [&](std::size_t at, char32_t mask) { return static_cast<unsigned char>(text[at]) & mask; };
  if (bits(0, 0x20) == 0) return {.kind = kinds_in_basic_plane[bits(0, 0x1f) << 6 | bits(1, 0x3f)], .bytes = 2};
  const char32_t first_three = bits(0, 0x0f) << 12 | bits(1, 0x3f) << 6 | bits(2, 0x3f);
  if (bits(0, 0x10) == 0) return {.kind = kinds_in_basic_plane[first_three], .bytes = 3};
  return {.kind = kind_of_wide(first_three << 6 | bits(3, 0x3f)), .bytes = 4};
}

/// Zero for the bytes of longer characters.
inline constexpr std::array<Kinds, 256> kinds_of_bytes = [] {
  const auto kind_of = [](int byte) {
    if ((byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z')) return kind::letter;
    if (byte >= '0' && byte <= '9') return kind::number;
    if (byte == '\r' || byte == '\n') return kind::line_end;
    return byte == ' ' || (byte >= '\t' && byte <= '\f') ? kind::blank : kind::other;
  };
  std::array<Kinds, 256> kinds{};
  for (int byte = 0; byte < 0x80; ++byte) kinds[byte] = kind_of(byte);
  return kinds;
}();

/// The character that starts at byte `at` of a valid text. At the text's end, it is of no kind.
[[gnu::always_inline]] inline Character character_at(std::string_view text, std::size_t at) {
  if (at == text.size()) return {};
  const Kinds ascii = kinds_of_bytes[static_cast<unsigned char>(text[at])];
  return ascii != 0 ? Character{.kind = ascii, .bytes = 1} : first_wide_character(text.substr(at));
}

/// Where the first character from `at` on starts that is of none of `kinds`.
inline std::size_t end_of_run(std::string_view text, std::size_t at, Kinds kinds) {
  while (true) {
    while (at < text.size() && (kinds_of_bytes[static_cast<unsigned char>(text[at])] & kinds) != 0) ++at;
    const Character next = character_at(text, at);
    if ((next.kind & kinds) == 0) return at;
    at += next.bytes;
  }
}

}  // namespace canon::detail::tokenizer
