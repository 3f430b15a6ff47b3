// UTF-8 and Unicode's normal forms.
#pragma once

#include <string>
#include <string_view>

namespace canon::detail::tokenizer {

inline constexpr std::string_view replacement_character = "\xef\xbf\xbd";

/// The length of the longest start of `bytes` that is UTF-8.
std::size_t valid_length(std::string_view bytes);

/// The first character of a text that is valid and not empty.
std::string_view first_character(std::string_view text);

std::string to_utf8(char32_t code_point);

/// Removes and returns all of `bytes` but an unfinished last character. Each stretch that can be no character becomes
/// U+FFFD, by the rule of "maximal subparts" in the Unicode standard.
std::string take_characters(std::string& bytes);

/// NFC, in a time of n log n.
std::string composed(std::string_view text);

/// `from` is not empty.
std::string replaced(std::string_view text, std::string_view from, std::string_view to);

}  // namespace canon::detail::tokenizer
