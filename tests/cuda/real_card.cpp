#include <functional>
#include <string>
#include <vector>

// These are declared in device_test.hpp.
void set_thread_order(int /*order*/) {}
bool is_emulated() { return false; }
bool repeats_cases() { return true; }

std::vector<std::string> kernels_run_by(const std::function<void()>& work) {
  work();
  return {};
}
