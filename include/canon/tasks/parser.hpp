// A grammar's exact distribution of the next token after each prefix of a string.
#pragma once

#include <canon/core/hide_macros.inc>

#include <canon/tasks/grammar.hpp>
#include <limits>
#include <unordered_map>

namespace canon::tasks {

/// A grammar's exact distribution of the next token, after each prefix of a string.
struct Parse {
  bool valid = false;  ///< Whether the whole string is a sentence.
  /// Row i follows the first i tokens. Column 0 is the end of the sentence and column t the terminal t. The last row
  /// is the one after the whole string, or else the one that gives its next token no chance.
  std::vector<std::vector<double>> next{};
};

}  // namespace canon::tasks

namespace canon::detail {

/// Works from the root down, so it looks for a symbol only where the prefix before it is possible.
class Parser {
 public:
  Parser(const tasks::Grammar& grammar, std::span<const Token> tokens)
      : grammar_(&grammar), tokens_(tokens.first(std::min(std::ssize(tokens), grammar.longest() + 1))),
        inside_(grammar.depth() + 1), sums_(tokens_.size() + 1) {}

  tasks::Parse run() {
    std::vector<Places> starts{{{0, 1}}};
    for (Index level = 0; level < grammar_->depth(); ++level) starts = starts_below(level, starts);
    std::map<Index, std::vector<Real>> rows;
    const auto enter = [&](const Places& places, std::size_t column) {
      for (const auto& [at, mass] : places) rows.try_emplace(at, starts.size() + 1).first->second[column] = mass;
    };
    enter(inside(0, 0, 0), 0);
    for (std::size_t terminal = 0; terminal < starts.size(); ++terminal) enter(starts[terminal], terminal + 1);

    tasks::Parse parse;
    for (const auto& [at, row] : rows) {
      Real prefix = 0;
      for (const Real mass : row) prefix += mass;
      require(prefix > std::numeric_limits<Real>::min() * 1e40L, "grammar: the probability of the first ", at,
              " tokens is too small to compute with");
      std::vector<double>& next = parse.next.emplace_back();
      for (const Real mass : row) next.push_back(static_cast<double>(mass / prefix));
      parse.valid = at == std::ssize(tokens_) && row[0] > 0;
    }
    return parse;
  }

 private:
  using Real = long double;  // For its exponent: a double underflows at about 900 tokens.
  /// Places between tokens, each with a probability that is not zero.
  using Places = std::vector<std::pair<Index, Real>>;

  /// Where a symbol that starts at `start` can end, with the probability that it yields exactly the tokens between.
  const Places& inside(Index level, Index symbol, Index start) {
    const auto [found, is_new] = inside_[level].try_emplace(start * tasks::Grammar::max_symbols + symbol);
    Places& ends = found->second;
    if (!is_new || start == std::ssize(tokens_)) return ends;
    if (level == grammar_->depth()) {
      if (tokens_[start] == symbol + 1) ends.emplace_back(start + 1, 1);
      return ends;
    }
    const tasks::Grammar::Symbol& rules = grammar_->levels()[level][symbol];
    for (const tasks::Grammar::Rule& rule : rules) {
      Places places{{start, 1 / static_cast<Real>(rules.size())}};
      for (const Index child : rule) places = advance(level, places, child);
      ends.insert(ends.end(), places.begin(), places.end());
    }
    merge(ends);
    return ends;
  }

  /// Moves each place over one child in a rule of `level`.
  Places advance(Index level, const Places& places, Index child) {
    Places moved;
    for (const auto& [at, mass] : places) {
      for (const auto& [end, yield] : inside(level + 1, child, at)) moved.emplace_back(end, mass * yield);
    }
    merge(moved);
    return moved;
  }

  /// Sums the entries that name the same place.
  void merge(Places& places) {
    for (const auto& [at, mass] : places) sums_[at] += mass;
    std::size_t kept = 0;
    for (const auto& entry : places) {
      const Index at = entry.first;
      if (sums_[at] > 0) places[kept++] = {at, std::exchange(sums_[at], 0)};
    }
    places.resize(kept);
  }

  /// From where the symbols of a level can start, with the probability of the prefix, the same for the next level.
  std::vector<Places> starts_below(Index level, const std::vector<Places>& starts) {
    std::vector<Places> below(grammar_->size(level + 1));
    for (std::size_t symbol = 0; symbol < starts.size(); ++symbol) {
      const tasks::Grammar::Symbol& rules = grammar_->levels()[level][symbol];
      for (const tasks::Grammar::Rule& rule : rules) {
        Places places = starts[symbol];
        for (auto& [at, mass] : places) mass /= static_cast<Real>(rules.size());
        for (const Index child : rule) {
          below[child].insert(below[child].end(), places.begin(), places.end());
          places = advance(level, places, child);
        }
      }
    }
    for (Places& places : below) merge(places);
    return below;
  }

  const tasks::Grammar* grammar_;
  std::span<const Token> tokens_;
  std::vector<std::unordered_map<Index, Places>> inside_;
  std::vector<Real> sums_;  // All zero between merges.
};

}  // namespace canon::detail

namespace canon::tasks {

/// A token that is no terminal is impossible wherever it stands.
inline Parse parse(const Grammar& grammar, std::span<const Token> tokens) {
  return detail::Parser(grammar, tokens).run();
}

}  // namespace canon::tasks

#include <canon/core/restore_macros.inc>
