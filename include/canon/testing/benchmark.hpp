// Checks a kernel, then times it against what this core can do. Link the target canon::benchmark, which has `main`.
//
// Machines are noisy, so the roof is measured again beside every run of the work, and like is compared with like:
// medians for copying, and the fastest runs for arithmetic.
#pragma once

#include <canon/core/hide_macros.inc>

#include <benchmark/benchmark.h>

#include <algorithm>
#include <canon/testing/kernel.hpp>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace canon::testing {

/// The program defines this, to register its benchmarks.
void add_benchmarks();

/// What one run does. Work with `tensor_bytes` is judged against memcpy, and other work against the FMA peak. Work
/// whose arithmetic and traffic are both known has a place on the roofline.
struct Cost {
  double flops = 0;        ///< The floating-point operations, or zero if they are not known.
  Index tensor_bytes = 0;  ///< The size of one tensor, for work that memory bounds.
  double passes = 2;       ///< How many tensors of that size are read or written. memcpy makes two passes.
  /// All that is read and written.
  double bytes = passes * static_cast<double>(tensor_bytes);
};

/// Runs `work` once for each iteration, and sets the counters.
void measure(benchmark::State& state, const std::function<void()>& work, const Cost& cost);

/// Runs the two in turn, and sets the counter `x_time` to the median of the second's time over the first's.
void compare(benchmark::State& state, const std::function<void()>& first, const std::function<void()>& second,
             int repeats_of_first = 1);

}  // namespace canon::testing

namespace canon::detail {

inline int failed_benchmarks = 0;

}  // namespace canon::detail

namespace canon::testing {

/// Registers a benchmark with a fixed number of runs. If its body raises an Error, it gets no timing and the program
/// fails.
inline void add_benchmark(const std::string& name, int runs, const std::function<void(benchmark::State&)>& body) {
  const auto guarded = [body](benchmark::State& state) {
    try {
      body(state);
    } catch (const Error& error) {
      ++detail::failed_benchmarks;
      state.SkipWithError(error.what());
    }
  };
  benchmark::RegisterBenchmark(name.c_str(), guarded)->Iterations(runs)->UseManualTime()->Unit(benchmark::kMillisecond);
}

/// Registers the forward pass of a case for Kernel, and its backward pass if that has a cost. A cost with no bytes
/// gets those of the operands: once forward, and twice backward.
template <class Case>
void add_kernel(const std::string& name, const Case& spec, const Cost& forward, const Cost& backward = {},
                const Cpu& cpu = {}) {
  using Subject = Kernel<float, Case>;
  const auto add_pass = [&, checked = std::make_shared<bool>(false)](const char* pass, void (Subject::*run)(),
                                                                     Cost cost, double traffic) {
    if (cost.bytes == 0) cost.bytes = traffic * static_cast<double>(spec.shapes().elements() * detail::bytes_of<float>);
    add_benchmark(name + pass, 21, [=](benchmark::State& state) {
      Subject kernel(spec, cpu);
      *checked ? kernel.forward() : kernel.check(true);
      *checked = true;
      measure(state, [&] { (kernel.*run)(); }, cost);
    });
  };
  add_pass("/forward", &Subject::forward, forward, 1);
  if constexpr (Subject::has_backward) {
    if (backward.flops > 0 || backward.tensor_bytes > 0) add_pass("/backward", &Subject::backward, backward, 2);
  }
}

}  // namespace canon::testing

#include <canon/core/restore_macros.inc>
