// The decoder, which turns the spellings of tokens back into text, one token at a time.
#pragma once

#include <canon/text/tokenizer.hpp>

#include "byte_spelling.hpp"
#include "steps.hpp"

namespace canon::detail::tokenizer {

class Decoder {
 public:
  explicit Decoder(const Fields& file);

  /// The whole characters that a token completes.
  std::string append(std::string spelling, DecodingState& state) const;
  /// What the held bytes come to if no more follow.
  std::string flush(DecodingState& state) const;

 private:
  void read_steps(const std::vector<Fields>& steps);
  std::string stripped(std::string text, DecodingState& state) const;

  bool separates_tokens_ = false;  ///< A file with no decoder puts spaces between them.
  std::optional<ByteAlphabet> alphabet_;
  std::optional<Metaspace> metaspace_;
  std::vector<Replacement> replacements_;
  bool reads_byte_tokens_ = false;
  std::string strip_;  ///< Dropped once from the start of the text.
};

}  // namespace canon::detail::tokenizer
