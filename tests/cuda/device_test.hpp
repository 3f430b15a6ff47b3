// The tests in this directory are linked twice: with the emulator, under the label simt, and with the kernels that
// nvcc builds, under the label gpu. Those tagged [models] run the same kernels again in whole models, and TSan leaves
// them out.
#pragma once

#include <canon/cuda.cuh>
#include <canon/testing/device_kernel.hpp>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <string>
#include <vector>

#include "support/test.hpp"

/// Forward, reverse or random, modulo 3. A real card ignores it.
void set_thread_order(int order);

bool is_emulated();

/// Whether a case runs again in the other 16-bit type and the other orders. What a sanitizer finds depends on neither.
bool repeats_cases();

/// Runs `work`, and returns the name of each kernel that it launched. A real card gives none.
std::vector<std::string> kernels_run_by(const std::function<void()>& work);

/// CTest reports a test that prints this as skipped. `./run gpu` sets CANON_REQUIRE_CARD, so there it fails.
inline bool no_card() {
  const char* reason = canon::Cuda::unavailable();
  if (reason == nullptr) return false;
  canon::require(std::getenv("CANON_REQUIRE_CARD") == nullptr, reason);
  std::cout << "SKIPPED: " << reason << '\n';
  return true;
}

/// A device on a stream of its own, with so few blocks that their loops over further work are always tested.
inline const canon::Cuda& test_device() {
  static cudaStream_t stream = nullptr;  // It lasts as long as the program.
  static const canon::Cuda gpu = [] {
    canon::detail::check(cudaStreamCreate(&stream), "create a stream");
    return canon::Cuda(stream, 5);
  }();
  return gpu;
}

/// Runs `work`. On the emulator it must launch each of `kernels`, and none of the simple ones.
inline void check_reaches(const std::vector<std::string>& kernels, const std::function<void()>& work) {
  std::vector<std::string> launched;
  CHECK_NOTHROW(launched = kernels_run_by(work));
  if (!is_emulated()) return;
  for (const std::string& kernel : kernels) {
    CAPTURE(kernel);
    CHECK(std::ranges::count(launched, kernel) > 0);
  }
  for (const std::string& kernel : launched) {
    if (kernel.ends_with("_simple")) FAIL_CHECK("the fallback " << kernel << " ran");
  }
}

template <class T, class Case>
void check_fast_in(const Case& spec, const std::vector<std::string>& kernels, int order) {
  CAPTURE(canon::dtype_of<T>, order);
  set_thread_order(order);
  check_reaches(kernels, [&] { canon::testing::DeviceKernel<T, canon::Cuda, Case>(spec, test_device()).check(); });
}

/// Checks a case against the CPU in both 16-bit types and all three orders, and that it reaches these fast kernels.
template <class Case>
void check_fast(const Case& spec, const std::vector<std::string>& kernels) {
  check_fast_in<canon::Bf16>(spec, kernels, 2);
  if (!repeats_cases()) return;
  check_fast_in<canon::Bf16>(spec, kernels, 0);
  check_fast_in<canon::F16>(spec, kernels, 1);
}
