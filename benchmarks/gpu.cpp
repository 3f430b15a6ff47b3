// The CUDA kernels, each checked against the CPU and then timed with events, from a flushed cache.
// With --smoke every size is tiny, which shows only that this program works.
#include <canon/core/timing.hpp>
#include <canon/cuda.cuh>
#include <canon/testing/device_kernel.hpp>
#include <canon/testing/fusion_cases.hpp>
#include <canon/testing/internal_cases.hpp>
#include <canon/testing/model_checks.hpp>
#include <iostream>

#include "suites.hpp"

namespace bench {
namespace {

using namespace canon::detail::cases;

using detail::check;

struct Sizes {
  Index tokens, width, mlp_width, head_dim;
  Index flush_bytes;  ///< Several times any card's level-2 cache.
  int runs;
};
/// Those of the released 1.3B Llama: Canon has 2048, 6144 and 11264 channels.
Sizes sizes{4096, 2048, 5632, 64, Index{256} << 20, 21};

class Timer {
 public:
  static Timer& get() {
    static auto* timer = new Timer;  // Never destroyed, since the CUDA runtime may be gone by then.
    return *timer;
  }

  const Cuda gpu;

  /// The flush also keeps the card busy while the host queues the work.
  double seconds(const std::function<void()>& work) const {
    gpu.zero(flush_);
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

  Arena memory_{Cuda::allocate};
  View<std::byte> flush_ = memory_.matrix<std::byte>(1, sizes.flush_bytes);
  View<std::byte> copies_ = memory_.matrix<std::byte>(2, sizes.tokens* sizes.mlp_width * 8);
  cudaEvent_t start_ = nullptr, stop_ = nullptr;
};

/// Returns the median seconds of `work` and of `beside`, which run in turn.
std::pair<double, double> time_pair(benchmark::State& state, const std::function<void()>& work,
                                    const std::function<double()>& beside) {
  for (int i = 0; i < 2; ++i) work();  // After these, every arena has its final size.
  std::vector<double> times;
  std::vector<double> others;
  for ([[maybe_unused]] auto iteration : state) {
    others.push_back(beside());
    state.SetIterationTime(times.emplace_back(Timer::get().seconds(work)));
  }
  state.counters["median_us"] = 1e6 * detail::median(times);
  return {detail::median(times), detail::median(others)};
}

void measure_on_gpu(benchmark::State& state, const std::function<void()>& work, const Cost& cost) {
  const auto [seconds, copy] =
      time_pair(state, work, [&] { return cost.flops > 0 ? 0 : Timer::get().copy_seconds(cost.tensor_bytes); });
  if (cost.flops > 0) state.counters["TFLOP/s"] = cost.flops / seconds / 1e12;
  if (cost.tensor_bytes == 0) return;
  state.counters["GB/s"] = cost.passes * static_cast<double>(cost.tensor_bytes) / seconds / 1e9;
  state.counters["%copy"] = 100 * cost.passes / 2 * copy / seconds;
}

template <class T, class Case>
void add_case(const std::string& name, const Case& spec, const Cost& forward, const Cost& backward) {
  using Checked = DeviceKernel<T, Cuda, Case>;
  // The forward benchmark hands its kernel on to the backward one, which frees it.
  const auto kept = std::make_shared<std::shared_ptr<Checked>>();
  const auto take = [=] {
    if (*kept) return std::exchange(*kept, nullptr);
    auto kernel = std::make_shared<Checked>(spec, Timer::get().gpu);
    kernel->check();
    return kernel;
  };
  add_benchmark(name + "/forward", sizes.runs, [=](benchmark::State& state) {
    measure_on_gpu(state, [kernel = *kept = take()] { kernel->forward(); }, forward);
  });
  add_benchmark(name + "/backward", sizes.runs, [=](benchmark::State& state) {
    measure_on_gpu(state, [kernel = take()] { kernel->backward(); }, backward);
  });
}

Cost passes(double count, Index cols, Index element = 2) {
  return {.tensor_bytes = sizes.tokens * cols * element, .passes = count};
}

void add_gpu_roofs() {
  add_benchmark("roof/launch", sizes.runs, [](benchmark::State& state) {
    const detail::DeviceMatrix<float, Cuda> one(Timer::get().gpu, Matrix<float>(1, 1).view());
    measure_on_gpu(state, [&] { Timer::get().gpu.run(op::Add<float>{one.view(), {}, one.view()}); }, {});
  });
  add_benchmark("roof/copy", sizes.runs, [](benchmark::State& state) {
    const Index bytes = passes(2, 2 * sizes.mlp_width).tensor_bytes;
    std::vector<double> times;
    for ([[maybe_unused]] auto iteration : state)
      state.SetIterationTime(times.emplace_back(Timer::get().copy_seconds(bytes)));
    state.counters["GB/s"] = 2 * static_cast<double>(bytes) / detail::median(times) / 1e9;
  });
}

/// A fusion and its parts are both credited with the traffic that the fusion cannot avoid.
void add_canon() {
  const Index d = sizes.width;
  const Index hidden = 2 * sizes.mlp_width;
  for (const Index cols : {d, 3 * d, hidden}) {
    const CanonCase canon{sizes.tokens, cols};
    add_case<Bf16>("canon/bf16/" + shape(sizes.tokens, cols), canon, passes(2, cols), passes(3, cols));
    add_case<float>("canon/f32/" + shape(sizes.tokens, cols), canon, passes(2, cols, 4), passes(3, cols, 4));
  }
  const Index heads = d / sizes.head_dim;
  const op::QkRotation rotation{{heads, sizes.head_dim, sizes.head_dim}, heads, heads};
  for (const bool fused : {true, false}) {
    const std::string form = fused ? "/fused" : "/unfused";
    add_case<Bf16>("norm_canon" + form, NormCanonCase{{{sizes.tokens, d}, fused}}, passes(2, d), passes(3, d));
    add_case<Bf16>("canon_rope" + form, CanonRotateCase{{{sizes.tokens, 3 * d}, fused}, rotation}, passes(2, 3 * d),
                   passes(3, 3 * d));
    add_case<Bf16>("canon_gate" + form, CanonGateCase{{{sizes.tokens, hidden}, fused}}, passes(1.5, hidden),
                   passes(2.5, hidden));
  }
}

void add_others() {
  using enum ScanCase::Family;
  const Index d = sizes.width;
  const Index tokens = sizes.tokens;
  const Index size = sizes.head_dim;
  const auto add_flops = [](const std::string& name, const auto& spec, Index count) {
    add_case<Bf16>(name, spec, {static_cast<double>(count)}, {2 * static_cast<double>(count)});
  };
  add_case<Bf16>("rms_norm", NormCase{tokens, d}, passes(2, d), passes(3, d));
  add_case<Bf16>("swiglu", ActivationCase{tokens, d}, passes(3, d), passes(5, d));
  add_flops("linear", LinearCase{tokens, d, d}, 2 * tokens * d * d);
  add_flops("experts",
            LinearCase{.rows = tokens, .inputs = d, .outputs = d / 4, .groups = equal_offsets(8, tokens / 8)},
            tokens * d * d / 2);
  add_flops("attention", AttentionCase{{0, tokens}, d / size, d / size, size}, 2 * tokens * tokens * d);
  const Index heads = d / (2 * size);  // The released linear models have 16, with keys of 128 and values of 256.
  add_flops("attention/wide_heads", AttentionCase{{0, tokens}, heads, heads, 2 * size}, 2 * tokens * tokens * d);
  const std::vector<Index> sequences = equal_offsets(4, tokens / 4);
  for (const auto& [name, family] :
       {std::pair{"scan/gla", Gla}, {"scan/gdn", GatedDeltaNet}, {"scan/mamba2", Mamba2}}) {
    const Index flops = (family == GatedDeltaNet ? 6 : 4) * tokens * d * size;
    add_flops(name, ScanCase{family, sequences, d / size, size, size}, flops);
    add_flops(std::string(name) + "/one_sequence", ScanCase{family, {0, tokens}, heads, 2 * size, 4 * size}, 4 * flops);
  }
  add_flops("scan/mamba1", SelectiveScanCase{sequences, d, 16}, 6 * tokens * d * 16);
}

template <class Sites>
struct LlamaBlock {
  const Cuda& gpu = Timer::get().gpu;
  Stack<Block<Sites>> block{
      {.width = sizes.width, .block = {{.head_dim = sizes.head_dim}, {.width = sizes.mlp_width}}}};
  Parameters<Bf16, Cuda> weights{gpu, block.layout()};
  Gradients<Bf16, Cuda> gradients{weights};
  Backprop<Bf16, Cuda> backprop{block, weights};
  Session<Bf16, Cuda> session{block, weights, {.capacity = 2 * sizes.tokens + 64, .max_chunk = sizes.tokens}};
  Random random;
  detail::DeviceMatrix<Bf16, Cuda> x{gpu, Matrix<float>::uniform(sizes.tokens, sizes.width, random).view()};
  detail::DeviceMatrix<Bf16, Cuda> y{gpu, Matrix<float>(sizes.tokens, sizes.width).view()};

  LlamaBlock() { run("forward"); }

  void run(std::string_view phase) {
    if (phase == "decode") return session.forward(x.view().row_range(0, 1), y.view().row_range(0, 1));
    if (phase == "forward") {
      session.reset();
      return session.forward(x.view(), y.view());
    }
    backprop.forward(x.view(), y.view());
    backprop.backward(x.view(), y.view(), gradients);
  }
};

void add_block() {
  for (const char* phase : {"forward", "forward_backward", "decode"}) {
    add_benchmark(std::string("llama_block/") + phase, sizes.runs, [phase](benchmark::State& state) {
      LlamaBlock<Canon<At::ABCD>> with;
      LlamaBlock<NoCanon> without;
      const auto [seconds, base] =
          time_pair(state, [&] { with.run(phase); }, [&] { return Timer::get().seconds([&] { without.run(phase); }); });
      state.counters["%canon_adds"] = 100 * (seconds / base - 1);
      state.counters["us_canon_adds"] = 1e6 * (seconds - base);
    });
  }
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  if (const char* reason = canon::Cuda::unavailable()) {
    std::cerr << "cannot time the GPU: " << reason << '\n';
    return 1;
  }
  benchmark::Initialize(&argc, argv);
  if (argc == 2 && std::string_view(argv[1]) == "--smoke") {
    bench::sizes = {16, 16, 24, 8, 64, 1};
  } else if (benchmark::ReportUnrecognizedArguments(argc, argv)) {
    return 2;
  }
  bench::add_gpu_roofs();
  bench::add_canon();
  bench::add_others();
  bench::add_block();
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return canon::detail::failed_benchmarks > 0 ? 1 : 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
