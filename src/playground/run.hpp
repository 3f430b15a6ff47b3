// Training one variant at one rate and seed, in a directory from which it can resume.
#pragma once

#include "playground/experiment.hpp"
#include "playground/learner.hpp"
#include "playground/ranks.hpp"

namespace canon::detail::playground {

/// The seed fixes the initial weights and all three streams of data.
struct Run {
  const Experiment* experiment;
  const Variant* variant;
  double rate;
  Index seed;
  bool nudged = false;  ///< Each initial weight is moved up or down by a rounding error.
  /// Another run's directory. If this one has not begun, it takes over the steps that were taken there at a stable
  /// rate.
  std::filesystem::path extended{};
  std::shared_ptr<const StartingWeights> from{};  ///< In place of the variant's.

  /// Null if the seed draws them.
  const StartingWeights* starting_weights() const { return from ? from.get() : variant->from.get(); }
  /// A run with no variant has the experiment's.
  const Training& training() const {
    return variant != nullptr ? experiment->training_of(*variant) : experiment->training;
  }
  tasks::Stream stream(tasks::Split split) const {
    return {static_cast<std::uint64_t>(seed), split, experiment->training.context};
  }
  LearnerOptions learner_options() const;
};

struct RunOptions {
  Machine machine{};
  Ranks ranks{};  ///< They share each step. Only the first evaluates and touches the directory.
  double checkpoint_seconds = 60;
  /// Called with the steps done so far, at the start and after each, and with the last loss once there is one.
  /// Returning false saves the run and stops it.
  std::function<bool(Index steps, double loss)> keep_going{};
};

/// Starts the run or resumes it, and returns its metrics as JSON Lines. However often it is stopped or killed, it ends
/// with the same files, given the same machine, threads and division of the batch.
std::string train(const Run& run, const std::filesystem::path& directory, const RunOptions& options = {});

/// The steps that are left of a run in a directory, which may not exist. Refuses one that holds another run.
Index steps_left(const Run& run, const std::filesystem::path& directory, const Machine& machine);

/// Whether a run has kept the steps that a longer one can take over.
bool can_be_extended(const std::filesystem::path& directory);
/// Why one may not have.
inline constexpr const char* extending_needs =
    "only a run with --decay wsd or a floor of 1 keeps the stable.safetensors that this needs, once its rate is to "
    "fall; --from starts a new schedule from any run's weights";

/// The latest weights of a run, or those of a model directory.
std::unique_ptr<Learner> open_learner(const std::filesystem::path& directory, const Machine& machine, Index capacity);

}  // namespace canon::detail::playground
