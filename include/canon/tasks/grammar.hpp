// Context-free grammars in levels, whose languages are finite.
#pragma once

#include <canon/core/hide_macros.inc>

#include <canon/tasks/task.hpp>
#include <set>

namespace canon::tasks {

/// A family of grammars. The names in the comments are the keys of the authors' files.
struct GrammarFamily {
  std::vector<Index> sizes{1, 3, 3, 3, 3, 3, 3};  ///< Symbols at each level, from the root to the terminals.
  Index fewest_rules = 2, most_rules = 2;         ///< For each symbol: deg_min, deg_max
  Index shortest_rule = 2, longest_rule = 3;      ///< In symbols: len_min, len_max
  bool distinct_symbols = true;                   ///< disallow_duplicate_sym: within a rule.
  bool distinct_rules = true;                     ///< disallow_duplicate_seq: within a level.
};

/// Level 0 holds the root. A symbol expands by one of its rules, chosen uniformly, into symbols of the next level.
/// The symbols after the last level of rules are the terminals, and terminal j is the token j + 1.
class Grammar {
 public:
  using Rule = std::vector<Index>;    ///< Positions in the next level.
  using Symbol = std::vector<Rule>;   ///< The rules that it can expand by.
  using Level = std::vector<Symbol>;  ///< The symbols of one level, by position.

  static constexpr Index max_depth = 64;        ///< The most levels of rules.
  static constexpr Index max_symbols = 1024;    ///< The most in one level.
  static constexpr Index max_length = 1 << 20;  ///< The most tokens in a sentence.

  /// `terminals` is how many there are. An empty rule, or a child outside the next level, is refused.
  Grammar(std::vector<Level> levels, Index terminals) : levels_(std::move(levels)), terminals_(terminals) {
    detail::expect_range("grammar", "depth", depth(), 1, max_depth);
    detail::expect_range("grammar", "num_sym", terminals, 1, max_symbols);
    require(levels_[0].size() == 1, "grammar: level 0 has ", levels_[0].size(), " symbols, but must be the root alone");
    std::vector<Index> longest(terminals, 1);
    for (Index level = depth() - 1; level >= 0; --level) longest = check_level(level, longest);
    longest_ = longest[0];
  }

  /// The grammar of the nmoe harness's Lano. Its sentences have 100 to 448 tokens, and 244.5 on average.
  static Grammar standard() {
    return {{{{{2, 0}, {0, 2, 1}}},
             {{{1, 0, 2}, {2, 0}}, {{0, 2}, {2, 0}}, {{1, 0}, {2, 0}}},
             {{{0, 2}, {2, 1, 0}}, {{2, 1, 0}, {2, 0, 1}}, {{0, 2}, {0, 2, 1}}},
             {{{1, 2}, {2, 1}}, {{1, 0, 2}, {2, 0, 1}}, {{0, 2}, {1, 0, 2}}},
             {{{2, 0, 1}, {2, 1, 0}}, {{2, 1}, {0, 1, 2}}, {{0, 2}, {0, 2, 1}}},
             {{{0, 1, 2}, {1, 2, 0}}, {{1, 0}, {2, 1}}, {{0, 2, 1}, {2, 0, 1}}}},
            3};
  }

  /// A random member of the family.
  static Grammar draw(const GrammarFamily& family, Random& random) {
    detail::expect_range("grammar", "depth", std::ssize(family.sizes) - 1, 1, max_depth);
    detail::expect_range("grammar", "deg_min", family.fewest_rules, 1, 64);
    detail::expect_range("grammar", "deg_max", family.most_rules, family.fewest_rules, 64);
    detail::expect_range("grammar", "len_min", family.shortest_rule, 1, 64);
    detail::expect_range("grammar", "len_max", family.longest_rule, family.shortest_rule, 64);
    for (const Index size : family.sizes) detail::expect_range("grammar", "the size of a level", size, 1, max_symbols);
    std::vector<Level> levels;
    for (std::size_t level = 0; level + 1 < family.sizes.size(); ++level)
      levels.push_back(draw_level(family, family.sizes[level], family.sizes[level + 1], random));
    return {levels, family.sizes.back()};
  }

  /// From the root down, without the terminals.
  const std::vector<Level>& levels() const { return levels_; }
  /// The number of levels that have rules.
  Index depth() const { return std::ssize(levels_); }
  /// How many there are. Their tokens run from 1 to this.
  Index terminals() const { return terminals_; }
  /// The symbols at a level, which may be that of the terminals.
  Index size(Index level) const { return level == depth() ? terminals_ : std::ssize(levels_[level]); }
  /// The most tokens in a sentence.
  Index longest() const { return longest_; }

  /// A random sentence as tokens, with no BOS.
  std::vector<Token> sentence(Random& random) const {
    std::vector<Token> symbols{0};
    for (const Level& level : levels_) {
      std::vector<Token> next;
      for (const Token symbol : symbols) {
        for (const Index child : level[symbol][random.below(std::ssize(level[symbol]))])
          next.push_back(static_cast<Token>(child));
      }
      symbols = std::move(next);
    }
    for (Token& symbol : symbols) ++symbol;
    return symbols;
  }

 private:
  /// Takes the longest yield of each symbol of the next level, and returns those of this one.
  std::vector<Index> check_level(Index level, const std::vector<Index>& below) const {
    detail::expect_range("grammar", "the size of a level", size(level), 1, max_symbols);
    std::vector<Index> longest;
    for (const Symbol& symbol : levels_[level]) {
      const std::string name = detail::join("grammar: symbol ", longest.size(), " of level ", level);
      require(!symbol.empty(), name, " has no rules");
      Index most = 0;
      for (const Rule& rule : symbol) {
        require(!rule.empty(), name, " has an empty rule");
        Index length = 0;
        for (const Index child : rule) {
          require(child >= 0 && child < std::ssize(below), name, " has the child ", child,
                  ", but children are positions in the next level, from 0 to ", below.size() - 1,
                  "; any other symbol could make the grammar cyclic");
          length += below[child];
        }
        most = std::max(most, length);
      }
      require(most <= max_length, name, " can yield more than ", max_length, " tokens");
      longest.push_back(most);
    }
    return longest;
  }

  static Level draw_level(const GrammarFamily& family, Index size, Index below, Random& random) {
    require(!family.distinct_symbols || family.longest_rule <= below, "grammar: len_max is ", family.longest_rule,
            ", but with disallow_duplicate_sym a level of ", below, " symbols allows no rule that long");
    double bodies = 0;
    double of_length = 1;
    for (Index length = 1; length <= family.longest_rule; ++length) {
      of_length *= static_cast<double>(family.distinct_symbols ? below - length + 1 : below);
      if (length >= family.shortest_rule) bodies += of_length;
    }
    require(!family.distinct_rules || static_cast<double>(size * family.most_rules) <= bodies, "grammar: deg_max is ",
            family.most_rules, " for each of ", size, " symbols, but with disallow_duplicate_seq there are only ",
            bodies, " rules");
    Level level(size);
    std::set<Rule> seen;
    for (Symbol& symbol : level) {
      const Index count = detail::between(random, family.fewest_rules, family.most_rules);
      while (std::ssize(symbol) < count) {
        const Index length = detail::between(random, family.shortest_rule, family.longest_rule);
        Rule rule;
        while (std::ssize(rule) < length) {
          const Index child = random.below(below);
          if (!family.distinct_symbols || std::ranges::count(rule, child) == 0) rule.push_back(child);
        }
        if (seen.insert(rule).second || !family.distinct_rules) symbol.push_back(rule);
      }
    }
    return level;
  }

  std::vector<Level> levels_;
  Index terminals_;
  Index longest_ = 0;
};

}  // namespace canon::tasks

#include <canon/core/restore_macros.inc>
