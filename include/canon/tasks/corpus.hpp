// Real data: one long list of tokens, whose end is held out.
#pragma once

#include <canon/core/hide_macros.inc>

#include <canon/tasks/task.hpp>

namespace canon::tasks {

/// One long list of tokens, such as read_corpus() gives.
struct CorpusOptions {
  Index size = 0;                       ///< The number of tokens.
  std::function<Token(Index)> token{};  ///< The token at a position. Any thread may call it.
  Index vocab = 256;                    ///< Every token must be below this.
  double held_out = 0.05;               ///< The share for validation. As much again, at the very end, is for the test.
};

/// A window starts anywhere in its split and never leaves it.
class Corpus : public Task {
 public:
  /// Refuses a list that is too short to hold out two tokens.
  explicit Corpus(CorpusOptions options) : options_(std::move(options)) {
    require(options_.held_out > 0 && options_.held_out <= 1.0 / 3, "corpus: held_out is ", options_.held_out,
            ", but must be above 0 and at most 1/3");
    held_ = static_cast<Index>(options_.held_out * static_cast<double>(options_.size));
    require(held_ >= 2, "corpus: ", options_.size, " tokens are too few to hold out ", options_.held_out, " of them");
  }

  Index vocab() const override { return options_.vocab; }
  std::string headline() const override { return "loss"; }

  /// A corpus has no instances, so this is a passage of at most 256 tokens.
  Instance draw(Random& random, Split split) const override { return passage(random, split, 256); }

  Window window(const Stream& stream, Index number) const override {
    Random random = stream.random(number);
    return {passage(random, stream.split, stream.context)};
  }

  void check_context(Index context) const override {
    require(context <= held_, "corpus: context is ", context, ", but held_out leaves only ", held_, " of the ",
            options_.size, " tokens for validation");
  }

  void score(Predictor& model, const Stream& stream, Index count, Tally& tally) const override {
    teacher_force(model, stream, count, tally, {});
  }

 private:
  Instance passage(Random& random, Split split, Index length) const {
    const Index training = options_.size - 2 * held_;
    const Index first = split == Split::Train ? 0 : training + (split == Split::Test ? held_ : 0);
    const Index size = split == Split::Train ? training : held_;
    length = std::min(length, size);
    const Index start = first + random.below(size - length + 1);
    Instance instance;
    for (Index t = start; t < start + length; ++t) instance.add(options_.token(t), true);
    return instance;
  }

  CorpusOptions options_;
  Index held_ = 0;
};

}  // namespace canon::tasks

#include <canon/core/restore_macros.inc>
