// Several tasks in one stream. Each window comes from one of them, drawn by weight.
#pragma once

#include <canon/core/hide_macros.inc>

#include <canon/tasks/task.hpp>
#include <memory>

namespace canon::detail {

/// Shows a model to a task whose tokens start at `first`, as if they started at 0. The tokens before them come last.
class ShiftedPredictor : public tasks::Predictor {
 public:
  ShiftedPredictor(tasks::Predictor& model, Index first, Index vocab) : model_(&model), first_(first), vocab_(vocab) {}

  View<const float> read(std::span<const Token> tokens) override {
    return rotated(model_->read(shifted(tokens)), logits_);
  }
  std::span<const float> prompt(std::span<const Token> tokens) override {
    return rotated(model_->prompt(shifted(tokens)), logits_);
  }
  std::span<const float> append(Token token) override { return rotated(model_->append(shifted(token)), logits_); }
  Index parameters(Index unused_tokens) const override { return model_->parameters(unused_tokens); }

  std::vector<tasks::Prediction> predict_targets(std::span<const Token> tokens,
                                                 std::span<const std::uint8_t> mask) override {
    std::vector<tasks::Prediction> predictions = model_->predict_targets(shifted(tokens), mask);
    shift_back(predictions);
    return predictions;
  }
  std::vector<std::vector<tasks::Prediction>> predict_each(std::span<const tasks::Targets> sequences) override {
    std::vector<tasks::Targets> targets(sequences.begin(), sequences.end());
    std::vector<std::vector<Token>> tokens(targets.size());
    for (std::size_t i = 0; i < targets.size(); ++i) targets[i].tokens = tokens[i] = shifted(targets[i].tokens);
    std::vector<std::vector<tasks::Prediction>> predictions = model_->predict_each(targets);
    for (std::vector<tasks::Prediction>& each : predictions) shift_back(each);
    return predictions;
  }
  void read_each(std::span<const std::vector<Token>> sequences, const SeeLogits& see) override {
    std::vector<float> kept;
    model_->read_each(shifted(sequences), [&](Index i, View<const float> logits) { see(i, rotated(logits, kept)); });
  }
  void continue_each(std::span<const std::vector<Token>> prompts, const ChooseNext& choose) override {
    model_->continue_each(shifted(prompts), [&](Index i, std::span<const float> logits) {
      const std::optional<Token> next = choose(i, rotated(logits, logits_));
      return next ? shifted(*next) : next;
    });
  }

 private:
  Token shifted(Token token) const { return static_cast<Token>((token + first_) % vocab_); }
  std::vector<Token> shifted(std::span<const Token> tokens) const {
    std::vector<Token> result(tokens.begin(), tokens.end());
    for (Token& token : result) token = shifted(token);
    return result;
  }
  std::vector<std::vector<Token>> shifted(std::span<const std::vector<Token>> sequences) const {
    std::vector<std::vector<Token>> result(sequences.begin(), sequences.end());
    for (std::vector<Token>& tokens : result) tokens = shifted(tokens);
    return result;
  }
  void shift_back(std::span<tasks::Prediction> predictions) const {
    for (tasks::Prediction& prediction : predictions)
      prediction.likeliest = static_cast<Token>((prediction.likeliest + vocab_ - first_) % vocab_);
  }

  /// The model's logits in the task's order, which are kept in `memory`.
  View<const float> rotated(View<const float> logits, std::vector<float>& memory) const {
    memory.clear();
    for (Index t = 0; t < logits.rows; ++t)
      std::rotate_copy(logits.row(t), logits.row(t) + first_, logits.row(t) + logits.cols, std::back_inserter(memory));
    return {memory.data(), logits.rows, logits.cols};
  }
  std::span<const float> rotated(std::span<const float> row, std::vector<float>& memory) const {
    return row_of(rotated(View<const float>{row.data(), 1, std::ssize(row)}, memory), 0);
  }

  tasks::Predictor* model_;
  Index first_, vocab_;
  std::vector<float> logits_;
};

}  // namespace canon::detail

namespace canon::tasks {

/// The parts' vocabularies follow one another. Each part keeps its metrics, as in "mano.accuracy".
class Mixture : public Task {
 public:
  /// One task of a mixture.
  struct Part {
    std::string name;                  ///< The prefix of its metrics and slices. No two parts may share one.
    std::shared_ptr<const Task> task;  ///< It must not be null.
    double weight = 1;                 ///< Positive. Its share of the windows is this over the sum of all the weights.
  };

  /// Needs at least one part. Their order is that of their tokens.
  explicit Mixture(std::vector<Part> parts) : parts_(std::move(parts)) {
    require(!parts_.empty(), "mixture: there are no parts");
    for (const Part& part : parts_) {
      require(part.weight > 0 && part.weight < 1e100, "mixture: the weight of ", part.name, " is ", part.weight,
              ", but must be positive");
      require(std::ranges::count(parts_, part.name, &Part::name) == 1, "mixture: two parts are named ", part.name);
      weights_.push_back(part.weight);
      first_token_.push_back(first_token_.back() + part.task->vocab());
    }
    detail::expect_range("mixture", "the vocabulary", first_token_.back(), 1, 1 << 24);
  }

  Index vocab() const override { return first_token_.back(); }
  std::string headline() const override { return "loss"; }

  Instance draw(Random& random, Split split) const override {
    const Index part = detail::weighted_choice(random, weights_);
    Instance instance = parts_[part].task->draw(random, split);
    adopt(instance, part);
    return instance;
  }

  Window window(const Stream& stream, Index number) const override {
    Random random = stream.random(number, "mixture");
    const Index part = detail::weighted_choice(random, weights_);
    Window window = parts_[part].task->window({random.bits(), stream.split, stream.context}, number);
    adopt(window, part);
    return window;
  }

  void check_context(Index context) const override {
    for (const Part& part : parts_) part.task->check_context(context);
  }

  void score(Predictor& model, const Stream& stream, Index count, Tally& tally) const override {
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      detail::ShiftedPredictor shifted(model, first_token_[i], vocab());
      Tally part_tally;
      parts_[i].task->score(shifted, stream, count, part_tally);
      for (Score& score : part_tally.scores()) {
        score.measure.metric = parts_[i].name + "." + score.measure.metric;
        tally.add(score.measure, score.value, score.chance, score.count);
      }
    }
    teacher_force(model, stream, count, tally, {});
  }

 private:
  void adopt(Instance& instance, Index part) const {
    for (Token& token : instance.tokens) token += static_cast<Token>(first_token_[part]);
    instance.slice = parts_[part].name + (instance.slice.empty() ? "" : ".") + instance.slice;
  }

  std::vector<Part> parts_;
  std::vector<double> weights_;
  std::vector<Index> first_token_{0};
};

}  // namespace canon::tasks

#include <canon/core/restore_macros.inc>
