// All that a run needs to go on, in one safetensors file that is replaced whole.
#pragma once

#include <canon/io/safetensors.hpp>

#include "playground/learner.hpp"
#include "playground/run_files.hpp"

namespace canon::detail {

inline constexpr Index resume_format_version = 1;

/// A run between two steps, apart from its tensors.
struct RunState {
  std::string settings;  ///< JSON.
  Index step = 0;
  Index tokens = 0;
  double loss_sum = 0;  ///< Since the last line of metrics.
  bool over = false;    ///< Finished or diverged. The optimiser's state is then no longer kept.
  std::string metrics{};

  std::string to_text() const;
  static RunState parse(std::string_view text, const std::string& source);
};

/// Opening checks the version and the checksum.
class ResumeFile {
 public:
  explicit ResumeFile(const fs::path& path);
  static void write(const fs::path& path, const RunState& state, const std::vector<playground::StateTensor>& tensors);

  const RunState& state() const { return state_; }
  /// The stored floats for a learner's tensor.
  std::string_view bytes_for(const playground::StateTensor& tensor) const;
  static void restore(const playground::StateTensor& tensor, std::string_view bytes);

 private:
  Safetensors file_;
  RunState state_;
};

}  // namespace canon::detail
