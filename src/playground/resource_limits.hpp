// How much of the machine this process may use.
#pragma once

#include <canon/core/scalar.hpp>
#include <filesystem>
#include <optional>
#include <string>

namespace canon::detail {

/// The tightest limits of this process's control groups and their ancestors, as a container or a scheduler sets them.
struct GroupLimits {
  std::optional<double> cores{};  ///< The quota of processor time.
  std::optional<double> memory_bytes{};

  /// Of either version of Linux's control groups. `root` is where /proc and /sys are.
  static GroupLimits read(const std::filesystem::path& root = "/");
};

/// The cores for one of `processes` on this machine, by its affinity and its share of the quota. At least 1.
Index usable_cores(Index processes, const GroupLimits& group = GroupLimits::read());

struct MemoryLimit {
  Index bytes = 0;
  const char* source = "";  ///< What sets it, for messages.

  /// The least of ulimit's limits, and of a share of the machine's and the control group's, for one of `processes`.
  static MemoryLimit of(Index processes, const GroupLimits& group = GroupLimits::read());

  /// Refuses a model whose tensors alone would not fit, before time is spent on them or the system kills the process.
  /// `purpose` is a verb, such as "train".
  void check(const std::string& model, Index parameters, Index bytes_each, const char* purpose) const;
};

/// A weight, its gradient and AdamW's two moments.
inline constexpr Index training_bytes_per_parameter = 4 * bytes_of<float>;

}  // namespace canon::detail
