// What a run's metrics say.
#pragma once

#include <canon/core/scalar.hpp>
#include <map>
#include <string>
#include <string_view>

namespace canon::detail::playground {

struct History {
  enum class Status : std::uint8_t { Unfinished, Finished, Diverged };
  using Values = std::map<std::string, double>;  ///< By the name of the measure.

  Status status = Status::Unfinished;
  std::string reason{};  ///< Why it diverged.
  Index steps = 0;
  std::map<Index, double> loss{};  ///< In training, by step.
  std::map<Index, Values> validation{};
  Values test{};
  std::map<Index, Index> tokens{};  ///< Trained on so far, at the steps of `loss`.

  /// Between the steps that were logged, it follows a straight line.
  double tokens_at(Index step) const;

  /// From JSON Lines, as a run writes them. `source` names them in errors.
  static History parse(std::string_view metrics, const std::string& source);
};

}  // namespace canon::detail::playground
