// The regular expressions of a tokenizer.json, on PCRE2.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "pieces.hpp"

struct pcre2_real_code_8;

namespace canon::detail::tokenizer {

class Regex {
 public:
  /// `pattern` is in the dialect of Oniguruma, as the files' are. Syntax that PCRE2 would read otherwise is refused,
  /// and so is a pattern that can match an empty text.
  explicit Regex(std::string_view pattern);

  /// Hands over each match and each stretch between matches, in order. `text` must be valid UTF-8.
  void split(std::string_view text, const PieceHandler& handle) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

/// A pattern that matches just `text`.
std::string literal_pattern(std::string_view text);

}  // namespace canon::detail::tokenizer
