#include "playground/report.hpp"
#include "support/test.hpp"

using namespace canon;
using namespace canon::detail::playground;

namespace {

using Scores = std::vector<double>;

/// The share of simulated experiments in which any variant gets a verdict against the first. `draw` gives the true
/// accuracy of a run of a variant, which is then measured on 500 cases.
double share_decided(Index variants, Index seeds, int experiments, const std::function<double(Random&, Index)>& draw) {
  constexpr Index cases = 500;
  Random random(1);
  int decided = 0;
  for (int i = 0; i < experiments; ++i) {
    std::vector<Scores> scores(variants);
    PairFamily family{.pairs = variants - 1, .lowest = 0, .highest = 1};
    for (Index v = 0; v < variants; ++v) {
      for (Index seed = 0; seed < seeds; ++seed) {
        const double truth = draw(random, v);
        scores[v].push_back(std::clamp(truth + random.normal() * std::sqrt(truth * (1 - truth) / cases), 0.0, 1.0));
      }
      family.widest_spread = std::max(family.widest_spread, spread_of(scores[v]));
    }
    bool any = false;
    for (Index v = 1; v < variants; ++v) {
      double variance = 0;
      for (Index seed = 0; seed < seeds; ++seed)
        variance += share_variance(scores[v][seed], cases) + share_variance(scores[0][seed], cases);
      const ScorePair pair{.variant = scores[v],
                           .baseline = scores[0],
                           .sampling_error = std::sqrt(variance / static_cast<double>(seeds))};
      any = any || verdict_of(paired_interval(pair, family).interval, true) != Verdict::Undecided;
    }
    decided += any ? 1 : 0;
  }
  return static_cast<double>(decided) / experiments;
}

/// A run whose validation score is its test score from `learnt_at` on, and 0.1 before.
History run_scoring(double score, Index learnt_at = 10) {
  History run{.status = History::Status::Finished, .steps = 10};
  for (const char* name : {"accuracy", "accuracy/hops=1", "accuracy/hops=2", "token_accuracy", "loss"}) {
    for (const Index step : {0, 5, 10}) run.validation[step][name] = step >= learnt_at ? score : 0.1;
    run.test[name] = score;
  }
  return run;
}

Experiment depo_with(const std::string& keys) {
  return parse_experiment(R"({"task": "depo-small", "rates": [0.1],
    "training": {"steps": 10, "validation_size": 25, "test_size": 25}, )" +
                          keys + "}");
}

std::vector<History> runs_scoring(const Scores& scores) {
  std::vector<History> runs;
  runs.reserve(scores.size());
  for (const double score : scores) runs.push_back(run_scoring(score));
  return runs;
}

bool has(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

}  // namespace

TEST_CASE("at most one experiment on equals in twenty gets any verdict, even if the task is learnt or not") {
  const auto steady = [](Random& random, Index /*variant*/) { return 0.5 + 0.03 * random.normal(); };
  const auto learnt_with = [](double chance) {
    return [chance](Random& random, Index /*variant*/) { return random.uniform() < chance ? 0.94 : 0.14; };
  };
  for (const auto& [variants, seeds] : {std::pair{2, 2}, {2, 3}, {2, 5}, {4, 3}, {4, 5}, {8, 4}}) {
    CAPTURE(variants, seeds);
    CHECK(share_decided(variants, seeds, 2000, steady) <= 0.05);
    CHECK(share_decided(variants, seeds, 2000, learnt_with(0.5)) <= 0.05);
    CHECK(share_decided(variants, seeds, 1000, learnt_with(0.2)) <= 0.05);
  }
}

TEST_CASE("a large and steady gain gets its verdict") {
  const auto last_gains = [](Random& random, Index variant) {
    return (variant == 3 ? 0.7 : 0.3) + 0.02 * random.normal();
  };
  for (const Index seeds : {3, 5}) CHECK(share_decided(4, seeds, 200, last_gains) > 0.95);
}

TEST_CASE("the chance of a lead is that of fair coins") {
  CHECK((near(chance_of_lead(3, 3), 2.0 / 64, 1e-12) && near(chance_of_lead(4, 5), 22.0 / 1024, 1e-12)));
  CHECK(chance_of_lead(0, 1000) == 1);
  CHECK((seeds_needed(1) == 3 && seeds_needed(6) == 4 && seeds_needed(7) == 5 && seeds_needed(25) == 5));
}

TEST_CASE("a task that two seeds of three learn is reported as that, within the range of the score") {
  const Experiment experiment = depo_with(R"("variants": ["llama", "llama-canon"])");
  std::vector<History> runs = runs_scoring({0.14, 0.14, 0.14, 0.92, 0.22});
  runs.push_back(run_scoring(0.95, 5));
  const Summary summary(experiment, Chance::of(experiment), runs);
  const Difference& difference = summary.differences.at(0);
  CHECK(difference.verdict == Verdict::Undecided);
  CHECK((difference.interval.low > -0.3 && difference.interval.low < 0 && difference.interval.high <= 1));
  for (const char* part : {"Solved means 90.0% or better", "0 of 3", "2 of 3", "10, -, 5"})
    CHECK((has(text_report(summary), part) && has(html_report(summary), part)));
  CHECK(verdicts_csv(summary).ends_with(",undecided,,1,2,0\n"));
  CHECK((has(runs_csv(summary), ",0.95,1,5") && has(runs_csv(summary), ",0.22,0,")));

  const Experiment by_loss = depo_with(R"("variants": ["llama", "llama-canon"], "metric": "loss", "solved": 0.2)");
  const Summary losses(by_loss, Chance::of(by_loss), runs);
  CHECK((losses.variants[0].chosen().solved() == 3 && losses.variants[1].chosen().solved() == 0));
}

TEST_CASE("seeds that agree by luck leave the test set's own error") {
  const Experiment experiment = depo_with(R"("variants": ["llama", "nope"])");
  std::vector<History> runs = runs_scoring({0.5, 0.5, 0.5, 0.55, 0.55, 0.55});
  const Interval shares = Summary(experiment, Chance::of(experiment), runs).differences.at(0).interval;
  CHECK(shares.high - shares.mean > 1.96 * std::sqrt(2 * 0.25 / 100));  // 25 windows have 100 queries.

  const Experiment by_loss = depo_with(R"("variants": ["llama", "nope"], "metric": "loss")");
  const Chance chance = Chance::of(by_loss);
  CHECK(Summary(by_loss, chance, runs).differences.at(0).verdict == Verdict::Worse);
  for (const int seed : {3, 4, 5}) runs[seed].validation[10]["loss"] = 0.45;
  CHECK(Summary(by_loss, chance, runs).differences.at(0).verdict == Verdict::Undecided);
}

TEST_CASE("more pairs widen the intervals, and with an erratic variant they need more than three seeds") {
  const Experiment two = depo_with(R"("variants": ["llama", "nope"])");
  const Experiment three = depo_with(R"("variants": ["llama", "nope", "gla"])");
  const Chance chance = Chance::of(two);
  const Summary alone(two, chance, runs_scoring({0.2, 0.2, 0.2, 0.7, 0.7, 0.7}));
  const Summary steady(three, chance, runs_scoring({0.2, 0.2, 0.2, 0.7, 0.7, 0.7, 0.2, 0.2, 0.2}));
  const Summary erratic(three, chance, runs_scoring({0.2, 0.2, 0.2, 0.7, 0.7, 0.7, 0.2, 0.7, 0.2}));
  CHECK(steady.differences.at(0).interval.low < alone.differences.at(0).interval.low - 0.05);
  CHECK((steady.differences[0].verdict == Verdict::Better && has(text_report(steady), "all 2 pairs together")));
  CHECK((erratic.differences.at(0).verdict == Verdict::Undecided && erratic.differences[0].interval.low == 0));
  CHECK(has(text_report(erratic), "Use 4 seeds or more"));
}
