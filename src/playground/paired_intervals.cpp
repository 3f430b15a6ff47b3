#include "playground/paired_intervals.hpp"

namespace canon::detail::playground {
namespace {

/// Student's t assumes one hump. If a task is learnt or not, the few seeds of two equals can all fall on opposite
/// sides, and then agree closely. So the seeds at which a side clearly leads are counted too.
bool lead_could_be_luck(const std::vector<double>& differences, const PairFamily& family) {
  double largest = 0;
  for (const double difference : differences) largest = std::max(largest, std::abs(difference));
  Index lead = 0;
  for (const double difference : differences) {
    if (std::abs(difference) >= largest / 4) lead += difference > 0 ? 1 : -1;
  }
  // The luck that leaves every variant's seeds on one side is no likelier for many variants than for two.
  const bool all_are_steady = family.widest_spread < largest / 2;
  return chance_of_lead(std::abs(lead), std::ssize(differences)) >
         false_verdicts / static_cast<double>(all_are_steady ? 1 : family.pairs);
}

}  // namespace

std::vector<double> ScorePair::differences() const {
  std::vector<double> by_seed = variant;
  for (std::size_t seed = 0; seed < by_seed.size(); ++seed) by_seed[seed] -= baseline.at(seed);
  return by_seed;
}

double share_variance(double share, Index cases) {
  const auto count = static_cast<double>(cases);
  const double smoothed = (std::clamp(share, 0.0, 1.0) * count + 2) / (count + 4);
  return smoothed * (1 - smoothed) / count;
}

double spread_of(std::span<const double> scores) { return std::ranges::max(scores) - std::ranges::min(scores); }

double chance_of_lead(Index lead, Index seeds) {
  // One's successes and the other's failures are together the heads of 2 · seeds fair coins.
  const auto coins = static_cast<double>(2 * seeds);
  double log_chance = -coins * std::numbers::ln2;
  double tail = 0;
  for (Index tails = 0; tails <= seeds - lead; ++tails) {
    tail += std::exp(log_chance);
    log_chance += std::log((coins - static_cast<double>(tails)) / static_cast<double>(tails + 1));
  }
  return std::min(2 * tail, 1.0);
}

Index seeds_needed(Index pairs) {
  Index seeds = 1;
  while (chance_of_lead(seeds, seeds) > false_verdicts / static_cast<double>(pairs)) ++seeds;
  return seeds;
}

PairedInterval paired_interval(const ScorePair& scores, const PairFamily& family) {
  const double confidence = 1 - false_verdicts / static_cast<double>(family.pairs);
  const std::vector<double> differences = scores.differences();
  Interval interval = interval_of(differences, scores.sampling_error, confidence);
  if (differences.size() == 1) return {.interval = interval};

  // Each side's own interval ends where scores do. Where neither reaches so far, these limits are the wider ones.
  const auto within_range = [&](const std::vector<double>& side) {
    const Interval own = interval_of(side, scores.sampling_error, confidence);
    return Interval{.mean = own.mean,
                    .low = std::min(std::max(own.low, family.lowest), own.mean),
                    .high = std::max(std::min(own.high, family.highest), own.mean)};
  };
  const Interval variant = within_range(scores.variant);
  const Interval baseline = within_range(scores.baseline);
  interval.low = std::max(interval.low, variant.low - baseline.high);
  interval.high = std::min(interval.high, variant.high - baseline.low);

  const bool could_be_luck = (interval.low > 0 || interval.high < 0) && lead_could_be_luck(differences, family);
  if (could_be_luck) (interval.low > 0 ? interval.low : interval.high) = 0;
  return {.interval = interval, .could_be_luck = could_be_luck};
}

}  // namespace canon::detail::playground
