// Each function named end_of_..._piece returns the end of the piece that starts at byte `at`, which is inside the text.
#include "splitter.hpp"

#include <algorithm>
#include <canon/core/error.hpp>
#include <cstring>

#include "ascii_cuts.hpp"
#include "character_kinds.hpp"

namespace canon::detail::tokenizer {
namespace {

/// 's|'t|'re|'ve|'m|'ll|'d, at an apostrophe. It returns `at` if there is no match.
std::size_t end_of_contraction(std::string_view text, std::size_t at, bool ignores_case) {
  const std::string_view rest = text.substr(at + 1);
  const auto is_same = [&](char byte, char small) {
    return byte == small || (ignores_case && byte == small - 'a' + 'A');
  };
  for (const std::string_view ending : {"s", "t", "re", "ve", "m", "ll", "d"})
    if (std::ranges::equal(rest.substr(0, ending.size()), ending, is_same)) return at + 1 + ending.size();
  constexpr std::string_view long_s = "\xc5\xbf";  // Unicode folds it to s.
  return ignores_case && rest.starts_with(long_s) ? at + 1 + long_s.size() : at;
}

/// \s+(?!\S)|\s+, which leaves the last of several spaces to the word that follows, unless that is of `cut_off`.
std::size_t end_of_spaces(std::string_view text, std::size_t at, Kinds cut_off = 0) {
  const std::size_t end = end_of_run(text, at, kind::space);
  if (end == text.size() || (character_at(text, end).kind & cut_off) != 0) return end;
  std::size_t last = end - 1;
  while ((static_cast<unsigned char>(text[last]) & 0xc0) == 0x80) --last;
  return last > at ? last : end;
}

template <bool each_alone>
std::size_t end_of_digits_piece(std::string_view text, std::size_t at) {
  const Character first = character_at(text, at);
  if (first.kind != kind::number) return end_of_run(text, at, static_cast<Kinds>(~kind::number));
  return each_alone ? at + first.bytes : end_of_run(text, at, kind::number);
}

/// With `digits_alone`, the text is taken to have been cut before and after each digit.
template <bool digits_alone>
std::size_t end_of_gpt2_piece(std::string_view text, std::size_t at) {
  if (text[at] == '\'') {
    if (const std::size_t end = end_of_contraction(text, at, /*ignores_case=*/false); end > at) return end;
  }
  constexpr Kinds symbols = kind::mark | kind::other;
  const std::size_t start = at + (text[at] == ' ' ? 1 : 0);
  const Character first = character_at(text, start);
  if (digits_alone && first.kind == kind::number) return start > at ? start : at + first.bytes;
  if ((first.kind & ~kind::space) == 0) return end_of_spaces(text, at, digits_alone ? kind::number : 0);
  return end_of_run(text, start + first.bytes, (first.kind & symbols) != 0 ? symbols : first.kind);
}

/// Qwen's patterns differ from Llama 3's only in these two parameters.
template <int most_digits, Kinds letters>
std::size_t end_of_llama3_piece(std::string_view text, std::size_t at) {
  if (text[at] == '\'') {
    if (const std::size_t end = end_of_contraction(text, at, /*ignores_case=*/true); end > at) return end;
  }
  const Character first = character_at(text, at);
  if (first.kind == kind::number) {
    for (int digits = 0; digits < most_digits && character_at(text, at).kind == kind::number; ++digits)
      at += character_at(text, at).bytes;
    return at;
  }
  const std::size_t second = at + first.bytes;
  const bool is_word =
      (first.kind & letters) != 0 || (first.kind != kind::line_end && (character_at(text, second).kind & letters) != 0);
  if (is_word) return end_of_run(text, second, letters);

  constexpr Kinds symbols = (kind::mark | kind::other) & ~letters;
  const std::size_t start = text[at] == ' ' ? second : at;
  if (const std::size_t end = end_of_run(text, start, symbols); end > start)
    return end_of_run(text, end, kind::line_end);

  const std::size_t last_line_end = text.substr(at, end_of_run(text, at, kind::space) - at).find_last_of("\r\n");
  return last_line_end != std::string_view::npos ? at + last_line_end + 1 : end_of_spaces(text, at);
}

template <bool keeps_runs>
std::size_t end_of_marked_piece(std::string_view text, std::size_t at) {
  const auto is_mark = [&](std::size_t place) {
    return text.size() - place >= space_mark.size() &&
           std::memcmp(&text[place], space_mark.data(), space_mark.size()) == 0;
  };
  if (is_mark(at)) at += space_mark.size();
  while (keeps_runs && is_mark(at)) at += space_mark.size();
  for (at = text.find(space_mark.front(), at); at != text.npos; at = text.find(space_mark.front(), at + 1))
    if (is_mark(at)) return at;
  return text.size();
}

template <auto end_of_piece>
void split_at(std::string_view text, const PieceHandler& handle) {
  cut_into_pieces(text, handle, [text](std::size_t at) { return end_of_piece(text, at); });
}

/// The same, where `Rule` finds most of the cuts sooner.
template <auto end_of_piece, class Rule>
void split_by_rule(std::string_view text, const PieceHandler& handle) {
  AsciiCuts<Rule> cuts(text);
  cut_into_pieces(text, handle, [&](std::size_t at) {
    const std::size_t end = cuts.end_of_piece(at);
    return end != 0 ? end : end_of_piece(text, at);
  });
}

template <bool digits_alone>
constexpr auto split_as_gpt2 = split_by_rule<end_of_gpt2_piece<digits_alone>, ascii::Gpt2Rule<digits_alone>>;

template <int most_digits, Kinds letters>
constexpr auto split_as_llama3 =
    split_by_rule<end_of_llama3_piece<most_digits, letters>, ascii::Llama3Rule<most_digits == 1>>;

}  // namespace

Splitter digit_then_gpt2_splitter() { return split_as_gpt2<true>; }

Splitter mark_splitter(std::string_view mark) {
  if (mark == space_mark) return split_at<end_of_marked_piece<false>>;
  return splitter_for(join(literal_pattern(mark), "[^", literal_pattern(mark), "]*"));
}

Splitter mark_run_splitter() { return split_at<end_of_marked_piece<true>>; }

Splitter splitter_for(std::string_view pattern) {
  if (pattern == patterns::digit) return split_at<end_of_digits_piece<true>>;
  if (pattern == patterns::digits) return split_at<end_of_digits_piece<false>>;
  if (pattern == patterns::gpt2) return split_as_gpt2<false>;
  if (pattern == patterns::llama3) return split_as_llama3<3, kind::letter>;
  if (pattern == patterns::qwen2) return split_as_llama3<1, kind::letter>;
  if (pattern == patterns::qwen3_5) return split_as_llama3 < 1, kind::letter | kind::mark > ;
  return [regex = Regex(pattern)](std::string_view text, const PieceHandler& handle) { regex.split(text, handle); };
}

}  // namespace canon::detail::tokenizer
