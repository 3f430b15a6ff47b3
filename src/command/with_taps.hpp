// Opening a model for a subcommand that has the flag --taps.
#pragma once

#include <canon/io/checkpoint.hpp>

#include "playground/run.hpp"
#include "playground/run_files.hpp"

namespace canon::detail::command {

inline Checkpoint checkpoint_with_taps(const fs::path& directory, const std::optional<std::string>& taps) {
  require(is_present(directory / "config.json") || !is_present(directory / resume_file_name), directory.string(),
          ": this is a run's directory; give ", (directory / model_folder_name).string(), ", its checkpoint");
  const Checkpoint base(directory);
  return taps ? base.with_taps(*taps) : base;
}

/// For prediction alone. Without taps, the directory may be a run's.
inline std::unique_ptr<playground::Learner> learner_with_taps(const fs::path& directory,
                                                              const std::optional<std::string>& taps,
                                                              const playground::Machine& machine, Index capacity) {
  if (!taps) return playground::open_learner(directory, machine, capacity);
  const Checkpoint checkpoint = checkpoint_with_taps(directory, taps);
  return playground::learner_for(checkpoint.config(), machine, {.capacity = capacity, .checkpoint = &checkpoint});
}

}  // namespace canon::detail::command
