// The added tokens, which are cut out of the text before anything else can divide them.
#pragma once

#include <array>
#include <map>
#include <unordered_set>

#include "normalizer.hpp"
#include "vocabulary.hpp"

namespace canon::detail::tokenizer {

/// Finds spellings in a text: the leftmost, and of those the longest.
class TokenFinder {
 public:
  struct Match {
    std::size_t start, end;
    Token id;
  };

  void add(std::string_view spelling, Token id);
  /// The first match that starts at `from` or later.
  std::optional<Match> find(std::string_view text, std::size_t from) const;

 private:
  /// A node of a trie, which stands for the bytes that lead to it.
  struct Node {
    std::map<char, std::size_t> children;
    std::optional<Token> id;
  };

  /// The first place from `from` on where a spelling could start, or npos if there is none.
  std::size_t next_start(std::string_view text, std::size_t from) const;

  std::vector<Node> nodes_{1};
  std::array<bool, 256> is_first_byte_{};
  std::string common_start_;  ///< Of all spellings.
};

struct AddedTokens {
  AddedTokens(const Fields& file, const Vocabulary& model_vocabulary, const Normalizer& normalize);

  Vocabulary vocabulary;
  /// What each is matched as and decoded as, which the normalizer may have changed.
  std::unordered_map<Token, std::string> texts;
  std::unordered_set<Token> special;
  TokenFinder in_raw_text, in_normalized_text;
};

}  // namespace canon::detail::tokenizer
