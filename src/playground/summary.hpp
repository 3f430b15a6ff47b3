// From an experiment's runs to its verdicts.
#pragma once

#include "playground/experiment.hpp"
#include "playground/history.hpp"
#include "playground/inspection.hpp"
#include "playground/paired_intervals.hpp"

namespace canon::detail::playground {

/// What guessing scores on each seed's data, by the name of the measure.
struct Chance {
  using Scores = std::map<std::string, tasks::Score>;
  std::vector<Scores> validation, test;

  /// Refuses an experiment whose metric the task does not report.
  static Chance of(const Experiment& experiment);
};

/// The runs of one variant at one rate. A run that diverged scores chance.
struct Setting {
  double rate = 0;
  std::vector<History> runs{};  ///< By seed, as are the scores.
  std::vector<double> validation{}, test{};
  double validation_loss = 0;  ///< The mean, which breaks ties.
  Index diverged = 0;
  /// By seed, for a run that solved the task: the first step at which it did so on validation data, or else its last.
  std::vector<std::optional<Index>> solved_at{};

  Index solved() const { return std::ssize(solved_at) - std::ranges::count(solved_at, std::optional<Index>{}); }
  bool all_diverged() const { return diverged == std::ssize(runs); }
};

struct VariantSummary {
  std::vector<Setting> settings{};  ///< By rate.
  std::size_t best = 0;             ///< On validation data.

  const Setting& chosen() const { return settings[best]; }
};

struct Difference {
  Experiment::Pair pair;
  std::vector<double> by_seed;  ///< The variant's test score less the baseline's.
  Interval interval;
  Verdict verdict;
  bool could_be_luck = false;  ///< As in PairedInterval.
};

/// The experiment must outlive it.
struct Summary {
  const Experiment* experiment;
  Chance chance;
  tasks::Measure metric{};
  std::optional<double> solving_score{};  ///< The experiment's, or for a share the default.
  Index distinct_pairs = 0;
  std::vector<VariantSummary> variants{};
  std::vector<Difference> differences{};
  std::vector<std::string> warnings{};
  std::vector<double> noise{};  ///< By seed: the test score of the nudged repeat, less that of the run it repeats.
  std::vector<Inspected> inspected{};  ///< Each variant at its chosen rate, if the training has inspections.

  /// `runs` are by variant, then rate, then seed, and all are over. The nudged repeats count as a last variant.
  Summary(const Experiment& source, Chance levels, std::span<const History> runs);

  /// Every measure of the test data, with chance as the mean over the seeds that have it.
  std::vector<tasks::Score> measures() const;
  /// A variant's mean test score at its chosen rate.
  double test_mean(std::size_t variant, const std::string& measure) const;
  /// The root mean square of `noise`, which must not be empty.
  double noise_floor() const;
  /// "lowest" or "highest" if a variant's best rate is at that end of a sweep, and otherwise empty.
  std::string edge(std::size_t variant) const;
};

}  // namespace canon::detail::playground
