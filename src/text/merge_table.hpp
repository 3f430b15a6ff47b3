// Which pairs of tokens are joined, and in what order.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

#include "steps.hpp"

namespace canon::detail::tokenizer {

/// Multiplying by this, 2^64 over the golden ratio, makes a number's high bits depend on all of its bits.
inline constexpr std::uint64_t hash_factor = 0x9e3779b97f4a7c15U;

/// A pair's place in the file's list of merges.
using Rank = std::int32_t;
inline constexpr auto no_rank = static_cast<Rank>(id_limit);
inline constexpr auto no_token = static_cast<Token>(id_limit);

/// A hash table of buckets that fill a cache line each. A search seldom needs a second.
class MergeTable {
 public:
  /// It has room for `count` pairs.
  explicit MergeTable(std::size_t count = 0)
      : buckets_(std::bit_ceil(count / 4 + 2), free_bucket()), shift_(64 - std::countr_zero(buckets_.size())) {}

  /// Gives the pair the next rank, even if it has one already.
  void add(Token left, Token right, Token result) {
    if (is_low(left, right)) low_ranks_[left * low_ids + right] = static_cast<Rank>(results_.size());
    const Slot key = key_of(left, right);
    for (std::size_t at = home_of(key);; at = after(at)) {
      for (Slot& slot : buckets_[at].slots) {
        if (slot != free_slot && (slot ^ key) >= no_rank) continue;
        slot = key | results_.size();
        are_results_consecutive_ &= results_.empty() || result == results_.back() + 1;
        return results_.push_back(result);
      }
    }
  }

  /// Starts to load what rank_of will read. Unless it is inlined, g++ takes it to do nothing, and drops the call.
  [[gnu::always_inline]] void prefetch(Token left, Token right) const {
    __builtin_prefetch(&buckets_[home_of(key_of(left, right))]);
  }

  /// It is no_rank if the pair is not listed.
  Rank rank_of(Token left, Token right) const {
    const Slot key = key_of(left, right);
    for (std::size_t at = home_of(key);; at = after(at)) {
      // Of the pair's own slot, the exclusive or leaves just the rank. Of any other it leaves more than no_rank.
      Slot least = no_rank;
#pragma GCC unroll 8
      for (const Slot slot : buckets_[at].slots) least = std::min(least, slot ^ key);
      if (buckets_[at].slots.back() == free_slot || least != no_rank) return static_cast<Rank>(least);
    }
  }

  /// The same, and faster for the tokens of single bytes, which most files put first.
  Rank rank_of_letters(Token left, Token right) const {
    return is_low(left, right) ? low_ranks_[left * low_ids + right] : rank_of(left, right);
  }

  /// Most files number their tokens in the order of the merges, which saves a wait for memory.
  Token result_of(Rank rank) const { return are_results_consecutive_ ? results_.front() + rank : results_[rank]; }

 private:
  /// From the high bits to the low: a zero, the left token, the right token and the rank.
  using Slot = std::uint64_t;
  static constexpr int field_bits = 21;
  static_assert(id_limit < 1 << field_bits);
  static constexpr Slot free_slot = ~Slot{0};
  static constexpr Token low_ids = 288;  ///< Room for the 256 bytes and a few special tokens.

  struct alignas(64) Bucket {
    std::array<Slot, 8> slots;
  };

  static Bucket free_bucket() {
    Bucket bucket{};
    bucket.slots.fill(free_slot);
    return bucket;
  }
  static bool is_low(Token left, Token right) { return std::max(left, right) < low_ids; }
  static Slot key_of(Token left, Token right) {
    return (static_cast<Slot>(left) << field_bits | static_cast<Slot>(right)) << field_bits;
  }
  std::size_t home_of(Slot key) const { return (key >> field_bits) * hash_factor >> shift_; }
  std::size_t after(std::size_t at) const { return (at + 1) & (buckets_.size() - 1); }

  std::vector<Bucket> buckets_;
  int shift_;
  std::vector<Rank> low_ranks_ = std::vector<Rank>(std::size_t{low_ids} * low_ids, no_rank);
  std::vector<Token> results_;
  bool are_results_consecutive_ = true;
};

}  // namespace canon::detail::tokenizer
