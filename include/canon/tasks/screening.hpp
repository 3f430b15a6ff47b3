// What the screening tasks of Noumena's nmoe harness share: a finite set of instances, one to a window, scored by
// slice.
#pragma once

#include <canon/core/hide_macros.inc>

#include <array>
#include <canon/tasks/task.hpp>

namespace canon::detail {

/// The harness's own ids.
struct ScreeningIds {
  Index bos = 9999, eos = 9998, ans = 9995, vocab = 10240;
};

class ScreeningTask : public tasks::Task {
 public:
  /// One instance, up to its last target. Training draws with replacement from a set that the seed fixes.
  tasks::Window window(const tasks::Stream& stream, Index number) const override {
    if (stream.split == tasks::Split::Train && instances_ > 0) number = stream.random(number, "set").below(instances_);
    Random random = stream.random(number);
    tasks::Window window{draw(random, stream.split)};
    while (window.mask.back() == 0) window.tokens.pop_back(), window.mask.pop_back();
    expect_room("task", window.size(), stream.context);
    window.ends = {window.size()};
    return window;
  }

  /// The loss and the accuracy are by target, and an exact match needs all of a window's. Each is given for all the
  /// windows and for each slice, as in "mano.accuracy". Chance draws tokens as often as they are targets.
  void score(tasks::Predictor& model, const tasks::Stream& stream, Index count, tasks::Tally& tally) const override {
    std::map<std::string, Frequencies> frequencies;
    for (Index number = 0; number < count; ++number) {
      const tasks::Window next = window(stream, number);
      for (const std::string& prefix : prefixes(next)) frequencies[prefix].add(next);
    }
    const auto numbered = [&](Index number) { return window(stream, number); };
    predict_in_groups(model, count, numbered, [&](const tasks::Window& next, const auto& predictions) {
      const std::vector<Answer> answers = answers_to(next, predictions);
      for (const std::string& prefix : prefixes(next)) add_scores(prefix, answers, frequencies[prefix], tally);
    });
  }

 protected:
  /// Zero `instances` gives a fresh one every time.
  ScreeningTask(const char* name, Index instances) : instances_(instances) {
    expect_range(name, "instances", instances, 0, Index{1} << 48);
  }

  static void expect_weights(const char* name, std::span<const double> weights) {
    require(std::ranges::all_of(weights, [](double weight) { return weight >= 0 && weight < 1e100; }) &&
                std::ranges::max(weights) > 0,
            name, ": the weights must be zero or more, and not all zero");
  }

 private:
  struct Frequencies {
    std::map<Token, double> times;
    double total = 0;

    void add(const tasks::Window& window) {
      for (Index t = 1; t < window.size(); ++t) {
        if (window.mask[t] != 0) times[window.tokens[t]] += 1, total += 1;
      }
    }
  };
  struct Answer {
    Token target;
    double loss;
    bool right;
  };

  static std::array<std::string, 2> prefixes(const tasks::Window& window) { return {"", window.slice + "."}; }

  static std::vector<Answer> answers_to(const tasks::Window& window, std::span<const tasks::Prediction> predictions) {
    std::vector<Answer> answers;
    for (Index t = 1; t < window.size(); ++t) {
      if (window.mask[t] == 0) continue;
      const Token target = window.tokens[t];
      answers.push_back({.target = target, .loss = predictions[t].loss, .right = predictions[t].likeliest == target});
    }
    return answers;
  }

  static void add_scores(const std::string& prefix, const std::vector<Answer>& answers, const Frequencies& guess,
                         tasks::Tally& tally) {
    const tasks::Measure loss{prefix + "loss", tasks::Unit::Nats};
    const tasks::Measure accuracy{prefix + "accuracy"};
    double all_lucky = 1;
    for (const Answer& answer : answers) {
      const double chance = guess.times.at(answer.target) / guess.total;
      tally.add(loss, answer.loss, -std::log(chance));
      tally.add(accuracy, answer.right ? 1 : 0, chance);
      all_lucky *= chance;
    }
    tally.add({prefix + "exact_match"}, std::ranges::all_of(answers, &Answer::right) ? 1 : 0, all_lucky);
  }

  Index instances_;
};

}  // namespace canon::detail

#include <canon/core/restore_macros.inc>
