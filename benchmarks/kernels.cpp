// Each kernel, checked against its plain reference and then timed.
#include <canon/testing/form_cases.hpp>
#include <canon/testing/fusion_cases.hpp>
#include <canon/testing/internal_cases.hpp>

#include "suites.hpp"

namespace bench {
namespace {

using namespace canon::detail::cases;

Cost passes(double count, Index rows, Index cols, Index flops_each = 0) {
  return {static_cast<double>(flops_each * rows * cols), rows * cols * 4, count};
}
Cost flops(auto count) { return {.flops = static_cast<double>(count)}; }

void add_canon() {
  // The first three are the released models' widths. The last is Canon-D in the medium model.
  for (const auto& [rows, cols] : {std::pair<Index, Index>{8192, 2048}, {3000, 6144}, {2048, 11264}, {1024, 2752}}) {
    add_kernel("canon/" + shape(rows, cols), CanonCase{rows, cols}, passes(2, rows, cols, 8),
               passes(3, rows, cols, 16));
    add_kernel("channels_first/" + shape(rows, cols), ChannelsFirstCase{.channels = cols, .tokens = rows},
               passes(2, rows, cols, 8), passes(3, rows, cols, 16));
  }
  add_kernel("canon_silu/1024x2048", CanonCase{.rows = 1024, .cols = 2048, .residual = false, .silu = true},
             passes(2, 1024, 2048), passes(3, 1024, 2048));
}

/// In low rank, a tap takes `rank` multiply-adds to form and one to use. The backward pass takes as many for dx, as
/// many for the gradients of the basis and the fixed taps, and `rank` for that of the codes.
void add_dynamic_taps() {
  constexpr Index rank = 16;
  // Canon-B in the medium model, and in the released ones.
  for (const auto& [rows, cols] : {std::pair<Index, Index>{1024, 1536}, {3000, 6144}}) {
    const Index forward = 2 * (rank + 1) * 4 * rows * cols;
    add_kernel("dynamic_taps/rank16/" + shape(rows, cols), DynamicTapsCase{.rows = rows, .cols = cols, .rank = rank},
               flops(forward), flops(2 * forward + 2 * rank * 4 * rows * cols));
    add_kernel("dynamic_taps/head64/" + shape(rows, cols), DynamicTapsCase{.rows = rows, .cols = cols, .head_size = 64},
               passes(2, rows, cols, 12), passes(3, rows, cols, 24));
  }
}

/// `x_time` is the fusion's time over that of its parts, on the medium model's shapes.
template <class Case>
void add_fusion(const std::string& name, const Case& fusion) {
  using Subject = Kernel<float, Case>;
  for (const auto& [pass, member] : {std::pair{"/forward", &Subject::forward}, {"/backward", &Subject::backward}}) {
    add_benchmark("fusion/" + name + pass, 101, [fusion, run = member](benchmark::State& state) {
      Case parts = fusion;
      parts.fused = false;
      Subject apart(parts);
      Subject fused(fusion);
      for (Subject* kernel : {&apart, &fused}) kernel->check(true);
      compare(state, [&] { (apart.*run)(); }, [&] { (fused.*run)(); });
    });
  }
}

void add_fusions() {
  const auto canon = [](Index cols) { return FusionCase{{.rows = 1024, .cols = cols, .offsets = {0, 512, 1024}}}; };
  add_fusion("norm_canon", NormCanonCase{canon(512)});
  add_fusion("canon_rope", CanonRotateCase{canon(1536), {{8, 64, 64}, 8, 8}});
  add_fusion("canon_gate", CanonGateCase{canon(2752)});
}

void add_elementwise() {
  constexpr Index rows = 8192;
  constexpr Index cols = 1024;
  const auto add_rows = [](const std::string& name, const auto& spec, double forward, double backward,
                           Index flops_each = 0) {
    add_kernel(name + "/" + shape(rows, cols), spec, passes(forward, rows, cols, flops_each),
               passes(backward, rows, cols, 3 * flops_each));
  };
  std::vector<Token> tokens(rows);
  for (Index t = 0; t < rows; ++t) tokens[t] = static_cast<Token>(t * 37 % cols);
  add_rows("add", AddCase{rows, cols}, 3, 0);
  add_rows("rms_norm", NormCase{rows, cols}, 2, 3, 4);
  add_rows("swiglu", ActivationCase{rows, cols}, 3, 5);
  add_rows("geglu", ActivationCase{rows, cols, Activation::Gelu}, 3, 5);
  add_rows("softplus", SoftplusCase{rows, cols}, 2, 3);
  add_rows("scale_heads", ScaleHeadsCase{rows, 16, 64}, 2, 3);
  add_rows("rope", RotateCase{rows, cols, {16, 64, 64}}, 2, 2);
  add_rows("embedding", EmbeddingCase{cols, cols, tokens}, 2, 3);
  add_rows("cross_entropy", CrossEntropyCase{cols, tokens}, 2, 0);
  add_rows("memory_gate", MemoryGateCase{rows, cols}, 4, 7);
  add_rows("hyper_connections", HyperConnectionCase{rows, cols / 4}, 2.5, 3.75);
  add_rows("adamw", AdamWCase{rows * cols}, 8, 0);
}

void add_products() {
  for (const auto& [rows, inputs, outputs] :
       {std::array<Index, 3>{1024, 512, 2752}, {1024, 1376, 512}, {2048, 128, 704}}) {
    const Index count = 2 * rows * inputs * outputs;
    add_kernel("linear/" + shape(rows, inputs, outputs), LinearCase{rows, inputs, outputs}, flops(count),
               flops(2 * count));
  }
  for (const Index rows : {1, 4})
    add_kernel("linear/" + shape(rows, 2048, 8192), LinearCase{rows, 2048, 8192}, passes(1, 2048, 8192, 2 * rows));
  const LinearCase experts{.rows = 2048, .inputs = 512, .outputs = 704, .groups = equal_offsets(8, 256)};
  add_kernel("experts/8x256x512x704", experts, flops(2.0 * 2048 * 512 * 704), flops(4.0 * 2048 * 512 * 704));

  // Only the causal half of the scores counts, and the scores that the backward pass recomputes do not.
  for (const auto& [tokens, size] : {std::pair<Index, Index>{512, 64}, {2048, 128}}) {
    const Index count = 2 * tokens * tokens * 512;
    add_kernel("attention/" + shape(tokens, 512 / size, size), AttentionCase{{0, tokens}, 512 / size, 512 / size, size},
               flops(count), flops(2 * count));
  }
}

/// FLOPs are those of a form's products with the state and, in a chunk of 32, the causal half of those among its
/// tokens. What the backward pass recomputes does not count. To compare the two forms, compare their times.
void add_scans() {
  using enum ScanCase::Family;
  constexpr Index tokens = 1024;
  for (const auto& [name, family] : {std::pair{"gla", Gla}, {"gdn", GatedDeltaNet}, {"mamba2", Mamba2}}) {
    for (const Index size : {64, 128}) {
      const Index count = (family == GatedDeltaNet ? 6 : 4) * tokens * 512 * size;
      const std::string label = std::string("scan/") + name + "/" + shape(tokens, 512 / size, size);
      ScanCase spec{family, {0, tokens}, 512 / size, size, size, 512 / size, op::ScanMethod::Chunked};
      const Index within = (family == GatedDeltaNet ? 4 : 2) * tokens * 512 * 32;
      add_kernel(label + "/chunked", spec, flops(count + within), flops(2 * (count + within)));
      spec.method = op::ScanMethod::Recurrent;
      add_kernel(label + "/recurrent", spec, flops(count));
    }
  }
  add_kernel("scan/mamba1/1024x1024x16", SelectiveScanCase{{0, tokens}, 1024, 16}, flops(6.0 * tokens * 1024 * 16),
             flops(12.0 * tokens * 1024 * 16));
}

}  // namespace

void add_kernels() {
  add_canon();
  add_dynamic_taps();
  add_fusions();
  add_elementwise();
  add_products();
  add_scans();
}

}  // namespace bench
