// Intervals for the differences between variants, from a few paired seeds, that hold for all pairs together.
#pragma once

#include <vector>

#include "playground/statistics.hpp"

namespace canon::detail::playground {

/// The chance of any verdict in an experiment whose variants are equal.
inline constexpr double false_verdicts = 0.05;

/// The test scores of two variants, by seed.
struct ScorePair {
  std::vector<double> variant{}, baseline{};
  double sampling_error = 0;  ///< The deviation that the draw of a test set gives to one seed's difference.

  std::vector<double> differences() const;
};

/// What the intervals of one experiment share.
struct PairFamily {
  Index pairs = 1;
  double widest_spread = 0;                                         ///< Between two seeds of any variant in a pair.
  double lowest = -hidden_infinity(), highest = hidden_infinity();  ///< The range of a score.
};

struct PairedInterval {
  Interval interval;
  bool could_be_luck = false;  ///< Student's interval alone excludes zero, and has been stretched to reach it.
};

/// The variance of a share of `cases`. Two more hits and two more misses keep it above zero at 0% and 100%.
double share_variance(double share, Index cases);

/// The largest score less the least.
double spread_of(std::span<const double> scores);

/// The chance that one of two equals, each of which learns a task at half of its seeds, learns it at `lead` more
/// seeds than the other, or at more than that. No other rate of learning gives such a lead more often.
double chance_of_lead(Index lead, Index seeds);

/// The fewest seeds at which a lead at every seed stands out, whatever the other variants do.
Index seeds_needed(Index pairs);

/// Student's interval at the family's share of `false_verdicts`, cut to what the range of a score allows.
PairedInterval paired_interval(const ScorePair& scores, const PairFamily& family);

}  // namespace canon::detail::playground
