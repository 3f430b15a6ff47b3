// Tokens by their spellings, and spellings by their ids.
#pragma once

#include <optional>
#include <unordered_map>

#include "steps.hpp"

namespace canon::detail::tokenizer {

struct TextHash {
  using is_transparent = void;
  std::size_t operator()(std::string_view text) const { return std::hash<std::string_view>{}(text); }
};

/// A map from strings that can be searched with a view.
template <class Value>
using TextMap = std::unordered_map<std::string, Value, TextHash, std::equal_to<>>;

class Vocabulary {
 public:
  void reserve(std::size_t count) {
    ids_.reserve(count);
    spellings_.reserve(count);
  }

  /// Does nothing and returns false if another token has the id.
  bool add(const std::string& spelling, Token id) {
    if (const std::string* other = spelling_of(id)) return *other == spelling;
    ids_.emplace(spelling, id);
    spellings_.emplace(id, spelling);
    end_ = std::max(end_, Index{id} + 1);
    return true;
  }

  std::optional<Token> find(std::string_view spelling) const {
    const auto found = ids_.find(spelling);
    return found != ids_.end() ? std::optional(found->second) : std::nullopt;
  }
  /// Null if no token has the id.
  const std::string* spelling_of(Token id) const {
    const auto found = spellings_.find(id);
    return found != spellings_.end() ? &found->second : nullptr;
  }

  Index count() const { return std::ssize(ids_); }
  /// One more than the largest id.
  Index end() const { return end_; }

 private:
  TextMap<Token> ids_;
  std::unordered_map<Token, std::string> spellings_;
  Index end_ = 0;
};

}  // namespace canon::detail::tokenizer
