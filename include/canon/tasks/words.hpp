// How Depo and Brevo size their graphs and name their nodes.
#pragma once

#include <canon/core/hide_macros.inc>

#include <canon/tasks/task.hpp>
#include <set>

namespace canon::tasks {

/// The tokens of one name.
using Word = std::vector<Token>;

/// Words of `shortest` to `longest` letters. Tokens 1 to V are the letters inside a word and V + 1 to 2V those that
/// end one, so no word starts another. If every word is one letter, there are only the tokens 1 to V.
struct Words {
  Index letters = 0;   ///< V: the size of the alphabet.
  Index shortest = 1;  ///< The fewest letters in a word.
  Index longest = 1;   ///< The most letters in a word.

  /// The largest token that a word can hold.
  Index last_token() const { return inner() + letters; }

  /// The number of distinct words, which can be too large for an integer.
  double how_many() const {
    double count = 0;
    for (Index length = shortest; length <= longest; ++length) count += std::pow(letters, length);
    return count;
  }

  /// Distinct words, in random order. There must be that many.
  std::vector<Word> draw(Random& random, Index count) const {
    std::vector<Word> words;
    std::set<Word> seen;
    while (std::ssize(words) < count) {
      Word word(detail::between(random, shortest, longest));
      for (Token& letter : word) letter = static_cast<Token>(1 + random.below(letters));
      word.back() += static_cast<Token>(inner());
      if (seen.insert(word).second) words.push_back(word);
    }
    random.shuffle(std::span(words));  // The first to be drawn tend to be the shorter.
    return words;
  }

  /// Takes a word off the front of `tokens`. If they start with none, it is empty and they stay as they were.
  Word take(std::span<const Token>& tokens) const {
    std::size_t last = 0;
    while (last < tokens.size() && tokens[last] >= 1 && tokens[last] <= inner()) ++last;
    if (last == tokens.size() || tokens[last] <= inner() || tokens[last] > last_token()) return {};
    const std::span<const Token> word = tokens.first(last + 1);
    tokens = tokens.subspan(last + 1);
    return {word.begin(), word.end()};
  }

 private:
  Index inner() const { return longest > 1 ? letters : 0; }
};

}  // namespace canon::tasks

namespace canon::detail {

/// `most` outside training. In training, n from 3 to `most` with probability in proportion to 1 / (n + √most).
inline Index graph_size(Random& random, tasks::Split split, Index most) {
  if (split != tasks::Split::Train) return most;
  const double root = std::sqrt(static_cast<double>(most));
  for (;;) {
    const Index size = detail::between(random, 3, most);
    if (random.uniform() * (static_cast<double>(size) + root) < 3 + root) return size;
  }
}

/// 0 to count - 1, in random order.
inline std::vector<Index> shuffled(Random& random, Index count) {
  std::vector<Index> order(count);
  for (Index i = 0; i < count; ++i) order[i] = i;
  random.shuffle(std::span(order));
  return order;
}

/// Takes `token` off the front of `tokens`, if it is there.
inline bool take_token(std::span<const Token>& tokens, Index token) {
  if (tokens.empty() || tokens.front() != token) return false;
  tokens = tokens.subspan(1);
  return true;
}

}  // namespace canon::detail

#include <canon/core/restore_macros.inc>
