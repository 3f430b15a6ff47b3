// What a task's metric sees of a model, and what it reports.
#pragma once

#include <canon/core/hide_macros.inc>

#include <algorithm>
#include <canon/core/view.hpp>
#include <cmath>
#include <compare>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace canon::tasks {

/// What a model made of one token, from those before it.
struct Prediction {
  double loss = 0;       ///< The token's cross-entropy, in nats.
  Token likeliest = -1;  ///< What the model would have put there.
};

/// A sequence, and which of its tokens a model is to predict.
struct Targets {
  std::span<const Token> tokens{};       ///< The whole sequence.
  std::span<const std::uint8_t> mask{};  ///< An entry for each token, which is not 0 for a target.
};

}  // namespace canon::tasks

namespace canon::detail {

inline std::span<const float> row_of(View<const float> logits, Index row) {
  return {logits.row(row), static_cast<std::size_t>(logits.cols)};
}

inline Token likeliest(std::span<const float> logits) {
  return static_cast<Token>(std::max_element(logits.begin(), logits.end()) - logits.begin());
}

/// A logit less this is a log-probability.
inline double log_normalizer(std::span<const float> logits) {
  const float most = logits[likeliest(logits)];
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - most);
  return most + std::log(sum);
}

/// In nats.
inline double surprise(std::span<const float> logits, Token token) { return log_normalizer(logits) - logits[token]; }

/// Fills in the targets that `logits` predict. Its first row follows token `first`.
inline void add_predictions(View<const float> logits, Index first, std::span<const Token> tokens,
                            std::span<const std::uint8_t> mask, std::span<tasks::Prediction> predictions) {
  for (Index t = first + 1; t < std::min(first + 1 + logits.rows, std::ssize(tokens)); ++t) {
    if (mask[t] == 0) continue;
    const std::span<const float> row = row_of(logits, t - 1 - first);
    predictions[t] = {.loss = surprise(row, tokens[t]), .likeliest = likeliest(row)};
  }
}

}  // namespace canon::detail

namespace canon::tasks {

/// A model, as a metric sees it. Its results are in host memory, and last until the next call. The members that take
/// many sequences go through them one at a time, so override them if the model can read several together.
class Predictor {
 public:
  /// Sees a row of logits for each token of the sequence numbered `index`.
  using SeeLogits = std::function<void(Index index, View<const float> logits)>;
  /// Given the logits of what follows the sequence numbered `index`, returns its next token, or nothing to end it.
  using ChooseNext = std::function<std::optional<Token>(Index index, std::span<const float> logits)>;

  virtual ~Predictor() = default;

  /// Starts a sequence, and returns a row of logits for each of its tokens.
  virtual View<const float> read(std::span<const Token> tokens) = 0;
  /// Starts a sequence, and returns the logits of what follows it.
  virtual std::span<const float> prompt(std::span<const Token> tokens) = 0;
  /// Adds a token to the sequence, and returns the logits of what follows it.
  virtual std::span<const float> append(Token token) = 0;
  /// The number of parameters, less the embeddings of `unused_tokens` tokens.
  virtual Index parameters(Index unused_tokens) const = 0;

  /// Reads a sequence. Entry t of the result is about token t, and is set where `mask` is not 0, the first token apart.
  /// Override it if the logits of a whole sequence take too much memory.
  virtual std::vector<Prediction> predict_targets(std::span<const Token> tokens, std::span<const std::uint8_t> mask) {
    std::vector<Prediction> predictions(tokens.size());
    detail::add_predictions(read(tokens), 0, tokens, mask, predictions);
    return predictions;
  }

  /// What predict_targets() gives for each sequence.
  virtual std::vector<std::vector<Prediction>> predict_each(std::span<const Targets> sequences) {
    std::vector<std::vector<Prediction>> predictions;
    predictions.reserve(sequences.size());
    for (const Targets& sequence : sequences) predictions.push_back(predict_targets(sequence.tokens, sequence.mask));
    return predictions;
  }
  /// Shows `see` what read() gives for each sequence, in order. `see` may not call a member that takes many sequences.
  virtual void read_each(std::span<const std::vector<Token>> sequences, const SeeLogits& see) {
    for (Index i = 0; i < std::ssize(sequences); ++i) see(i, read(sequences[i]));
  }
  /// Continues each prompt until `choose` ends it. The sequences may take turns, so `choose` may not call this model.
  virtual void continue_each(std::span<const std::vector<Token>> prompts, const ChooseNext& choose) {
    for (Index i = 0; i < std::ssize(prompts); ++i) {
      for (std::optional<Token> next = choose(i, prompt(prompts[i])); next;) next = choose(i, append(*next));
    }
  }
};

/// What a score counts: a Share from 0 to 1, Nats or Bits. More is better, except for nats.
enum class Unit : std::uint8_t { Share, Nats, Bits };

/// A metric, over all cases or over those at one level of difficulty.
struct Measure {
  std::string metric;       ///< Such as "accuracy" or "loss".
  Unit unit = Unit::Share;  ///< It also says whether more is better.
  std::string axis{};       ///< What `level` counts. Empty for all cases.
  Index level = 0;          ///< The difficulty along `axis`.

  /// Such as "accuracy" or "accuracy/hops=2".
  std::string name() const { return axis.empty() ? metric : detail::join(metric, "/", axis, "=", level); }
  /// This metric at level `value` of the axis `difficulty`.
  Measure at(const char* difficulty, Index value) const { return {metric, unit, difficulty, value}; }
  auto operator<=>(const Measure&) const = default;
};

/// A model's result on one measure.
struct Score {
  Measure measure;    ///< What was measured, and on which cases.
  double value = 0;   ///< The mean over the cases.
  double chance = 0;  ///< What guessing scores on the same cases. Each task says how it guesses.
  Index count = 0;    ///< The number of cases.
};

/// Means over cases.
class Tally {
 public:
  /// Adds `count` cases that have these means.
  void add(const Measure& measure, double value, double chance, Index count = 1) {
    Score& sum = sums_[measure];
    sum.value += value * static_cast<double>(count);
    sum.chance += chance * static_cast<double>(count);
    sum.count += count;
  }
  /// Adds a case both to one level of difficulty and to the whole.
  void add_with_whole(const Measure& level, double value, double chance) {
    add(level, value, chance);
    add({level.metric, level.unit}, value, chance);
  }

  /// By metric, and then by level.
  std::vector<Score> scores() const {
    std::vector<Score> means;
    means.reserve(sums_.size());
    for (const auto& [measure, sum] : sums_) {
      const auto count = static_cast<double>(sum.count);
      means.push_back({measure, sum.value / count, sum.chance / count, sum.count});
    }
    return means;
  }

 private:
  std::map<Measure, Score> sums_;
};

}  // namespace canon::tasks

#include <canon/core/restore_macros.inc>
