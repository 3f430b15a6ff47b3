// The tests in this directory are linked twice: with the emulator, under the label simt, and with the kernels that
// nvcc builds, under the label gpu.
#pragma once

#include <canon/cuda.cuh>
#include <cstdlib>
#include <iostream>

/// Forward, reverse or random, modulo 3. A real card ignores it.
void set_thread_order(int order);

bool is_emulated();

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
  static const canon::Cuda gpu = [] {
    cudaStream_t stream = nullptr;
    canon::detail::check(cudaStreamCreate(&stream), "create a stream");
    return canon::Cuda(stream, 5);
  }();
  return gpu;
}
