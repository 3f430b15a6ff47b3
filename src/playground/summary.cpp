#include "playground/summary.hpp"

#include <canon/core/finite.hpp>
#include <canon/io/spelling.hpp>
#include <set>

#include "playground/report.hpp"

namespace canon::detail::playground {
namespace {

using detail::join;

constexpr double usual_solving_share = 0.9;

/// Knows nothing. A task's measures and chance levels do not depend on the model, so any will show them.
class Blank : public tasks::Predictor {
 public:
  explicit Blank(Index vocab) : logits_(vocab) {}

  View<const float> read(std::span<const Token> tokens) override {
    return {logits_.data(), std::ssize(tokens), std::ssize(logits_), 0};
  }
  std::span<const float> prompt(std::span<const Token> /*tokens*/) override { return logits_; }
  std::span<const float> append(Token /*token*/) override { return logits_; }
  std::vector<tasks::Prediction> predict_targets(std::span<const Token> tokens,
                                                 std::span<const std::uint8_t> /*mask*/) override {
    return std::vector(tokens.size(), tasks::Prediction{.loss = std::log(logits_.size()), .likeliest = 0});
  }
  Index parameters(Index /*unused_tokens*/) const override { return 1; }

 private:
  std::vector<float> logits_;
};

Chance::Scores chance_on(const Experiment& experiment, Index seed, tasks::Split split, Index count) {
  Blank blank(experiment.task->vocab());
  tasks::Tally tally;
  experiment.task->score(blank, {static_cast<std::uint64_t>(seed), split, experiment.training.context}, count, tally);
  Chance::Scores scores;
  std::vector<std::string> names;
  for (const tasks::Score& score : tally.scores()) scores[names.emplace_back(score.measure.name())] = score;
  if (!scores.contains(experiment.metric))
    detail::fail("metric is \"", experiment.metric.substr(0, 80), "\", which ", experiment.task_name,
                 " does not report for seed ", seed, detail::suggestion(experiment.metric, names));
  return scores;
}

/// A run that diverged is neither dropped nor given the score of its broken weights.
double score_of(const History& run, bool on_test, const tasks::Score& chance) {
  if (run.status != History::Status::Finished) return chance.chance;
  const History::Values& values = on_test ? run.test : run.validation.rbegin()->second;
  const auto found = values.find(chance.measure.name());
  require(found != values.end(), "a finished run has no ", chance.measure.name(), "; use another --output");
  return is_finite(found->second) ? found->second : chance.chance;
}

std::optional<Index> step_that_solved(const Summary& summary, const History& run, double test) {
  if (!summary.solving_score || run.status != History::Status::Finished) return {};
  const auto solves = [&, wanted = *summary.solving_score](double score) {
    return is_finite(score) && (summary.metric.unit == tasks::Unit::Nats ? score <= wanted : score >= wanted);
  };
  if (!solves(test)) return {};
  for (const auto& [step, values] : run.validation) {
    const auto found = values.find(summary.experiment->metric);
    if (found != values.end() && solves(found->second)) return step;
  }
  return run.steps;
}

Setting setting_of(const Summary& summary, double rate, std::span<const History> runs) {
  const std::string& metric = summary.experiment->metric;
  Setting setting{rate, {runs.begin(), runs.end()}};
  for (std::size_t seed = 0; seed < runs.size(); ++seed) {
    const Chance::Scores& validation = summary.chance.validation[seed];
    setting.validation.push_back(score_of(runs[seed], false, validation.at(metric)));
    setting.test.push_back(score_of(runs[seed], true, summary.chance.test[seed].at(metric)));
    setting.validation_loss += score_of(runs[seed], false, validation.at("loss")) / static_cast<double>(runs.size());
    setting.solved_at.push_back(step_that_solved(summary, runs[seed], setting.test.back()));
    setting.diverged += runs[seed].status == History::Status::Diverged ? 1 : 0;
  }
  return setting;
}

/// A rate at which every seed diverged is the last resort, even if the others do worse than chance.
std::size_t best_of(const std::vector<Setting>& settings, bool more_is_better) {
  const auto merit = [&](const Setting& setting) {
    return std::tuple(!setting.all_diverged(), mean(setting.validation) * (more_is_better ? 1 : -1),
                      -setting.validation_loss);
  };
  return static_cast<std::size_t>(std::ranges::max_element(settings, {}, merit) - settings.begin());
}

/// Whether a run that diverged beat its rival's, which chance does to a model that is barely trained.
bool gains_by_diverging(const Setting& setting, const Setting& rival, bool more_is_better) {
  for (std::size_t seed = 0; seed < setting.runs.size(); ++seed) {
    const double lead = (setting.test[seed] - rival.test[seed]) * (more_is_better ? 1 : -1);
    if (setting.runs[seed].status == History::Status::Diverged && lead > 0) return true;
  }
  return false;
}

Verdict verdict_on(const Setting& variant, const Setting& baseline, const Interval& interval, bool more_is_better) {
  const Verdict verdict = verdict_of(interval, more_is_better);
  const bool is_unearned = (verdict == Verdict::Better && gains_by_diverging(variant, baseline, more_is_better)) ||
                           (verdict == Verdict::Worse && gains_by_diverging(baseline, variant, more_is_better));
  return variant.all_diverged() || baseline.all_diverged() || is_unearned ? Verdict::None : verdict;
}

/// As in ScorePair. A run keeps only the mean of a loss, so its error is told from the two samples that there are: the
/// validation data and the test data.
double sampling_error(const Summary& summary, const Setting& variant, const Setting& baseline) {
  std::vector<double> variances;
  for (std::size_t seed = 0; seed < variant.test.size(); ++seed) {
    const Index tested = summary.chance.test[seed].at(summary.experiment->metric).count;
    const Index validated = summary.chance.validation[seed].at(summary.experiment->metric).count;
    const double gap =
        (variant.test[seed] - baseline.test[seed]) - (variant.validation[seed] - baseline.validation[seed]);
    variances.push_back(summary.metric.unit == tasks::Unit::Share
                            ? share_variance(variant.test[seed], tested) + share_variance(baseline.test[seed], tested)
                            : gap * gap * static_cast<double>(validated) / static_cast<double>(validated + tested));
  }
  return std::sqrt(mean(variances));
}

PairFamily family_of(const Summary& summary) {
  PairFamily family;
  std::set<std::pair<std::size_t, std::size_t>> distinct;
  for (const auto [variant, baseline] : summary.experiment->pairs) {
    distinct.emplace(std::min(variant, baseline), std::max(variant, baseline));
    for (const std::size_t side : {variant, baseline})
      family.widest_spread = std::max(family.widest_spread, spread_of(summary.variants[side].chosen().test));
  }
  family.pairs = std::ssize(distinct);
  if (summary.metric.unit != tasks::Unit::Bits) family.lowest = 0;
  if (summary.metric.unit == tasks::Unit::Share) family.highest = 1;
  return family;
}

Difference difference_of(const Summary& summary, Experiment::Pair pair, const PairFamily& family) {
  const Setting& variant = summary.variants[pair.variant].chosen();
  const Setting& baseline = summary.variants[pair.baseline].chosen();
  const ScorePair scores{
      .variant = variant.test, .baseline = baseline.test, .sampling_error = sampling_error(summary, variant, baseline)};
  const auto [interval, could_be_luck] = paired_interval(scores, family);
  return {.pair = pair,
          .by_seed = scores.differences(),
          .interval = interval,
          .verdict = verdict_on(variant, baseline, interval, summary.metric.unit != tasks::Unit::Nats),
          .could_be_luck = could_be_luck};
}

/// Whether any variant has gone a tenth of the way from chance to a perfect score.
bool anything_learned(const Summary& summary) {
  std::vector<double> levels;
  levels.reserve(summary.chance.test.size());
  for (const Chance::Scores& scores : summary.chance.test) levels.push_back(scores.at(summary.metric.name()).chance);
  const double chance = mean(levels);
  return std::ranges::any_of(summary.variants, [&](const VariantSummary& variant) {
    const double score = mean(variant.chosen().test);
    if (summary.metric.unit == tasks::Unit::Bits) return score > chance;
    return summary.metric.unit == tasks::Unit::Nats ? score < 0.9 * chance : score > chance + 0.1 * (1 - chance);
  });
}

std::vector<std::string> warnings_of(const Summary& summary) {
  const Experiment& experiment = *summary.experiment;
  std::vector<std::string> warnings;
  if (!anything_learned(summary))
    warnings.emplace_back("No variant is well above chance: shrink the task or train longer.");
  if (experiment.seeds.size() == 1) warnings.emplace_back("One seed gives no interval, so nothing can be decided.");
  const auto has_one_rate = [&](const Variant& variant) { return experiment.rates_of(variant).size() == 1; };
  if (std::ranges::any_of(experiment.variants, has_one_rate))
    warnings.emplace_back("There is one learning rate, which may suit some variants more.");
  for (const Difference& difference : summary.differences) {
    const std::string subject = join("The difference of ", experiment.variants[difference.pair.variant].name, " from ",
                                     experiment.variants[difference.pair.baseline].name);
    if (difference.verdict == Verdict::None) {
      warnings.push_back(subject + " rests on runs that diverged, so it gets no verdict.");
    } else if (difference.could_be_luck) {
      warnings.push_back(
          join(subject, " could be luck in which seeds learn, so its interval is stretched to zero. Use ",
               std::max(seeds_needed(summary.distinct_pairs), std::ssize(experiment.seeds) + 1), " seeds or more."));
    } else if (difference.verdict != Verdict::Undecided && !summary.noise.empty() &&
               std::abs(difference.interval.mean) <= summary.noise_floor()) {
      warnings.push_back(subject + " is within the noise floor.");
    }
  }
  for (const std::string_view edge : {"lowest", "highest"}) {
    std::string names;
    for (std::size_t v = 0; v < summary.variants.size(); ++v) {
      if (summary.edge(v) == edge) names += join(names.empty() ? "" : "; ", experiment.variants[v].name);
    }
    if (!names.empty())
      warnings.push_back(join("The best rate is at the edge, the ", edge, " tried, for: ", names, "."));
  }
  for (std::size_t v = 0; v < summary.variants.size(); ++v) {
    for (const Setting& setting : summary.variants[v].settings) {
      for (std::size_t seed = 0; seed < setting.runs.size(); ++seed) {
        const History& run = setting.runs[seed];
        if (run.status != History::Status::Diverged) continue;
        warnings.push_back(join(experiment.variants[v].name, " diverged at rate ", format_rate(setting.rate), ", seed ",
                                experiment.seeds[seed], ", by step ", run.steps, ": ", run.reason,
                                ". It counts as chance."));
      }
    }
  }
  return warnings;
}

}  // namespace

Chance Chance::of(const Experiment& experiment) {
  Chance chance;
  for (const Index seed : experiment.seeds) {
    chance.validation.push_back(
        chance_on(experiment, seed, tasks::Split::Validation, experiment.training.validation_size));
    chance.test.push_back(chance_on(experiment, seed, tasks::Split::Test, experiment.training.test_size));
  }
  if (experiment.solved && chance.test.at(0).at(experiment.metric).measure.unit == tasks::Unit::Share) {
    require(*experiment.solved > 0 && *experiment.solved <= 1, "solved is ", *experiment.solved, ", but ",
            experiment.metric, " is a share, so it must be above 0 and at most 1");
  }
  return chance;
}

Summary::Summary(const Experiment& source, Chance levels, std::span<const History> runs)
    : experiment(&source), chance(std::move(levels)), metric(chance.test.at(0).at(source.metric).measure),
      solving_score(source.solved), variants(source.variants.size()) {
  if (!solving_score && metric.unit == tasks::Unit::Share) solving_score = usual_solving_share;
  const std::size_t seeds = source.seeds.size();
  const Index repeats = source.repeated ? std::ssize(source.rates_of(source.variants.at(*source.repeated))) : 0;
  require(std::ssize(runs) == (source.settings_count() + repeats) * std::ssize(source.seeds) &&
              std::ranges::count(runs, History::Status::Unfinished, &History::status) == 0,
          "a summary needs every run of the experiment to be over");
  for (std::size_t v = 0; VariantSummary & variant : variants) {
    for (const double rate : source.rates_of(source.variants[v++])) {
      variant.settings.push_back(setting_of(*this, rate, runs.first(seeds)));
      runs = runs.subspan(seeds);
    }
    variant.best = best_of(variant.settings, metric.unit != tasks::Unit::Nats);
  }
  if (source.repeated) {
    const VariantSummary& original = variants.at(*source.repeated);
    noise = setting_of(*this, original.chosen().rate, runs.subspan(original.best * seeds, seeds)).test;
    for (std::size_t seed = 0; seed < seeds; ++seed) noise[seed] -= original.chosen().test[seed];
  }
  const PairFamily family = family_of(*this);
  distinct_pairs = family.pairs;
  for (const Experiment::Pair pair : source.pairs) differences.push_back(difference_of(*this, pair, family));
  warnings = warnings_of(*this);
}

std::vector<tasks::Score> Summary::measures() const {
  tasks::Tally tally;
  for (const Chance::Scores& scores : chance.test) {
    for (const auto& [name, score] : scores) tally.add(score.measure, 0, score.chance);
  }
  return tally.scores();
}

double Summary::test_mean(std::size_t variant, const std::string& measure) const {
  std::vector<double> values;
  for (std::size_t seed = 0; seed < chance.test.size(); ++seed) {
    if (chance.test[seed].contains(measure))
      values.push_back(score_of(variants[variant].chosen().runs[seed], true, chance.test[seed].at(measure)));
  }
  return mean(values);
}

double Summary::noise_floor() const {
  return std::sqrt(std::inner_product(noise.begin(), noise.end(), noise.begin(), 0.0) /
                   static_cast<double>(noise.size()));
}

std::string Summary::edge(std::size_t variant) const {
  const std::size_t last = variants[variant].settings.size() - 1;
  const std::size_t best = variants[variant].best;
  return last == 0 ? "" : best == 0 ? "lowest" : best == last ? "highest" : "";
}

}  // namespace canon::detail::playground
