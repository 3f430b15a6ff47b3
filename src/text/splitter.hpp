// Cutting a text by a pattern. The well-known patterns are written out as code, which is faster than PCRE2.
#pragma once

#include "regex.hpp"

namespace canon::detail::tokenizer {

namespace patterns {

/// Those of the step Digits.
inline constexpr std::string_view digit = R"(\p{N})";
inline constexpr std::string_view digits = R"(\p{N}+)";
/// The one that is built into the step ByteLevel.
inline constexpr std::string_view gpt2 =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view llama3 = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
                                           R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view qwen2 = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
                                          R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view qwen3_5 = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N})"
                                            R"(| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

}  // namespace patterns

/// Does what Regex::split does.
using Splitter = std::function<void(std::string_view text, const PieceHandler& handle)>;

/// Any pattern but those above goes to a Regex, which may refuse it.
Splitter splitter_for(std::string_view pattern);

/// In one pass, cuts by patterns::digit and then each piece by patterns::gpt2, as SmolLM2 does.
Splitter digit_then_gpt2_splitter();

/// Cuts before each `mark`, which is one character.
Splitter mark_splitter(std::string_view mark);

/// Cuts before each run of `space_mark`.
Splitter mark_run_splitter();

}  // namespace canon::detail::tokenizer
