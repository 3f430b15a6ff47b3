// The copy task: BOS π QUERY π, for a random permutation π. Only the second copy is scored.
#pragma once

#include <canon/core/hide_macros.inc>

#include <canon/tasks/task.hpp>
#include <numeric>

namespace canon::tasks {

/// The size of Copy.
struct CopyOptions {
  Index symbols = 500;  ///< N: the length of the permutation.
};

/// BOS π QUERY π, for a random permutation π. Only the second copy is scored. The symbols are tokens 0 to symbols - 1,
/// and BOS and QUERY follow them.
class Copy : public Task {
 public:
  /// Takes from 1 to 2^20 symbols.
  explicit Copy(const CopyOptions& options = {}) : symbols_(options.symbols) {
    detail::expect_range("copy", "N", symbols_, 1, 1 << 20);
  }

  /// The tokens in every instance.
  Index length() const { return 2 * symbols_ + 2; }
  Index vocab() const override { return symbols_ + 2; }

  Instance draw(Random& random, Split /*split*/) const override {
    std::vector<Token> order(symbols_);
    std::iota(order.begin(), order.end(), 0);
    random.shuffle(std::span(order));
    Instance instance;
    instance.add(symbols_, false);
    instance.add(order, false);
    instance.add(symbols_ + 1, false);
    instance.add(order, true);
    return instance;
  }

  void check_context(Index context) const override { expect_room("copy", length(), context); }

  /// The accuracy is by token. Chance picks among the symbols that have not been copied yet.
  void score(Predictor& model, const Stream& stream, Index count, Tally& tally) const override {
    teacher_force_targets(
        model, stream, count, tally, [&](std::span<const Token> tokens, std::span<const Prediction> predictions) {
          double all_right = 1;
          double all_lucky = 1;
          for (Index i = 0; i < symbols_; ++i) {
            const double right = predictions[symbols_ + 2 + i].likeliest == tokens[1 + i] ? 1 : 0;
            const double chance = 1 / static_cast<double>(symbols_ - i);
            tally.add_with_whole(Measure{"accuracy"}.at("quarter", 1 + 4 * i / symbols_), right, chance);
            all_right *= right;
            all_lucky *= chance;
          }
          tally.add({"exact_match"}, all_right, all_lucky);
        });
  }

 private:
  Index symbols_;
};

/// The share of a batch's targets that have the largest logit. `logits` is in host memory, a row for each token.
template <class T>
double accuracy(const Batch& batch, View<T> logits) {
  detail::Arguments("accuracy").shape("logits", logits, std::ssize(batch.targets), logits.cols);
  double right = 0;
  double scored = 0;
  for (Index t = 0; t < logits.rows; ++t) {
    if (batch.targets[t] == no_target) continue;
    const auto* row = logits.row(t);
    right += std::max_element(row, row + logits.cols) - row == batch.targets[t] ? 1 : 0;
    scored += 1;
  }
  require(scored > 0, "accuracy: the batch has no targets");
  return right / scored;
}

}  // namespace canon::tasks

#include <canon/core/restore_macros.inc>
