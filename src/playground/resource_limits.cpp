#include "playground/resource_limits.hpp"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <canon/core/error.hpp>
#include <cmath>
#include <fstream>
#include <limits>
#include <thread>

namespace canon::detail {
namespace {

/// The number at `position` in a file of numbers. Nothing if the file is missing, or says "max" or -1 for no limit.
std::optional<double> limit_in(const std::filesystem::path& file, int position = 0) {
  std::ifstream stream(file);
  double value = 0;
  for (int i = 0; i <= position; ++i) stream >> value;
  return stream && value > 0 ? std::optional(value) : std::nullopt;
}

void tighten(std::optional<double>& limit, std::optional<double> other, std::optional<double> unit = 1) {
  if (other && unit) limit = std::min(limit.value_or(*other / *unit), *other / *unit);
}

/// Each folder has only the files of its own version and controllers.
void tighten_by_folder(GroupLimits& limits, const std::filesystem::path& folder) {
  tighten(limits.cores, limit_in(folder / "cpu.max"), limit_in(folder / "cpu.max", 1));
  tighten(limits.cores, limit_in(folder / "cpu.cfs_quota_us"), limit_in(folder / "cpu.cfs_period_us"));
  tighten(limits.memory_bytes, limit_in(folder / "memory.max"));
  tighten(limits.memory_bytes, limit_in(folder / "memory.limit_in_bytes"));
}

}  // namespace

GroupLimits GroupLimits::read(const std::filesystem::path& root) {
  GroupLimits limits;
  std::ifstream groups(root / "proc/self/cgroup");
  // Each line is "number:controllers:/path". Version 2 names no controllers, and is mounted one level higher.
  std::string number;
  std::string controllers;
  std::string path;
  while (std::getline(groups, number, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path)) {
    std::filesystem::path folder = root / "sys/fs/cgroup" / controllers;
    tighten_by_folder(limits, folder);
    for (const std::filesystem::path& name : std::filesystem::path(path).relative_path())
      tighten_by_folder(limits, folder /= name);
  }
  return limits;
}

Index usable_cores(Index processes, const GroupLimits& group) {
  double shared = std::thread::hardware_concurrency();
  if (group.cores) shared = std::min(shared, std::ceil(*group.cores));
  Index cores = static_cast<Index>(shared) / processes;
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = std::min<Index>(cores, CPU_COUNT(&allowed));
#endif
  return std::max<Index>(cores, 1);
}

MemoryLimit MemoryLimit::of(Index processes, const GroupLimits& group) {
  MemoryLimit least{.bytes = std::numeric_limits<Index>::max()};
  const auto lower_to = [&](double bytes, const char* source) {
    if (bytes > 0 && bytes < static_cast<double>(least.bytes))
      least = {.bytes = static_cast<Index>(bytes), .source = source};
  };
  const auto sharing = static_cast<double>(processes);
  lower_to(static_cast<double>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)) / sharing, "this machine");
  lower_to(group.memory_bytes.value_or(0) / sharing, "the control group's limit");
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) == 0) lower_to(static_cast<double>(limit.rlim_cur), "ulimit -v");
  if (getrlimit(RLIMIT_DATA, &limit) == 0) lower_to(static_cast<double>(limit.rlim_cur), "ulimit -d");
  return least;
}

void MemoryLimit::check(const std::string& model, Index parameters, Index bytes_each, const char* purpose) const {
  const double needed_mib = std::ceil(static_cast<double>(parameters) * static_cast<double>(bytes_each) / 0x1p20);
  require(parameters <= bytes / bytes_each, model, " has ", parameters, " parameters, which take ",
          static_cast<Index>(needed_mib), " MiB to ", purpose, ", but ", source, " gives this process ", bytes >> 20);
}

}  // namespace canon::detail
