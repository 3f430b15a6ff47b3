// Means, Student's intervals, and the verdict that an interval gives.
#pragma once

#include <algorithm>
#include <canon/core/error.hpp>
#include <canon/core/finite.hpp>
#include <canon/core/scalar.hpp>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>
#include <span>

namespace canon::detail::playground {

inline double mean(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

/// The t within ± which Student's distribution has the mass `confidence`.
inline double student_t(double confidence, Index freedom) {
  require(freedom >= 1 && confidence > 0 && confidence < 1, "student_t: there is no such quantile");
  // With t = √freedom · tan(angle), the mass is in proportion to the integral of cos^(freedom - 1) up to the angle.
  const auto integral = [&](double angle) {
    double sum = freedom % 2 == 1 ? angle : std::sin(angle);
    for (Index power = freedom % 2 == 1 ? 2 : 3; power < freedom; power += 2) {
      const auto n = static_cast<double>(power);
      sum = (std::pow(std::cos(angle), n - 1) * std::sin(angle) + (n - 1) * sum) / n;
    }
    return sum;
  };
  double low = 0;
  double high = std::numbers::pi / 2;
  const double wanted = confidence * integral(high);
  for (int halving = 0; halving < 60; ++halving) {
    const double middle = (low + high) / 2;
    (integral(middle) < wanted ? low : high) = middle;
  }
  return std::sqrt(static_cast<double>(freedom)) * std::tan(low);
}

struct Interval {
  double mean = 0, low = 0, high = 0;
};

/// The t interval of a mean. One value gives no bounds. The deviation is taken to be at least `least_deviation`, since
/// a few values can agree by luck.
inline Interval interval_of(std::span<const double> values, double least_deviation = 0, double confidence = 0.95) {
  const double centre = mean(values);
  const auto count = static_cast<double>(values.size());
  double reach = hidden_infinity();
  if (values.size() > 1) {
    double squares = 0;
    for (const double value : values) squares += (value - centre) * (value - centre);
    const double deviation = std::max(std::sqrt(squares / (count - 1)), least_deviation);
    reach = student_t(confidence, std::ssize(values) - 1) * deviation / std::sqrt(count);
  }
  return {centre, centre - reach, centre + reach};
}

/// None is for a pair whose scores say nothing, since they stand in for runs that diverged.
enum class Verdict : std::uint8_t { Undecided, Better, Worse, None };

/// Undecided unless the whole interval of a difference lies on one side of zero.
inline Verdict verdict_of(const Interval& difference, bool more_is_better) {
  if (!(difference.low > 0 || difference.high < 0)) return Verdict::Undecided;
  return (difference.low > 0) == more_is_better ? Verdict::Better : Verdict::Worse;
}

inline const char* to_string(Verdict verdict) {
  return std::array{"undecided", "better", "worse", "none"}[static_cast<std::size_t>(verdict)];
}

}  // namespace canon::detail::playground
