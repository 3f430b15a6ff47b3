// Real data: one long list of tokens, with its end or a second list held out.
#pragma once

#include <canon/core/hide_macros.inc>

#include <algorithm>
#include <canon/tasks/task.hpp>
#include <memory>

namespace canon::tasks {

/// One long list of tokens, such as read_corpus() gives.
struct CorpusOptions {
  Index size = 0;                       ///< The number of tokens.
  std::function<Token(Index)> token{};  ///< The token at a position. Any thread may call it.
  Index vocab = 256;                    ///< Every token must be below this.
  double held_out = 0.05;               ///< The share for validation. As much again, at the very end, is for the test.
};

}  // namespace canon::tasks

namespace canon::detail {

inline tasks::CorpusOptions corpus_of(std::vector<Token> ids, Index vocab) {
  const auto shared = std::make_shared<const std::vector<Token>>(std::move(ids));
  return {.size = std::ssize(*shared), .token = [shared](Index at) { return (*shared)[at]; }, .vocab = vocab};
}

/// The parts end to end, with the largest of their vocabularies.
inline tasks::CorpusOptions concatenated(std::vector<tasks::CorpusOptions> parts) {
  tasks::CorpusOptions whole{.vocab = 1};
  std::vector<Index> starts;
  for (const tasks::CorpusOptions& part : parts) {
    starts.push_back(std::exchange(whole.size, whole.size + part.size));
    whole.vocab = std::max(whole.vocab, part.vocab);
  }
  whole.token = [parts = std::move(parts), starts = std::move(starts)](Index at) {
    const Index part = std::ranges::upper_bound(starts, at) - starts.begin() - 1;
    return parts[part].token(at - starts[part]);
  };
  return whole;
}

}  // namespace canon::detail

namespace canon::tasks {

/// A window starts anywhere in its split and never leaves it.
class Corpus : public Task {
 public:
  /// Refuses a list that is too short to hold out two tokens.
  explicit Corpus(CorpusOptions options) : options_(std::move(options)) {
    require(options_.held_out > 0 && options_.held_out <= 1.0 / 3, "corpus: held_out is ", options_.held_out,
            ", but must be above 0 and at most 1/3");
    held_ = static_cast<Index>(options_.held_out * static_cast<double>(options_.size));
    require(held_ >= 2, "corpus: ", options_.size, " tokens are too few to hold out ", options_.held_out, " of them");
    training_ = options_.size - 2 * held_;
  }

  /// Trains on all of `training`. The first half of `validation` is for validation and the second for the test, and
  /// neither list's `held_out` counts.
  Corpus(CorpusOptions training, CorpusOptions validation)
      : training_(training.size), held_(validation.size / 2), has_two_lists_(true) {
    require(training_ >= 2, "corpus: ", training_, " tokens are too few to train on");
    require(held_ >= 2, "corpus: ", validation.size, " tokens are too few for validation and the test");
    options_ = detail::concatenated({std::move(training), std::move(validation)});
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
    require(!has_two_lists_ || context <= held_, "corpus: context is ", context, ", but the validation data has only ",
            held_, " tokens for validation and as many for the test");
    require(context <= held_, "corpus: context is ", context, ", but held_out leaves only ", held_, " of the ",
            options_.size, " tokens for validation");
    require(context <= training_, "corpus: context is ", context, ", but there are only ", training_,
            " tokens to train on");
  }

  void score(Predictor& model, const Stream& stream, Index count, Tally& tally) const override {
    teacher_force(model, stream, count, tally, {});
  }

 private:
  Instance passage(Random& random, Split split, Index length) const {
    const Index first = split == Split::Train ? 0 : training_ + (split == Split::Test ? held_ : 0);
    const Index size = split == Split::Train ? training_ : held_;
    length = std::min(length, size);
    const Index start = first + random.below(size - length + 1);
    Instance instance;
    for (Index t = start; t < start + length; ++t) instance.add(options_.token(t), true);
    return instance;
  }

  CorpusOptions options_;  // The three splits, in order.
  Index training_ = 0;     // The tokens of the first.
  Index held_ = 0;         // The tokens of each of the others.
  bool has_two_lists_ = false;
};

}  // namespace canon::tasks

#include <canon/core/restore_macros.inc>
