#include "regex.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <canon/core/error.hpp>
#include <limits>
#include <new>

#include "unicode.hpp"

namespace canon::detail::tokenizer {
namespace {

constexpr std::string_view punctuation = R"( !"#$%&'()*+,-./:;<=>?@[\]^_`{|}~)";

std::string pcre2_message(int error) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(error, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

template <class T>
std::unique_ptr<T, void (*)(T*)> owned(T* pointer, void (*release)(T*)) {
  if (pointer == nullptr) throw std::bad_alloc();
  return {pointer, release};
}

void require_syntax(bool is_implemented, std::string_view syntax) {
  require(is_implemented, "the syntax ", syntax, " is not implemented");
}

/// Removes the escape that `pattern` starts with, and returns it as PCRE2 needs it.
std::string pop_escape(std::string_view& pattern) {
  require(pattern.size() > 1, "it ends in a backslash");
  const char kind = pattern[1];
  const bool has_braces = (kind == 'p' || kind == 'P' || kind == 'x') && pattern.substr(2).starts_with('{');
  const std::size_t length =
      has_braces ? std::min(pattern.find('}'), pattern.size() - 1) + 1 : 1 + first_character(pattern.substr(1)).size();
  const std::string_view escape = pattern.substr(0, length);
  pattern.remove_prefix(length);
  // PCRE2's own \s also takes in U+180E.
  if (kind == 's') return R"(\p{White_Space})";
  if (kind == 'S') return R"(\P{White_Space})";
  // General categories have the short names. The two engines disagree on what is in a script.
  const bool is_category_or_number = has_braces && (kind == 'x' || length <= std::string_view(R"(\p{Lu})").size());
  const bool is_simple =
      punctuation.find(kind) != punctuation.npos || std::string_view("dDfnrt").find(kind) != escape.npos;
  require_syntax(is_category_or_number || is_simple, escape);
  return std::string(escape);
}

/// Refuses what `rest` of a pattern starts with, if that is special outside a class in only one of the dialects.
void check_outside_class(std::string_view rest) {
  constexpr std::array groups{"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"};
  if (rest.starts_with("(?") || rest.starts_with("(*"))
    require_syntax(std::ranges::any_of(groups, [&](const char* group) { return rest.starts_with(group); }),
                   rest.substr(0, 3));
  for (const char* syntax : {"}+", "}?", "{,", "[]", "[^]", "^"}) require_syntax(!rest.starts_with(syntax), syntax);
}

std::string in_pcre2_dialect(std::string_view pattern) {
  std::string result;
  bool in_class = false;
  while (!pattern.empty()) {
    if (pattern.front() == '\\') {
      result += pop_escape(pattern);
      continue;
    }
    if (in_class) {
      require_syntax(!pattern.starts_with('['), "[ inside a class");
      require_syntax(!pattern.starts_with("&&"), "&& inside a class");
    } else {
      check_outside_class(pattern);
    }
    in_class = in_class ? pattern.front() != ']' : pattern.front() == '[';
    result += pattern.front();
    pattern.remove_prefix(1);
  }
  return result;
}

/// Enough steps to backtrack over the whole text several times. A pattern that needs more gives an error, not a hang.
std::uint32_t match_limit(std::size_t text_bytes) {
  const std::size_t steps = 1'000'000 + 16 * text_bytes;
  return static_cast<std::uint32_t>(std::min<std::size_t>(steps, std::numeric_limits<std::uint32_t>::max()));
}

}  // namespace

Regex::Regex(std::string_view pattern) {
  const std::string translated = in_pcre2_dialect(pattern);
  int error = 0;
  PCRE2_SIZE error_offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
                            PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &error, &error_offset, nullptr),
              pcre2_code_free);
  if (!code_) fail(pcre2_message(error));
  std::uint32_t matches_empty = 0;
  pcre2_pattern_info(code_.get(), PCRE2_INFO_MATCHEMPTY, &matches_empty);
  require(matches_empty == 0, "a pattern that can match an empty text is not implemented");
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);  // If the system forbids this, PCRE2 interprets the pattern.
}

void Regex::split(std::string_view text, const PieceHandler& handle) const {
  const auto match = owned(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const auto limits = owned(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  pcre2_set_match_limit(limits.get(), match_limit(text.size()));
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());
  std::size_t match_end = 0;
  cut_into_pieces(text, handle, [&](std::size_t at) -> std::size_t {
    if (at < match_end) return match_end;  // The last piece was the stretch before this match.
    const int status = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), at,
                                   PCRE2_NO_UTF_CHECK, match.get(), limits.get());
    if (status == PCRE2_ERROR_NOMATCH) return text.size();
    if (status < 0) fail("the pre-tokenizer's pattern failed on this text: ", pcre2_message(status));
    match_end = bounds[1];
    return bounds[0] > at ? bounds[0] : match_end;
  });
}

std::string literal_pattern(std::string_view text) {
  std::string pattern;
  for (const char byte : text) {
    if (punctuation.find(byte) != punctuation.npos) pattern += '\\';
    pattern += byte;
  }
  return pattern;
}

}  // namespace canon::detail::tokenizer
