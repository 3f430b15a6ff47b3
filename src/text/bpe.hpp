// Byte-pair encoding, which turns one word into tokens.
#pragma once

#include "byte_spelling.hpp"
#include "merge_table.hpp"
#include "pieces.hpp"
#include "vocabulary.hpp"

namespace canon::detail::tokenizer {

/// A word starts as one token for each character. Of all neighbours, the pair that comes first in the file's merges is
/// then joined, the leftmost on a tie, until no pair is listed.
class Bpe {
 public:
  /// `model` is the file's part of that name.
  explicit Bpe(const Fields& model);

  const Vocabulary& vocabulary() const { return vocabulary_; }

  /// Whether cutting a text before each run of `space_mark` leaves its tokens as they are.
  bool keeps_marked_words_apart() const { return keeps_marked_words_apart_; }

  /// Sets the tokens of each word, in a time of n log n in its length. `is_byte_level` says that the vocabulary spells
  /// a word's bytes in the ByteAlphabet.
  void encode(std::span<Word* const> words, bool is_byte_level) const;

 private:
  void read_vocabulary(const Fields& model);
  void read_merges(const Fields& model);
  /// It is no_token if there is none.
  Token token_of_character(std::string_view character) const;
  void append_characters(std::string_view word, std::vector<Token>& tokens) const;
  /// Sets the tokens that merging starts from.
  void set_first_tokens(Word& word, bool is_byte_level) const;
  void merge_long(std::vector<Token>& tokens) const;

  Vocabulary vocabulary_;
  MergeTable merges_;
  ByteAlphabet alphabet_;
  std::array<Token, 256> letter_tokens_{};  ///< For each byte, the token of its letter in the alphabet.
  std::array<Token, 128> ascii_tokens_{};
  Token mark_token_ = no_token;
  // A character that has no token becomes its bytes' tokens, or else the unknown token, or else nothing.
  std::array<Token, 256> byte_tokens_{};
  Token unknown_ = no_token;
  bool fuses_unknowns_ = false;
  bool prefers_whole_words_ = false;
  bool keeps_marked_words_apart_ = true;
};

}  // namespace canon::detail::tokenizer
