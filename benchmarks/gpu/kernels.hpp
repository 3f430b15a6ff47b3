// Single operations, each checked against the CPU before it is timed.
#pragma once

#include <canon/testing/device_kernel.hpp>
#include <canon/testing/fusion_cases.hpp>
#include <canon/testing/internal_cases.hpp>

#include "timer.hpp"

namespace bench {

using namespace canon::detail::cases;

/// Registers the forward pass of a case, and its backward pass if it has one.
template <class T = Bf16, class Case>
void add_case(const std::string& name, const std::string& dimensions, const Case& spec, const Cost& forward,
              const Cost& backward = {}) {
  using Checked = DeviceKernel<T, Cuda, Case>;
  constexpr bool has_backward = Kernel<double, Case>::has_backward;
  // The forward benchmark hands its kernel on to the backward one, which frees it.
  const auto kept = std::make_shared<std::shared_ptr<Checked>>();
  const auto add_pass = [&](const std::string& work, void (Checked::*run)(), const Cost& cost, bool keep) {
    add_benchmark(work + "/" + dimensions, sizes.runs, [=](benchmark::State& state) {
      auto kernel = std::exchange(*kept, nullptr);
      if (!kernel) {
        kernel = std::make_shared<Checked>(spec, Timer::get().gpu, 0, Cpu({.threads = 8}));
        kernel->check();
      }
      measure_on_gpu(state, {.work = work, .shape = dimensions}, [&] { (*kernel.*run)(); }, cost);
      if (keep) *kept = kernel;
    });
  };
  add_pass(name + "/forward", &Checked::forward, forward, has_backward);
  if constexpr (has_backward) add_pass(name + "/backward", &Checked::backward, backward, false);
}

/// The cost of reading or writing `count` tensors of [tokens, cols].
inline Cost passes(double count, Index cols, Index element = 2) {
  return {.tensor_bytes = sizes.tokens * cols * element, .passes = count};
}

/// For a case that arithmetic bounds, whose backward pass does `backward_share` times as much of it.
void add_flops(const std::string& name, const std::string& dimensions, const auto& spec, Index count,
               double backward_share = 2) {
  const auto flops = static_cast<double>(count);
  add_case(name, dimensions, spec, {.flops = flops}, {.flops = backward_share * flops});
}

inline void add_gpu_roofs() {
  add_benchmark("roof/launch", sizes.runs, [](benchmark::State& state) {
    const detail::DeviceMatrix<float, Cuda> one(Timer::get().gpu, Matrix<float>(1, 1).view());
    const op::Add<float> least{.a = one.view(), .y = one.view()};
    measure_on_gpu(state, {.work = "roof/launch", .shape = "1"}, [&] { Timer::get().gpu.run(least); }, {});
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
inline void add_canon() {
  const Index tokens = sizes.tokens;
  const Index d = sizes.width;
  const Index hidden = 2 * sizes.mlp_width;
  for (const auto& [site, cols] : {std::pair{"canon_a", d}, {"canon_b", 3 * d}, {"canon_d", hidden}}) {
    const CanonCase canon{.rows = tokens, .cols = cols};
    add_case(site, shape(tokens, cols), canon, passes(2, cols), passes(3, cols));
    add_case<float>(std::string(site) + "/f32", shape(tokens, cols), canon, passes(2, cols, 4), passes(3, cols, 4));
  }
  const Index heads = d / sizes.head_dim;
  const op::QkRotation rotation{{heads, sizes.head_dim, sizes.head_dim}, heads, heads};
  for (const bool fused : {true, false}) {
    const std::string form = fused ? "/fused" : "/unfused";
    add_case("norm_canon" + form, shape(tokens, d), NormCanonCase{{{tokens, d}, fused}}, passes(2, d), passes(3, d));
    add_case("canon_rope" + form, shape(tokens, 3 * d), CanonRotateCase{{{tokens, 3 * d}, fused}, rotation},
             passes(2, 3 * d), passes(3, 3 * d));
    add_case("canon_gate" + form, shape(tokens, hidden), CanonGateCase{{{tokens, hidden}, fused}}, passes(1.5, hidden),
             passes(2.5, hidden));
  }
}

/// Causal attention counts half of the scores. Its backward pass counts five products to the forward pass's two.
inline void add_attention(const std::string& name, Index head_dim) {
  const Index tokens = sizes.tokens;
  const Index heads = sizes.width / head_dim;
  const std::string dimensions = shape(tokens, heads, head_dim);
  add_flops(name, dimensions,
            AttentionCase{.offsets = {0, tokens}, .heads = heads, .kv_heads = heads, .head_dim = head_dim},
            2 * tokens * tokens * sizes.width, 2.5);
  // One token is stored in the caches, and both are read.
  add_case(name + "/decoding", dimensions,
           CachedAttentionCase{.offsets = {0, 1},
                               .heads = heads,
                               .kv_heads = heads,
                               .head_dim = head_dim,
                               .capacity = tokens,
                               .positions = {tokens - 1}},
           passes(2, sizes.width));
}

/// One sequence has the shape of the released linear models: 16 heads with keys of 128 and values of 256.
inline void add_scan(const std::string& name, ScanCase::Family family) {
  const Index tokens = sizes.tokens;
  const Index size = sizes.head_dim;
  const Index heads = sizes.width / size;
  const Index flops = (family == ScanCase::Family::GatedDeltaNet ? 6 : 4) * tokens * sizes.width * size;
  add_flops(name, shape(tokens, heads / 2, 2 * size, 4 * size),
            ScanCase{family, {0, tokens}, heads / 2, 2 * size, 4 * size}, 4 * flops);
  add_flops(name + "/four_sequences", shape(tokens, heads, size, size),
            ScanCase{family, equal_offsets(4, tokens / 4), heads, size, size}, flops);
}

/// Those that have a peer come first, in case the time runs out.
inline void add_others() {
  using enum ScanCase::Family;
  const Index d = sizes.width;
  const Index tokens = sizes.tokens;
  add_attention("attention", 2 * sizes.head_dim);
  add_scan("gdn", GatedDeltaNet);
  add_attention("attention/narrow_heads", sizes.head_dim);
  add_scan("gla", Gla);
  add_scan("mamba2", Mamba2);
  add_case("rms_norm", shape(tokens, d), NormCase{tokens, d}, passes(2, d), passes(3, d));
  add_case("swiglu", shape(tokens, d), ActivationCase{tokens, d}, passes(3, d), passes(5, d));
  add_flops("linear", shape(tokens, d, d), LinearCase{tokens, d, d}, 2 * tokens * d * d);
  add_flops("experts", shape(tokens, d, d / 4),
            LinearCase{.rows = tokens, .inputs = d, .outputs = d / 4, .groups = equal_offsets(8, tokens / 8)},
            tokens * d * d / 2);
  add_flops("mamba1", shape(tokens, d, 16), SelectiveScanCase{equal_offsets(4, tokens / 4), d, 16},
            6 * tokens * d * 16);
}

}  // namespace bench
