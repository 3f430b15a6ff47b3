// Mano, for manipulating knowledge: evaluate a modular expression in one step, from tables held in the weights.
#pragma once

#include <canon/core/hide_macros.inc>

#include <canon/tasks/task.hpp>
#include <optional>

namespace canon::tasks {

/// The expressions of Mano.
struct ManoOptions {
  Index operators = 10;     ///< L: how many an expression has outside training, and the most in it.
  std::string ops = "+-*";  ///< Any of + - * and /.
  bool augment = true;      ///< A coin replaces each token that is not a value with its synonym.
  Index modulus = 23;       ///< Values run from 0 to this less 1. For division it must be prime.
};

/// BOS, LEN_l, an expression of l operators in prefix notation, ANS_l and its value. A value is its own token.
class Mano : public Task {
 public:
  /// Takes up to 256 operators, and a modulus up to 4096.
  explicit Mano(ManoOptions options = {}) : options_(std::move(options)), modulus_(options_.modulus) {
    detail::expect_range("mano", "L", options_.operators, 1, 256);
    detail::expect_range("mano", "modulus", modulus_, 2, 1 << 12);
    const std::string& ops = options_.ops;
    const auto is_once = [&](char op) { return all_ops.find(op) != all_ops.npos && std::ranges::count(ops, op) == 1; };
    require(!ops.empty() && std::ranges::all_of(ops, is_once), "mano: ops is \"", ops,
            "\", but must be some of + - * and /, each once");
    for (Index factor = 2; factor < modulus_ && ops.find('/') != std::string::npos; ++factor)
      require(modulus_ % factor != 0, "mano: modulus is ", modulus_, ", but must be prime for division");
  }

  /// The token of an operator, which must be one of `ops`.
  Index op(char sign) const { return modulus_ + static_cast<Index>(options_.ops.find(sign)); }
  /// The token that starts an instance.
  Index bos() const { return modulus_ + std::ssize(options_.ops); }
  /// The token LEN_l, for l from 1 to L.
  Index len(Index operators) const { return bos() + operators; }
  /// The token ANS_l, for l from 1 to L.
  Index ans(Index operators) const { return len(options_.operators) + operators; }
  /// A token plus this is its synonym.
  Index synonym() const { return ans(options_.operators) + 1 - modulus_; }
  Index vocab() const override { return modulus_ + (options_.augment ? 2 : 1) * synonym(); }

  Instance draw(Random& random, Split split) const override {
    const Index operators = split == Split::Train ? detail::between(random, 1, options_.operators) : options_.operators;
    for (int tries = 0; tries < 100'000; ++tries) {
      Instance instance;
      add_special(instance, random, bos());
      add_special(instance, random, len(operators));
      add_expression(instance, random, operators);
      const std::optional<Index> value = solve(instance.tokens);
      if (!value) continue;
      add_special(instance, random, ans(operators));
      instance.add(*value, true);
      return instance;
    }
    detail::fail("mano: with L = ", options_.operators, ", nearly every expression divides by zero");
  }

  /// The value of an instance's expression, or nothing if it divides by zero.
  std::optional<Index> solve(std::span<const Token> instance) const {
    Index at = 2;
    return evaluate(instance, at);
  }

  void check_context(Index context) const override {
    Random random;
    expect_room("mano", draw(random, Split::Test).size(), context);
  }

  /// The accuracy is at L operators. Its levels come from windows of every length. Chance always answers 0.
  void score(Predictor& model, const Stream& stream, Index count, Tally& tally) const override {
    const auto into = [&](bool by_level) {
      return [&tally, by_level](std::span<const Token> tokens, std::span<const Prediction> predictions) {
        const Index size = std::ssize(tokens);
        tally.add(by_level ? Measure{"accuracy"}.at("operators", (size - 5) / 2) : Measure{"accuracy"},
                  predictions.back().likeliest == tokens.back() ? 1 : 0, tokens.back() == 0 ? 1 : 0);
      };
    };
    teacher_force_targets(model, stream, count, tally, into(false));
    Tally other_loss;
    teacher_force_targets(model, {stream.random(0, "levels").bits(), Split::Train, stream.context}, count, other_loss,
                          into(true));
  }

 private:
  static constexpr std::string_view all_ops = "+-*/";

  void add_special(Instance& instance, Random& random, Index token) const {
    instance.add(token + (options_.augment ? random.below(2) * synonym() : 0), true);
  }

  void add_expression(Instance& instance, Random& random, Index operators) const {
    if (operators == 0) return instance.add(random.below(modulus_), true);
    add_special(instance, random, modulus_ + random.below(std::ssize(options_.ops)));
    const Index left = random.below(operators);
    add_expression(instance, random, left);
    add_expression(instance, random, operators - 1 - left);
  }

  std::optional<Index> evaluate(std::span<const Token> tokens, Index& at) const {
    require(at < std::ssize(tokens) && tokens[at] >= 0 && tokens[at] < vocab(), "mano: the instance is malformed");
    const Token token = tokens[at++];
    if (token < modulus_) return token;
    const Index which = (token - modulus_) % synonym();
    require(which < std::ssize(options_.ops), "mano: the instance is malformed");
    const std::optional<Index> left = evaluate(tokens, at);
    const std::optional<Index> right = evaluate(tokens, at);
    if (!left || !right) return {};
    switch (options_.ops[which]) {
      case '+': return (*left + *right) % modulus_;
      case '-': return (*left + modulus_ - *right) % modulus_;
      case '*': return *left * *right % modulus_;
      default: return quotient(*left, *right);
    }
  }

  std::optional<Index> quotient(Index dividend, Index divisor) const {
    for (Index value = 0; value < modulus_ && divisor != 0; ++value) {
      if (value * divisor % modulus_ == dividend) return value;
    }
    return {};
  }

  ManoOptions options_;
  Index modulus_;
};

}  // namespace canon::tasks

#include <canon/core/restore_macros.inc>
