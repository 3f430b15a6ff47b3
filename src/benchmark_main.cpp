// The target canon::benchmark: the two limits of one core, timing against them, and `main`.
#include <algorithm>
#include <canon/core/timing.hpp>
#include <canon/testing/benchmark.hpp>
#include <cstring>
#include <iostream>
#include <vector>

#include "kernels/table.hpp"

namespace canon::testing {
namespace {

/// Runs the multiply-adds of the best instruction set, and returns the most FLOP/s seen so far, so that a disturbed
/// measurement cannot flatter a kernel.
double fma_rate() {
  double flops = 0;
  const double seconds = detail::seconds_of([&] { flops = detail::run_peak_loop(Cpu{}); });
  static double best = 0;
  return best = std::max(best, flops / seconds);
}

double copy_seconds(Index bytes) {
  static std::vector<char> from;
  static std::vector<char> to;
  from.resize(std::max(bytes, std::ssize(from)), 1);
  to.resize(from.size());
  return detail::seconds_of([bytes] {
    std::memcpy(to.data(), from.data(), bytes);
    benchmark::ClobberMemory();
  });
}

void add_roofs() {
  add_benchmark("roof/fma", 50, [](benchmark::State& state) {
    for ([[maybe_unused]] auto iteration : state) state.SetIterationTime(detail::seconds_of(fma_rate));
    state.counters["GFLOP/s"] = fma_rate() / 1e9;
  });
  for (const Index megabytes : {2, 64}) {
    add_benchmark("roof/memcpy/" + std::to_string(megabytes) + "MiB", 21, [megabytes](benchmark::State& state) {
      measure(state, [megabytes] { copy_seconds(megabytes << 20); }, {.tensor_bytes = megabytes << 20});
    });
  }
}

}  // namespace

void measure(benchmark::State& state, const std::function<void()>& work, const Cost& cost) {
  const bool streams = cost.tensor_bytes > 0;
  std::vector<double> times;
  std::vector<double> roofs;
  for ([[maybe_unused]] auto iteration : state) {
    roofs.push_back(streams ? copy_seconds(cost.tensor_bytes) : fma_rate());
    times.push_back(detail::seconds_of(work));
    state.SetIterationTime(times.back());
  }
  const double seconds = streams ? detail::median(times) : *std::min_element(times.begin(), times.end());
  state.counters["median_ms"] = 1e3 * detail::median(times);
  if (cost.flops > 0) state.counters["GFLOP/s"] = cost.flops / seconds / 1e9;
  if (cost.flops > 0 && cost.bytes > 0) state.counters["FLOP/byte"] = cost.flops / cost.bytes;
  if (!streams) {
    state.counters["%peak"] = 100 * cost.flops / seconds / roofs.back();
    return;
  }
  state.counters["GB/s"] = cost.bytes / seconds / 1e9;
  state.counters["%copy"] = 100 * cost.passes / 2 * detail::median(roofs) / seconds;
  state.counters["x_memcpy"] = seconds / detail::median(roofs);
  const auto& caches = benchmark::CPUInfo::Get().caches;
  if (!caches.empty()) state.SetLabel(cost.bytes <= caches.back().size ? "fits in cache" : "exceeds cache");
}

void compare(benchmark::State& state, const std::function<void()>& first, const std::function<void()>& second,
             int repeats_of_first) {
  for (int i = 0; i < 2; ++i) first(), second();
  std::vector<double> ratios;
  for ([[maybe_unused]] auto iteration : state) {
    const double base = detail::seconds_of([&] {
      for (int i = 0; i < repeats_of_first; ++i) first();
    });
    const double seconds = detail::seconds_of(second);
    state.SetIterationTime(seconds);
    ratios.push_back(repeats_of_first * seconds / base);
  }
  state.counters["x_time"] = detail::median(ratios);
}

}  // namespace canon::testing

int main(int argc, char** argv) try {
  using namespace canon::testing;
  add_roofs();
  add_benchmarks();
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  benchmark::AddCustomContext("isa", to_string(canon::Cpu{}.isa()));
  for (int i = 0; i < 100; ++i) fma_rate();
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return canon::detail::failed_benchmarks > 0 ? 1 : 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
