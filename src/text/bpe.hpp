// Byte-pair encoding, which turns one word into tokens.
#pragma once

#include "vocabulary.hpp"

namespace canon::detail::tokenizer {

/// A word starts as one token for each character. Of all neighbours, the pair that comes first in the file's merges is
/// then joined, the leftmost on a tie, until no pair is listed.
class Bpe {
 public:
  /// `model` is the file's part of that name.
  explicit Bpe(const Fields& model);

  const Vocabulary& vocabulary() const { return vocabulary_; }

  /// Takes a time of n log n in the word's length.
  std::vector<Token> encode(std::string_view word) const;

 private:
  static constexpr Token no_token = -1;

  struct Merge {
    std::uint32_t rank;  ///< Its place in the file's list.
    Token result;
  };

  void read_vocabulary(const Fields& model);
  void read_merges(const Fields& model);
  /// Null if the pair is not listed.
  const Merge* find_merge(Token left, Token right) const;
  std::vector<Token> character_tokens(std::string_view word) const;
  void merge(std::vector<Token>& tokens) const;

  Vocabulary vocabulary_;
  std::unordered_map<std::uint64_t, Merge> merges_;
  // A character that has no token becomes its bytes' tokens, or else the unknown token, or else nothing.
  std::array<Token, 256> byte_tokens_{};
  Token unknown_ = no_token;
  bool fuses_unknowns_ = false;
  bool prefers_whole_words_ = false;
};

}  // namespace canon::detail::tokenizer
