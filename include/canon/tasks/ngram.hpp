// The n-gram tasks, for local memory: each symbol follows from the two before it.
#pragma once

#include <canon/core/hide_macros.inc>

#include <canon/tasks/screening.hpp>

namespace canon::tasks {

/// The symbol after a and b is (first · a + second · b + offset) modulo the number of symbols.
struct NgramRule {
  Index first = 1, second = 1, offset = 0;  ///< The numbers of the formula, each from 0 to 2^30.
};

/// The defaults are the published stable task. Equal weights give the memory suite.
struct NgramOptions {
  double stable = 1;      ///< The weight of instances that follow rule A.
  double polysemous = 0;  ///< Of those in which a fair coin picks a rule, and a MODE token says which.
  double scrambled = 0;   ///< Of those whose symbols are independent.
  Index symbols = 512;    ///< S: how many there are. Without `compact`, at most 2000.
  Index length = 128;     ///< The symbols to predict.
  NgramRule rule_a{487, 479, 86}, rule_b{489, 9, 94};  ///< Only polysemous instances use B.
  Index instances = 20'000;                            ///< In the training set. Zero gives a fresh one every time.
  bool compact = false;  ///< The symbols start at 0, and BOS, ANS, EOS and the two modes follow them.
};

/// BOS, a MODE if the instance is polysemous, two symbols, ANS, the targets and EOS. The slices are "stable", "mode_a",
/// "mode_b" and "scrambled".
class Ngram : public detail::ScreeningTask {
 public:
  /// Refuses weights that are negative or all zero.
  explicit Ngram(const NgramOptions& options = {})
      : ScreeningTask("ngram", options.instances), options_(options),
        weights_{options.stable, options.polysemous, options.scrambled} {
    expect_weights("ngram", weights_);
    const Index symbols = options.symbols;
    detail::expect_range("ngram", options.compact ? "S" : "S, without compact,", symbols, 2,
                         options.compact ? 1 << 20 : 2000);
    detail::expect_range("ngram", "length", options.length, 1, 1 << 20);
    for (const NgramRule& rule : {options.rule_a, options.rule_b}) {
      for (const Index number : {rule.first, rule.second, rule.offset})
        detail::expect_range("ngram", "a number of a rule", number, 0, 1 << 30);
    }
    if (options.compact) ids_ = {.bos = symbols, .eos = symbols + 2, .ans = symbols + 1, .vocab = symbols + 5};
  }

  /// The token of symbol 0. The others follow it.
  Index first_symbol() const { return options_.compact ? 0 : 6000; }
  /// The token that starts an instance.
  Index bos() const { return ids_.bos; }
  /// The token which says that a polysemous instance follows rule A.
  Index mode_a() const { return options_.compact ? options_.symbols + 3 : 5990; }
  /// The same for rule B.
  Index mode_b() const { return mode_a() + 1; }
  Index vocab() const override { return ids_.vocab; }

  Instance draw(Random& random, Split /*split*/) const override {
    const Index kind = detail::weighted_choice(random, weights_);
    const bool is_polysemous = kind == 1;
    const bool is_scrambled = kind == 2;
    const bool is_b = is_polysemous && random.below(2) == 1;
    const NgramRule& rule = is_b ? options_.rule_b : options_.rule_a;
    Instance instance{.slice = is_scrambled ? "scrambled" : !is_polysemous ? "stable" : is_b ? "mode_b" : "mode_a"};
    instance.add(bos(), false);
    if (is_polysemous) instance.add(is_b ? mode_b() : mode_a(), false);
    Index earlier = random.below(options_.symbols);
    Index later = random.below(options_.symbols);
    for (const Index token : {first_symbol() + earlier, first_symbol() + later, ids_.ans}) instance.add(token, false);
    for (Index i = 0; i < options_.length; ++i) {
      const Index next = is_scrambled ? random.below(options_.symbols)
                                      : (rule.first * earlier + rule.second * later + rule.offset) % options_.symbols;
      instance.add(first_symbol() + next, true);
      earlier = std::exchange(later, next);
    }
    instance.add(ids_.eos, false);
    return instance;
  }

  void check_context(Index context) const override {
    expect_room("ngram", options_.length + (options_.polysemous > 0 ? 5 : 4), context);
  }

 private:
  NgramOptions options_;
  std::array<double, 3> weights_;
  detail::ScreeningIds ids_;
};

}  // namespace canon::tasks

#include <canon/core/restore_macros.inc>
