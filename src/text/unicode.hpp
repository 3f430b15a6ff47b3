// Reading and writing UTF-8.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace canon::detail::tokenizer {

inline constexpr std::string_view replacement_character = "\xef\xbf\xbd";

using CodePoint = std::int32_t;

inline bool is_ascii(char byte) { return static_cast<unsigned char>(byte) < 0x80; }

/// The length of the longest start of `bytes` that is ASCII.
std::size_t ascii_length(std::string_view bytes);

/// Removes the first character from `bytes` and returns it. If there is no valid one, it returns -1 and removes
/// nothing.
CodePoint pop_code_point(std::string_view& bytes);

/// The length of the longest start of `bytes` that is UTF-8.
std::size_t valid_length(std::string_view bytes);

/// The first character of a text that is valid and not empty.
std::string_view first_character(std::string_view text);

std::string to_utf8(char32_t code_point);

/// Removes and returns all of `bytes` but an unfinished last character. Each stretch that can be no character becomes
/// U+FFFD, by the rule of "maximal subparts" in the Unicode standard.
std::string take_characters(std::string& bytes);

/// `from` is not empty.
std::string replaced(std::string_view text, std::string_view from, std::string_view to);

}  // namespace canon::detail::tokenizer
