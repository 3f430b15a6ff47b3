#include <simt.hpp>
#include <string>
#include <vector>

// These are declared in cuda/device_test.hpp.
void set_thread_order(int order) { simt::set_order(static_cast<simt::Order>(order % 3)); }
bool is_emulated() { return true; }
#ifdef CANON_SANITIZED
bool repeats_cases() { return false; }
#else
bool repeats_cases() { return true; }
#endif

std::vector<std::string> kernels_run_by(const std::function<void()>& work) {
  std::vector<std::string> names;
  for (const simt::Launch& launch : simt::record(simt::Recording::Launches, work)) names.emplace_back(launch.name);
  return names;
}
