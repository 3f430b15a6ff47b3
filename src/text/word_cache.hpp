// The tokens of the words that have been met, since most words recur.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "merge_table.hpp"
#include "pieces.hpp"

namespace canon::detail::tokenizer {

/// A hash table of a fixed size, which forgets everything when it is full. It takes 2 MB, and at most about 8 MB.
class WordCache {
 public:
  /// Appends the tokens of the words. `encode` gets those that are new, as a span of pointers to Word.
  void append(Pieces words, std::vector<Token>& ids, const auto& encode) {
    // Memory is slow, so all slots are asked for before the first is read.
    const char* const text_end = words.back().data() + words.back().size();
    for (std::size_t i = 0; i < words.size(); ++i) {
      keys_[i] = key_of(words[i], text_end);
      __builtin_prefetch(&slots_[home_of(keys_[i])]);
    }
    // Copying all of a slot's tokens, and counting only those in use, needs no branch.
    std::size_t count = 0;
    const auto flush = [&] { ids.insert(ids.end(), found_.begin(), found_.begin() + std::exchange(count, 0)); };
    bool has_encoded = false;
    for (std::size_t i = 0; i < words.size(); ++i) {
      Slot* slot = slot_for(words[i], keys_[i]);
      if (slot != nullptr && slot->count > 0) {
        std::memcpy(&found_[count], slot->tokens.data(), sizeof(slot->tokens));
        count += static_cast<std::size_t>(slot->count);
        continue;
      }
      flush();
      if (is_new(slot) && !std::exchange(has_encoded, true)) encode(new_words(words, i));
      const std::vector<Token>& tokens = is_new(slot) ? words_[i].tokens : large_entry(*slot).tokens;
      ids.insert(ids.end(), tokens.begin(), tokens.end());
      if (is_new(slot)) remember(words_[i], keys_[i], slot);
    }
    flush();
    if (stored_words_ >= most_words || large_bytes_ >= most_large_bytes) forget();
  }

 private:
  static constexpr int slot_bits = 16;
  static constexpr std::size_t slot_count = std::size_t{1} << slot_bits;
  static constexpr std::size_t most_words = slot_count * 3 / 4;
  static constexpr std::size_t most_large_bytes = std::size_t{1} << 22;
  static constexpr std::size_t most_probes = 16;  ///< So no choice of words can make a search slow.
  static constexpr std::size_t longest_word = 256;
  static constexpr std::size_t longest_short_word = 15;
  static constexpr std::size_t tokens_in_slot = 3;

  /// A short word's bytes, then zeros, and its length in the last byte. For a longer word, a hash and then all ones.
  using Key = std::array<std::uint64_t, 2>;

  /// A short word of few tokens needs nothing but its slot.
  struct alignas(32) Slot {
    Key key{};
    std::array<Token, tokens_in_slot> tokens{};
    std::int32_t count = 0;  ///< Of those tokens. Below zero, it is the number of a LargeEntry, counted from -1.

    bool is_free() const { return count == 0; }
  };

  struct LargeEntry {
    std::string word;
    std::vector<Token> tokens;
  };

  /// For each length of a short word, which bits of 16 bytes are the word's, and those that state its length.
  struct KeyBits {
    Key word, length;
  };
  static constexpr auto key_bits = [] {
    std::array<KeyBits, longest_short_word + 1> bits{};
    for (std::size_t size = 0; size < bits.size(); ++size) {
      std::array<std::uint8_t, sizeof(Key)> word{};
      std::array<std::uint8_t, sizeof(Key)> length{};
      std::fill_n(word.begin(), size, 0xff);
      length.back() = static_cast<std::uint8_t>(size);
      bits[size] = {.word = std::bit_cast<Key>(word), .length = std::bit_cast<Key>(length)};
    }
    return bits;
  }();

  /// It may read beyond the word, up to `text_end`.
  static Key key_of(std::string_view word, const char* text_end) {
    if (word.size() > longest_short_word) return {std::hash<std::string_view>{}(word), ~std::uint64_t{0}};
    Key bytes{};
    if (text_end - word.data() >= std::ptrdiff_t{sizeof(Key)}) {
      std::memcpy(bytes.data(), word.data(), sizeof(Key));
    } else {
      std::memcpy(bytes.data(), word.data(), word.size());
    }
    const KeyBits& bits = key_bits[word.size()];
    return {(bytes[0] & bits.word[0]) | bits.length[0], (bytes[1] & bits.word[1]) | bits.length[1]};
  }

  static std::size_t home_of(const Key& key) {
    return (std::rotl(key[0] * hash_factor, 32) ^ key[1]) * hash_factor >> (64 - slot_bits);
  }

  const LargeEntry& large_entry(const Slot& slot) const { return large_entries_[-1 - slot.count]; }

  /// The word's slot, or else a free one, or else null.
  Slot* slot_for(std::string_view word, const Key& key) {
    const std::size_t home = home_of(key);
    for (std::size_t probe = 0; probe < most_probes; ++probe) {
      Slot& slot = slots_[(home + probe) % slot_count];
      const bool has_key = slot.key[0] == key[0] && slot.key[1] == key[1];
      if (has_key ? word.size() <= longest_short_word || large_entry(slot).word == word : slot.is_free()) return &slot;
    }
    return nullptr;
  }

  static bool is_new(const Slot* slot) { return slot == nullptr || slot->is_free(); }

  /// Those from `first` on.
  std::span<Word* const> new_words(Pieces words, std::size_t first) {
    new_words_.clear();
    for (std::size_t i = first; i < words.size(); ++i) {
      if (!is_new(slot_for(words[i], keys_[i]))) continue;
      words_[i].text = words[i];
      new_words_.push_back(&words_[i]);
    }
    return new_words_;
  }

  void remember(Word& word, const Key& key, Slot* slot) {
    if (word.text.size() > longest_word) word = {};  // Gives back its memory.
    if (slot == nullptr || word.tokens.empty()) return;
    if (word.text.size() <= longest_short_word && word.tokens.size() <= tokens_in_slot) {
      *slot = {.key = key, .count = static_cast<std::int32_t>(word.tokens.size())};
      std::ranges::copy(word.tokens, slot->tokens.begin());
    } else {
      large_entries_.push_back({.word = std::string(word.text), .tokens = word.tokens});
      large_bytes_ += sizeof(LargeEntry) + word.text.size() + word.tokens.size() * sizeof(Token);
      *slot = {.key = key, .count = -static_cast<std::int32_t>(large_entries_.size())};
    }
    ++stored_words_;
  }

  void forget() {
    std::ranges::fill(slots_, Slot{});
    large_entries_.clear();
    stored_words_ = large_bytes_ = 0;
  }

  std::vector<Slot> slots_ = std::vector<Slot>(slot_count);
  std::vector<LargeEntry> large_entries_;
  std::size_t stored_words_ = 0, large_bytes_ = 0;
  // For the words of one call.
  std::array<Key, most_pieces> keys_{};
  std::array<Token, most_pieces * tokens_in_slot> found_{};
  std::array<Word, most_pieces> words_{};
  std::vector<Word*> new_words_;
};

/// Lends each call a cache to itself, and keeps it for a later call. So there are as many as have been in use at once.
class WordCachePool {
 public:
  WordCachePool() { idle_.push_back(std::make_unique<WordCache>()); }

  std::unique_ptr<WordCache> take() {
    std::unique_lock lock(mutex_);
    if (idle_.empty()) {
      lock.unlock();
      return std::make_unique<WordCache>();
    }
    std::unique_ptr<WordCache> cache = std::move(idle_.back());
    idle_.pop_back();
    return cache;
  }

  void give_back(std::unique_ptr<WordCache> cache) {
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(cache));
  }

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<WordCache>> idle_;
};

}  // namespace canon::detail::tokenizer
