// Merging the tokens of a short word, one pair at a time.
#pragma once

#include "merge_table.hpp"

namespace canon::detail::tokenizer {

/// Most of the time would go on waiting for the table's memory. So each call only asks for what the next one needs, and
/// the caller lets several words take turns.
class ShortWord {
 public:
  /// Each step looks through all pairs, so longer words need a heap.
  static constexpr std::size_t most_tokens = 46;

  /// `tokens` has from two to `most_tokens`, and will get the result. Returns whether `step` must follow.
  bool start(std::vector<Token>& tokens, const MergeTable& merges) {
    result_ = &tokens;
    size_ = static_cast<Position>(tokens.size());
    pairs_.fill(no_pair);
    places_[0] = places_[size_ + 1] = {.token = no_token, .previous = 0, .next = 1};
    Pair first = no_pair;
    for (Position at = 1; at <= size_; ++at) {
      places_[at] = {
          .token = tokens[at - 1], .previous = static_cast<Position>(at - 1), .next = static_cast<Position>(at + 1)};
      if (at < size_) first = std::min(first, set_pair(at, merges.rank_of_letters(tokens[at - 1], tokens[at])));
    }
    return join(first, merges);
  }

  /// Joins one more pair. If none is listed, it writes the result and returns false.
  bool step(const MergeTable& merges) {
    const Place& joined = places_[last_joined_];
    const Pair known = first_known_pair();
    const Pair before = set_pair(joined.previous, merges.rank_of(places_[joined.previous].token, joined.token));
    const Pair after = set_pair(last_joined_, merges.rank_of(joined.token, places_[joined.next].token));
    return join(std::min(known, std::min(before, after)), merges);
  }

 private:
  using Position = std::uint16_t;
  /// Its rank times `pair_scale`, plus the position of its left token. So the least is the one to join.
  using Pair = std::int32_t;
  static constexpr Pair pair_scale = 64;
  static constexpr Pair no_pair = no_rank * pair_scale;

  struct Place {
    Token token;
    Position previous, next;
  };

  Pair set_pair(Position at, Rank rank) { return pairs_[at] = rank * pair_scale + at; }

  /// Most words fit one block, which takes a few vector instructions and no branch.
  Pair first_known_pair() const {
    constexpr std::size_t block = 16;
    Pair first = no_pair;
    for (std::size_t start = 0; start < size_; start += block)
      for (std::size_t at = 0; at < block; ++at) first = std::min(first, pairs_[start + at]);
    return first;
  }

  /// The two new pairs are left for the next step to look up.
  bool join(Pair pair, const MergeTable& merges) {
    if (pair >= no_pair) {
      result_->clear();
      for (Position at = 1; at <= size_; at = places_[at].next) result_->push_back(places_[at].token);
      return false;
    }
    last_joined_ = static_cast<Position>(pair % pair_scale);
    Place& left = places_[last_joined_];
    pairs_[left.previous] = pairs_[last_joined_] = pairs_[left.next] = no_pair;
    left.token = merges.result_of(pair / pair_scale);
    left.next = places_[left.next].next;
    places_[left.next].previous = last_joined_;
    merges.prefetch(places_[left.previous].token, left.token);
    merges.prefetch(left.token, places_[left.next].token);
    return true;
  }

  /// The tokens stay at 1 to `size_`, as a linked list between two places that have no token.
  std::array<Place, most_tokens + 2> places_{};
  std::array<Pair, most_tokens + 2> pairs_{};
  Position size_ = 0;
  Position last_joined_ = 0;
  std::vector<Token>* result_ = nullptr;
};

}  // namespace canon::detail::tokenizer
