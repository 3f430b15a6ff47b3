// A task draws instances, packs them into windows, and scores a model.
#pragma once

#include <canon/core/hide_macros.inc>

#include <canon/core/batch.hpp>
#include <canon/core/random.hpp>
#include <canon/tasks/score.hpp>
#include <functional>

namespace canon::detail {

/// The most sequences that a task draws ahead and shows a model together, which bounds their memory.
inline constexpr Index scoring_group = 256;

/// Calls body(group) with make(0) to make(count - 1), a group at a time.
void for_groups(Index count, const auto& make, const auto& body) {
  for (Index first = 0; first < count; first += scoring_group) {
    std::vector<decltype(make(first))> group;
    for (Index number = first; number < std::min(first + scoring_group, count); ++number) group.push_back(make(number));
    body(group);
  }
}

/// Calls visit(text, predictions) for make(0) to make(count - 1) in order. A text has `tokens` and a `mask`.
void predict_in_groups(tasks::Predictor& model, Index count, const auto& make, const auto& visit) {
  for_groups(count, make, [&](const auto& texts) {
    std::vector<tasks::Targets> targets;
    targets.reserve(texts.size());
    for (const auto& text : texts) targets.push_back({.tokens = text.tokens, .mask = text.mask});
    const std::vector<std::vector<tasks::Prediction>> predictions = model.predict_each(targets);
    for (std::size_t i = 0; i < texts.size(); ++i) visit(texts[i], predictions.at(i));
  });
}

/// Calls visit(text, logits) for make(0) to make(count - 1) in order. A text has `tokens`.
void read_in_groups(tasks::Predictor& model, Index count, const auto& make, const auto& visit) {
  for_groups(count, make, [&](const auto& texts) {
    std::vector<std::vector<Token>> sequences;
    sequences.reserve(texts.size());
    for (const auto& text : texts) sequences.push_back(text.tokens);
    model.read_each(sequences, [&](Index i, View<const float> logits) { visit(texts[i], logits); });
  });
}

}  // namespace canon::detail

namespace canon::tasks {

/// Train, Validation or Test. The last two have the hardest size of instance, and come from streams of their own.
enum class Split : std::uint8_t { Train, Validation, Test };

/// One example of a task.
struct Instance {
  std::vector<Token> tokens{};       ///< The whole text, with its answers.
  std::vector<std::uint8_t> mask{};  ///< 1 where a token is a target, and 0 where it is only read.
  std::string slice{};               ///< The part of the task that it comes from, if the task has parts.

  /// The number of tokens.
  Index size() const { return std::ssize(tokens); }
  /// Appends a token, and its entry in the mask.
  void add(Index token, bool target) {
    tokens.push_back(static_cast<Token>(token));
    mask.push_back(target ? 1 : 0);
  }
  /// Appends several, all of them targets or none.
  void add(std::span<const Token> more, bool target) {
    for (const Token token : more) add(token, target);
  }
};

/// Instances end to end. It starts where an instance does, so only its last can be cut short.
struct Window : Instance {
  std::vector<Index> ends{};  ///< Of the instances that are whole.
};

/// An endless list of windows. Each depends only on these fields and its number, so any part of the list can be drawn
/// at any time, by any process.
struct Stream {
  std::uint64_t seed = 0;      ///< Another seed gives other windows.
  Split split = Split::Train;  ///< The splits of one seed are unrelated.
  Index context = 0;           ///< The most tokens in a window.

  /// A generator that depends only on the seed, the split, `number` and `purpose`.
  Random random(Index number, const char* purpose = "data") const {
    return Random(seed, detail::join(purpose, " ", static_cast<int>(split), " ", number));
  }
};

/// Draws instances, packs them into windows, and scores a model. Derive from it for a task of your own.
class Task {
 public:
  virtual ~Task() = default;

  /// The number of token ids. Every token of the task is below it.
  virtual Index vocab() const = 0;
  /// One instance, of a size that suits the split.
  virtual Instance draw(Random& random, Split split) const = 0;
  /// Refuses a context that is too short for the task.
  virtual void check_context(Index context) const = 0;
  /// Scores a model on the first `count` windows, or instances, of a stream. One of the metrics is "loss".
  virtual void score(Predictor& model, const Stream& stream, Index count, Tally& tally) const = 0;
  /// The metric that sums the task up.
  virtual std::string headline() const { return "accuracy"; }

  /// Fresh instances until the context is full. Whatever follows the last target is left off.
  virtual Window window(const Stream& stream, Index number) const {
    Random random = stream.random(number);
    Window window;
    while (window.size() < stream.context) {
      const Instance next = window.tokens.empty() ? first_instance(random, stream) : draw(random, stream.split);
      window.tokens.insert(window.tokens.end(), next.tokens.begin(), next.tokens.end());
      window.mask.insert(window.mask.end(), next.mask.begin(), next.mask.end());
      if (window.size() <= stream.context) window.ends.push_back(window.size());
    }
    Index size = stream.context;
    while (window.mask[size - 1] == 0) --size;
    window.tokens.resize(size);
    window.mask.resize(size);
    return window;
  }

  /// `count` windows of a stream, from the one numbered `first`.
  Batch windows(const Stream& stream, Index first, Index count) const {
    Batch result;
    for (Index number = first; number < first + count; ++number) {
      const Window next = window(stream, number);
      result.add(next.tokens, next.mask);
    }
    return result;
  }

  /// Training instances that are not packed: each is a sequence of its own.
  Batch batch(Index count, Random& random) const {
    Batch result;
    while (count-- > 0) {
      const Instance next = draw(random, Split::Train);
      result.add(next.tokens, next.mask);
    }
    return result;
  }

 protected:
  /// The instance that starts a window. It has a target within the context.
  virtual Instance first_instance(Random& random, const Stream& stream) const {
    Instance first = draw(random, stream.split);
    expect_room("task", first.size(), stream.context);
    return first;
  }

  /// Refuses an instance of `length` tokens that does not fit the context. `task` names it in the error.
  static void expect_room(const char* task, Index length, Index context) {
    require(length <= context, task, ": an instance can take ", length, " tokens, but context is ", context);
  }

  /// Sees one whole instance. Row t of the logits follows token t.
  using Visit = std::function<void(std::span<const Token> tokens, View<const float> logits)>;

  /// Shows the model whole windows, and tallies its loss. Chance knows how often each token is a target.
  void teacher_force(Predictor& model, const Stream& stream, Index count, Tally& tally, const Visit& visit) const {
    if (!visit) return teacher_force_targets(model, stream, count, tally, {});
    MeanLoss loss(vocab());
    const auto numbered = [&](Index number) { return window(stream, number); };
    detail::read_in_groups(model, count, numbered, [&](const Window& next, View<const float> logits) {
      std::vector<Prediction> predictions(next.tokens.size());
      detail::add_predictions(logits, 0, next.tokens, next.mask, predictions);
      loss.add(next, predictions);
      for (Index start = 0; const Index end : next.ends) {
        visit(std::span(next.tokens).subspan(start, end - start), logits.row_range(start, end - start));
        start = end;
      }
    });
    loss.report(tally);
  }

  /// Sees one whole instance. Prediction t is about token t, if that is a target.
  using VisitTargets = std::function<void(std::span<const Token> tokens, std::span<const Prediction> predictions)>;

  /// The same for a metric that needs no logits, so that a window's are never held at once.
  void teacher_force_targets(Predictor& model, const Stream& stream, Index count, Tally& tally,
                             const VisitTargets& visit) const {
    MeanLoss loss(vocab());
    const auto numbered = [&](Index number) { return window(stream, number); };
    detail::predict_in_groups(model, count, numbered, [&](const Window& next, std::span<const Prediction> predictions) {
      loss.add(next, predictions);
      for (Index start = 0; const Index end : next.ends) {
        if (visit) visit(std::span(next.tokens).subspan(start, end - start), predictions.subspan(start, end - start));
        start = end;
      }
    });
    loss.report(tally);
  }

 private:
  /// The mean loss over the targets of some windows.
  class MeanLoss {
   public:
    explicit MeanLoss(Index vocab) : occurrences_(vocab) {}

    void add(const Window& window, std::span<const Prediction> predictions) {
      for (Index t = 1; t < window.size(); ++t) {
        if (window.mask[t] == 0) continue;
        sum_ += predictions[t].loss;
        occurrences_[window.tokens[t]] += 1;
        targets_ += 1;
      }
    }
    void report(Tally& tally) const {
      double entropy = 0;
      for (const double times : occurrences_) entropy -= times > 0 ? times * std::log(times / targets_) : 0;
      tally.add({"loss", Unit::Nats}, sum_ / targets_, entropy / targets_, static_cast<Index>(targets_));
    }

   private:
    std::vector<double> occurrences_;
    double sum_ = 0;
    double targets_ = 0;
  };
};

}  // namespace canon::tasks

namespace canon::detail {

/// Uniform from `low` to `high`, both included.
inline Index between(Random& random, Index low, Index high) { return low + random.below(high - low + 1); }

/// An index, drawn in proportion to its weight.
inline Index weighted_choice(Random& random, std::span<const double> weights) {
  double left = 0;
  for (const double weight : weights) left += weight;
  left *= random.uniform();
  Index i = 0;
  while (i + 1 < std::ssize(weights) && left >= weights[i]) left -= weights[i++];
  return i;
}

inline void expect_range(const char* task, const char* key, Index value, Index low, Index high) {
  require(value >= low && value <= high, task, ": ", key, " is ", value, ", but must be from ", low, " to ", high);
}

}  // namespace canon::detail

#include <canon/core/restore_macros.inc>
