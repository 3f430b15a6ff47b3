// How bench_gpu times its work, and where the figures go.
#pragma once

#include <canon/core/timing.hpp>
#include <canon/cuda.cuh>
#include <fstream>

#include "../suites.hpp"

namespace bench {

using detail::check;

/// Those of the released 1.3B Llama, where Canon has 2048, 6144 and 11264 channels. peers/gpu_timer.py has the same.
struct Sizes {
  Index tokens = 4096, width = 2048, mlp_width = 5632, head_dim = 64, layers = 24, vocab = 32000;
  Index flush_bytes = Index{256} << 20;  ///< Several times any card's level-2 cache.
  int runs = 21;
};
inline Sizes sizes;

/// The least that the fast kernels take.
inline constexpr Sizes smoke_sizes{
    .tokens = 32, .width = 128, .mlp_width = 64, .layers = 2, .vocab = 64, .flush_bytes = 64, .runs = 1};

/// One timing, as peers/gpu_table.py reads it.
struct Figure {
  std::string work;   ///< A peer that does the same work gives it the same name.
  std::string shape;  ///< And the same shape.
  double seconds = 0;
  double rate = 0;
  std::string unit{};  ///< Of the rate, if there is one.
};

/// It is open only with --figures.
inline std::ofstream figures;

inline void report(const Figure& figure) {
  figures << "canon\t" << figure.work << '\t' << figure.shape << '\t' << 1e6 * figure.seconds << '\t' << figure.rate
          << '\t' << figure.unit << '\n'
          << std::flush;
}

class Timer {
 public:
  static Timer& get() {
    static auto* timer = new Timer;  // Never destroyed, since the CUDA runtime may be gone by then.
    return *timer;
  }

  const Cuda gpu{new_stream()};  ///< Not on the default stream, which cannot be captured.

  /// Flushing many times keeps the card busy while the host queues the work. The peers do the same.
  double seconds(const std::function<void()>& work) const {
    constexpr int flushes = 24;
    for (int i = 0; i < flushes; ++i) gpu.zero(flush_);
    check(cudaEventRecord(start_, gpu.stream()), "record an event");
    work();
    check(cudaEventRecord(stop_, gpu.stream()), "record an event");
    gpu.synchronize();
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start_, stop_), "read the time");
    return milliseconds / 1e3;
  }

  double copy_seconds(Index bytes) const {
    return seconds(
        [&] { gpu.copy(copies_.row_range(0, 1).columns(0, bytes), copies_.row_range(1, 1).columns(0, bytes)); });
  }

 private:
  Timer() {
    check(cudaEventCreate(&start_), "create an event");
    check(cudaEventCreate(&stop_), "create an event");
  }

  static cudaStream_t new_stream() {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreate(&stream), "create a stream");
    return stream;
  }

  /// The largest tensor that Canon meets, in float.
  static Index most_copied() { return sizes.tokens * std::max(2 * sizes.mlp_width, 3 * sizes.width) * 4; }

  Arena memory_{Cuda::allocate};
  View<std::byte> flush_ = memory_.matrix<std::byte>(1, sizes.flush_bytes);
  View<std::byte> copies_ = memory_.matrix<std::byte>(2, most_copied());
  cudaEvent_t start_ = nullptr, stop_ = nullptr;
};

/// Does some work, and returns its seconds.
using Timed = std::function<double()>;

/// Returns the median seconds of `work` and of `beside`, which run in turn.
inline std::pair<double, double> time_pair(benchmark::State& state, const Timed& work, const Timed& beside) {
  for (int i = 0; i < std::min(2, sizes.runs - 1); ++i) {  // After these, every arena has its final size.
    work();
    beside();
  }
  std::vector<double> times;
  std::vector<double> others;
  for ([[maybe_unused]] auto iteration : state) {
    others.push_back(beside());
    state.SetIterationTime(times.emplace_back(work()));
  }
  state.counters["median_us"] = 1e6 * detail::median(times);
  return {detail::median(times), detail::median(others)};
}

/// Times `work`, and reports it as `figure` with the rate that its cost implies.
inline void measure_on_gpu(benchmark::State& state, Figure figure, const std::function<void()>& work,
                           const Cost& cost) {
  const Timer& timer = Timer::get();
  const auto [seconds, copy] = time_pair(
      state, [&] { return timer.seconds(work); },
      [&] { return cost.tensor_bytes > 0 ? timer.copy_seconds(cost.tensor_bytes) : 0; });
  figure.seconds = seconds;
  if (cost.tensor_bytes > 0) {
    state.counters["GB/s"] = cost.bytes / seconds / 1e9;
    state.counters["%copy"] = figure.rate = 100 * cost.passes / 2 * copy / seconds;
    figure.unit = "% of copy";
  } else if (cost.flops > 0) {
    state.counters["TFLOP/s"] = figure.rate = cost.flops / seconds / 1e12;
    figure.unit = "TFLOP/s";
  }
  report(figure);
}

}  // namespace bench
