// How a family's files name the tensors of a model.
#pragma once

#include <canon/io/safetensors.hpp>
#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace canon {

/// How some tensors of a model appear in a family's files. A tensor with no rule keeps its name, and two rules for one
/// tensor are an error.
///
/// A pattern matches a whole name. In it, a word in braces, such as `{layer}`, stands for one part between dots. One
/// `*` stands for one or more parts. Each takes the same text in `file` as it matched in `memory`.
struct TensorRule {
  /// What a rule does.
  enum class Kind : std::uint8_t {
    Renamed,    ///< The tensor `memory` is stored as `file`.
    Joined,     ///< `memory` is the first slice of a parameter, and all its slices are stored as the one tensor `file`.
    Unused,     ///< Files may hold `file`, of `shape`, for each `{layer}`. It is saved as zeros, and never read.
    Redundant,  ///< Files may hold any tensor that matches `file`. It is not read. Only save_tuned copies it.
  };

  std::string memory{};       ///< A pattern for names in the model's Layout.
  std::string file{};         ///< A pattern for names in a file.
  Kind kind = Kind::Renamed;  ///< Says which of the other fields count.
  TensorShape shape{};        ///< Of an unused tensor.
  Index stack = 0;            ///< If positive, a joined matrix is stored as [stack, rows / stack, inputs].
  /// If there are any, a renamed or joined tensor must be in one of these layers, as `{layer}` gives it.
  std::vector<Index> layers{};
};

namespace detail {

/// What each placeholder of a pattern stood for.
using Captures = std::vector<std::pair<std::string_view, std::string_view>>;

/// Removes the first part of a name, with its dot, and returns it.
inline std::string_view take_part(std::string_view& name) {
  const std::string_view part = name.substr(0, name.find('.'));
  name.remove_prefix(std::min(part.size() + 1, name.size()));
  return part;
}

inline std::optional<Captures> match_name(std::string_view pattern, std::string_view name) {
  const auto parts = [](std::string_view text) { return text.empty() ? 0 : std::ranges::count(text, '.') + 1; };
  Captures captures;
  while (!pattern.empty() && !name.empty()) {
    const std::string_view wanted = take_part(pattern);
    const std::string_view start = name;
    std::size_t length = take_part(name).size();
    while (wanted == "*" && parts(name) > parts(pattern)) length += 1 + take_part(name).size();
    if (wanted == "*" || wanted.starts_with('{')) {
      captures.emplace_back(wanted, start.substr(0, length));
    } else if (wanted != start.substr(0, length)) {
      return std::nullopt;
    }
  }
  return pattern.empty() && name.empty() ? std::optional(captures) : std::nullopt;
}

inline bool is_for_layer(const TensorRule& rule, const Captures& captures) {
  const auto layer = std::ranges::find(captures, "{layer}", &Captures::value_type::first);
  if (rule.layers.empty() || layer == captures.end()) return true;
  Index number = -1;
  std::from_chars(layer->second.data(), layer->second.data() + layer->second.size(), number);
  return std::ranges::find(rule.layers, number) != rule.layers.end();
}

inline std::string filled_name(const std::string& pattern, const Captures& captures) {
  std::string name;
  for (std::string_view rest = pattern; !rest.empty();) {
    std::string_view part = take_part(rest);
    if (part == "*" || part.starts_with('{')) {
      const auto found = std::ranges::find(captures, part, &Captures::value_type::first);
      require(found != captures.end(), "the rule for ", pattern, " has ", part, ", which stands for nothing");
      part = found->second;
    }
    name.append(name.empty() ? "" : ".").append(part);
  }
  return name;
}

/// As the parameter table has them.
inline constexpr const char* embedding_name = "model.embed_tokens.weight";
inline constexpr const char* head_name = "lm_head.weight";

/// The names of one model's tensors in its files. The default keeps those of the parameter table.
struct TensorNames {
  std::vector<TensorRule> rules{};
  Index layers = 0;
  std::string missing_prefix{};    ///< The start of its names that a base model is saved without.
  bool embedding_is_head = false;  ///< A tied embedding is stored under the head's name.

  /// A tensor's name in files, and the rule that gave it, if any did.
  std::pair<std::string, const TensorRule*> find(const std::string& memory) const {
    if (embedding_is_head && memory == embedding_name) return {head_name, nullptr};
    std::string name = memory;
    const TensorRule* found = nullptr;
    for (const TensorRule& rule : rules) {
      const std::optional<Captures> captures = match_name(rule.memory, memory);
      if (!captures || !is_for_layer(rule, *captures)) continue;
      if (found != nullptr) fail("tensor ", memory, " matches two rules: ", found->memory, " and ", rule.memory);
      found = &rule;
      name = filled_name(rule.file, *captures);
    }
    return {without_prefix(name), found};
  }
  std::string renamed(const std::string& memory) const { return find(memory).first; }

  /// The tensors that files hold but the model never uses.
  std::vector<std::pair<std::string, TensorShape>> unused() const {
    std::vector<std::pair<std::string, TensorShape>> all;
    for (const TensorRule& rule : rules) {
      const Index count = rule.file.find("{layer}") != std::string::npos ? layers : 1;
      for (Index layer = 0; layer < count && rule.kind == TensorRule::Kind::Unused; ++layer)
        all.emplace_back(without_prefix(filled_name(rule.file, {{"{layer}", join(layer)}})), rule.shape);
    }
    return all;
  }

  bool is_redundant(const std::string& file) const {
    return std::ranges::any_of(rules, [&](const TensorRule& rule) {
      return rule.kind == TensorRule::Kind::Redundant && match_name(without_prefix(rule.file), file);
    });
  }

 private:
  std::string without_prefix(const std::string& name) const {
    return name.starts_with(missing_prefix) ? name.substr(missing_prefix.size()) : name;
  }
};

}  // namespace detail

}  // namespace canon
