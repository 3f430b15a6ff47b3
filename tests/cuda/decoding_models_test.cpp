// Whole models decoding with the fusions of ops/decoding.hpp, and what users' policies and kernels see of those.
#include "graph.hpp"
#include "hazards/models.hpp"

using namespace canon;
using namespace canon::testing;

namespace {

/// Every mixer that has a fused step, with each form of gate, convolution and bias.
const DynamicModel& decoding_model() {
  const MlpSpec mlp{.options = {.width = 16}};
  const NoChannelMixer::Options none;
  const CanonSettings abcd;
  static const DynamicModel model(
      {.vocab = 11,
       .width = 16,
       .layers = 6,
       .block = {{AttentionSpec{.heads = 2, .bias = true}, MlpSpec{.options = {.width = 8, .bias = true}}, abcd},
                 {GatedDeltaNetOptions{.heads = 2, .expand_v = 1, .value_heads = 4}, mlp, abcd},
                 {GatedDeltaNetOptions{.conv = false, .gate_rank = 0}, none, abcd},
                 {GlaOptions{.heads = 2, .kv_heads = 1},
                  ExpertsSpec{.options = {.count = 2, .top_k = 2, .width = 8}},
                  {.sites = At::ABC}},
                 {GlaOptions{.output_gate = false}, none},
                 {Mamba2Options{.heads = 8, .state_size = 8, .groups = 2, .bias = true}, none, abcd}}});
  return model;
}

/// Runs some ragged calls, and returns all their logits.
template <class T, class Device>
Matrix<Accum<T>> ragged_decoding(const Device& device) {
  using Indices = hazards::Indices;
  const std::vector<std::pair<Indices, Indices>> calls{{{0, 5, 7}, {2, 0}},
                                                       {{0, 1, 2, 3}, {0, 1, 2}},
                                                       {{0, 1, 1, 2}, {2, 1, no_slot}},
                                                       {{0, 3, 4}, {1, 0}},
                                                       {{0, 1}, {2}}};
  const std::vector<Token> tokens = random_tokens(17, 11);
  hazards::Embedded<T, Device> own(device, decoding_model(), {.batch = 3, .capacity = 8, .max_chunk = 3});
  Arena memory(Device::allocate);
  const View<T> logits = memory.matrix<T>(17, 11);
  for (Index first = 0; const auto& [offsets, slots] : calls) {
    own.session.forward(std::span(tokens).subspan(first, offsets.back()), logits.row_range(first, offsets.back()),
                        {.offsets = offsets, .slots = slots});
    first += offsets.back();
  }
  return downloaded(device, logits);
}

/// Doubles the result of the mixer that it derives from.
struct DoubledAttention : Attention<Rope> {
  using Attention::Attention;
  auto operator()(auto& ctx, auto x, const auto& site) const -> decltype(x) {
    const auto y = Attention::operator()(ctx, x, site);
    return add(ctx, y, y);
  }
};

/// Copies the result of the mixer that it holds, straight on the device's stream.
struct CopiedMlp {
  using Slot = ChannelMixerSlot;
  using Options = MlpOptions;
  SwiGlu inner;

  CopiedMlp(const Scope& scope, const Options& options) : inner(scope, options) {}
  auto operator()(auto& ctx, auto x, const auto& site) const {
    const auto y = inner(ctx, x, site);
    const auto copied = ctx.tensor(y.rows(), y.cols());
    if (!ctx.arena.is_measuring()) ctx.weights.device().copy(copied.view, y.view);
    return copied;
  }
};

/// x + 2 · branch(x)
struct DoubledResidual : Residual {
  using Residual::Residual;
  auto operator()(auto& ctx, auto x, const auto& branch) const -> decltype(x) {
    const auto y = branch(x);
    return add(ctx, add(ctx, x, y), y);
  }
};

void check_decodes_as_cpu(const auto& model) {
  const std::vector<Token> tokens = random_tokens(3, 11);
  const auto expected = logits_of(model, lively_weights<float>(model.layout()), tokens);
  const auto actual = logits_of(model, lively_weights<float>(model.layout(), {}, test_device()), tokens, {1});
  CHECK(relative_difference(actual.view(), expected.view()) < hazards::tolerance);
}

/// How often a user's kernel for `Op` is offered a call, while the model decodes a token.
template <class Op, class Device>
int offers_of(const Device& device) {
  int offers = 0;
  KernelOverrides<Device> kernels;
  kernels.template set<Op>([&](const Op& /*op*/, const Device& /*device*/) {
    ++offers;
    return false;
  });
  const Layout& layout = decoding_model().layout();
  logits_of(decoding_model(), lively_weights<float>(layout, {}, device.with_kernels(kernels)), random_tokens(1, 11));
  return offers;
}

}  // namespace

TEST_CASE("models decode ragged batches as the CPU does, through the fused kernels") {
  if (no_card()) return;
  const Matrix<float> expected = ragged_decoding<float>(Cpu{});
  set_thread_order(2);
  const std::vector<std::string> launched = kernels_run_by([&] {
    CHECK(relative_difference(ragged_decoding<float>(test_device()).view(), expected.view()) < hazards::tolerance);
  });
  for (const char* kernel : {"product_of_few_rows", "scan_step", "canon_pair_step", "norm_gate_forward"}) {
    CAPTURE(kernel);
    CHECK((!is_emulated() || std::ranges::count(launched, kernel) > 0));
  }
  CHECK(std::ranges::count(launched, "scan_step_simple") == 0);
  set_thread_order(1);
  // Each of nine sublayers rounds its weights and a few tensors by up to 2^-11.
  CHECK(relative_difference(ragged_decoding<F16>(test_device()).view(), expected.view()) < 9 * 4 * 0x1p-11);
}

TEST_CASE("a replayed graph of the fused kernels decodes as the CPU does", "[models]") {
  if (no_card()) return;
  const Cuda& gpu = test_device();
  const std::vector<Token> tokens = random_tokens(5, 11);
  const auto expected = logits_of(decoding_model(), lively_weights<float>(decoding_model().layout()), tokens);
  hazards::Embedded<float, Cuda> own(gpu, decoding_model(), {.batch = 2, .capacity = 5, .max_chunk = 1});
  Arena memory(Cuda::allocate);
  const View<Token> ids = memory.matrix<Token>(1, 2);
  const View<float> logits = memory.matrix<float>(2, 11);
  const Graph step(gpu, [&] {
    own.session.forward(DeviceTokens{{ids.data, 2}}, logits,
                        {.offsets = hazards::Indices{0, 1, 2}, .slots = hazards::Indices{no_slot, 1}});
  });
  for (Index t = 0; t < 5; ++t) {
    gpu.upload(ids, {std::array{tokens[0], tokens[t]}.data(), 1, 2});
    step.replay();
    const Matrix<float> actual = downloaded(gpu, logits);
    CHECK(relative_difference(actual.view().row_range(0, 1), expected.view().row_range(0, 1)) < hazards::tolerance);
    CHECK(relative_difference(actual.view().row_range(1, 1), expected.view().row_range(t, 1)) < hazards::tolerance);
  }
}

TEST_CASE("policies that derive from the library's or wrap them are not fused away", "[models]") {
  if (no_card()) return;
  check_decodes_as_cpu(LanguageModel<Block<DoubledAttention, CopiedMlp>>({.vocab = 11, .width = 16}));
  check_decodes_as_cpu(LanguageModel<Block<NoChannelMixer, DoubledResidual>>({.vocab = 11, .width = 16}));
}

TEST_CASE("a user's kernel for a part of a fusion gets the calls that it gets on the CPU", "[models]") {
  if (no_card()) return;
  const auto check_part = []<class Op>(std::type_identity<Op>) {
    const int on_cpu = offers_of<Op>(Cpu{});
    CHECK(on_cpu > 0);
    CHECK(offers_of<Op>(test_device()) == on_cpu);
  };
  check_part(std::type_identity<op::Add<float>>{});
  check_part(std::type_identity<op::LinearForward<float>>{});
  check_part(std::type_identity<op::CanonForward<float>>{});
  check_part(std::type_identity<op::NormForward<float>>{});
  check_part(std::type_identity<op::ActivationForward<float>>{});
  check_part(std::type_identity<op::ScanForward<float>>{});
}
