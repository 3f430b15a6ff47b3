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

/// A hash table that grows once, and then forgets everything when it is full. It takes 2 MB, and at most about 20 MB.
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
    // Copying more tokens than a word has, and counting only its own, needs no loop.
    std::size_t count = 0;
    const auto flush = [&] { ids.insert(ids.end(), found_.begin(), found_.begin() + std::exchange(count, 0)); };
    bool has_encoded = false;
    for (std::size_t i = 0; i < words.size(); ++i) {
      Slot* slot = slot_for(words[i], keys_[i]);
      if (!is_new(slot) && slot->count <= tokens_in_copy) {
        const void* from = slot->overflows ? static_cast<const void*>(tokens_of(*slot).data()) : slot;
        std::memcpy(&found_[count], from, sizeof(Slot));
        count += slot->count;
        continue;
      }
      flush();
      if (is_new(slot) && !std::exchange(has_encoded, true)) encode(new_words(words, i));
      const std::span<const Token> tokens = is_new(slot) ? words_[i].tokens : tokens_of(*slot);
      ids.insert(ids.end(), tokens.begin(), tokens.end());
      if (is_new(slot)) remember(words_[i], keys_[i], slot);
    }
    flush();
    make_room();
  }

 private:
  static constexpr int most_slot_bits = 18;
  static constexpr std::size_t most_slots = std::size_t{1} << most_slot_bits;
  static constexpr std::size_t most_overflow = 1'500'000;
  static constexpr std::size_t most_probes = 16;  ///< So no choice of words can make a search slow.
  static constexpr std::size_t longest_word = 256;
  static constexpr std::size_t longest_short_word = 15;
  static constexpr std::size_t tokens_in_slot = 3;
  static constexpr std::size_t tokens_in_copy = 8;

  /// A short word's bytes, then zeros, and its length in the last byte. For a longer word, a hash and minus its length.
  using Key = std::array<std::uint64_t, 2>;

  /// A short word of few tokens needs nothing but its slot. The tokens of any other are in `overflow_`, from the place
  /// that `tokens[0]` gives, and a long word's bytes follow them there.
  struct alignas(32) Slot {
    std::array<Token, tokens_in_slot> tokens{};  ///< First, so that a copy of the slot starts with them.
    std::uint16_t count = 0;
    bool overflows = false;
    Key key{};

    bool is_free() const { return count == 0; }
  };
  static_assert(sizeof(Slot) == tokens_in_copy * sizeof(Token));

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
    if (word.size() > longest_short_word) return {std::hash<std::string_view>{}(word), -word.size()};
    Key bytes{};
    if (text_end - word.data() >= std::ptrdiff_t{sizeof(Key)}) {
      std::memcpy(bytes.data(), word.data(), sizeof(Key));
    } else {
      std::memcpy(bytes.data(), word.data(), word.size());
    }
    const KeyBits& bits = key_bits[word.size()];
    return {(bytes[0] & bits.word[0]) | bits.length[0], (bytes[1] & bits.word[1]) | bits.length[1]};
  }

  std::size_t home_of(const Key& key) const {
    return ((std::rotl(key[0] * hash_factor, 32) ^ key[1]) * hash_factor >> (64 - most_slot_bits)) & last_slot_;
  }

  /// Of a slot that overflows.
  std::span<const Token> tokens_of(const Slot& slot) const { return {&overflow_[slot.tokens[0]], slot.count}; }

  /// Of a slot with the word's key.
  bool holds(const Slot& slot, std::string_view word) const {
    return word.size() <= longest_short_word ||
           std::memcmp(tokens_of(slot).data() + slot.count, word.data(), word.size()) == 0;
  }

  /// The first slot from the key's home on that is free or that `is_wanted`, or else null.
  Slot* probe(const Key& key, const auto& is_wanted) {
    const std::size_t home = home_of(key);
    for (std::size_t step = 0; step < most_probes; ++step) {
      Slot& slot = slots_[(home + step) & last_slot_];
      if (is_wanted(slot) || slot.is_free()) return &slot;
    }
    return nullptr;
  }

  Slot* slot_for(std::string_view word, const Key& key) {
    return probe(key,
                 [&](const Slot& slot) { return slot.key[0] == key[0] && slot.key[1] == key[1] && holds(slot, word); });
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
    const std::size_t count = word.tokens.size();
    const std::string_view long_text = word.text.size() > longest_short_word ? word.text : "";
    *slot = {.count = static_cast<std::uint16_t>(count),
             .overflows = count > tokens_in_slot || !long_text.empty(),
             .key = key};
    ++stored_words_;
    if (!slot->overflows) {
      std::ranges::copy(word.tokens, slot->tokens.begin());
      return;
    }
    const std::size_t place = overflow_.size();
    slot->tokens[0] = static_cast<Token>(place);
    overflow_.resize(place + std::max(tokens_in_copy, count + (long_text.size() + sizeof(Token) - 1) / sizeof(Token)));
    std::memcpy(std::ranges::copy(word.tokens, &overflow_[place]).out, long_text.data(), long_text.size());
  }

  void make_room() {
    if (slots_.size() < most_slots && stored_words_ >= slots_.size() * 5 / 8) {
      const std::vector<Slot> old = std::exchange(slots_, std::vector<Slot>(most_slots));
      last_slot_ = most_slots - 1;
      for (const Slot& slot : old) {
        if (slot.is_free()) continue;
        if (Slot* place = probe(slot.key, [](const Slot& /*taken*/) { return false; })) *place = slot;
      }
    }
    if (stored_words_ >= most_slots * 3 / 4 || overflow_.size() >= most_overflow) {
      std::ranges::fill(slots_, Slot{});
      overflow_.clear();
      stored_words_ = 0;
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(most_slots / 4);
  std::size_t last_slot_ = slots_.size() - 1;
  std::vector<Token> overflow_;
  std::size_t stored_words_ = 0;
  // For the words of one call.
  std::array<Key, most_pieces> keys_{};
  std::array<Token, most_pieces * tokens_in_copy> found_{};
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
