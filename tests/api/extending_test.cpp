// Policies and kernels of a user's own, and the tools that test them.
#include <canon/playground.hpp>
#include <canon/testing/device_kernel.hpp>
#include <canon/testing/fusion_cases.hpp>
#include <canon/testing/mixer_suite.hpp>

#include "support/test.hpp"

#ifdef CANON_HAS_BENCHMARK
#include <canon/testing/benchmark.hpp>
static_assert(requires(benchmark::State& state, std::function<void()> work, canon::testing::CanonCase spec) {
  canon::testing::add_benchmarks();
  canon::testing::measure(state, work, canon::testing::Cost{.flops = 1, .tensor_bytes = 4, .passes = 2, .bytes = 8});
  canon::testing::compare(state, work, work, 2);
  canon::testing::add_benchmark("name", 3, std::function<void(benchmark::State&)>());
  canon::testing::add_kernel("name", spec, {}, {}, canon::Cpu{});
});
#endif

using namespace canon;
using namespace canon::testing;

namespace {

struct Windowed {
  struct Options {};
  Windowed(const Scope& /*scope*/, const Heads& heads, Options /*options*/) : size(heads.size) {}
  op::DistanceRule rule() const { return {.window = size, .alibi = true, .masked_heads = 0}; }
  static op::Rotation rotation() { return {}; }
  Index size;
};

/// Has no use but to call everything that a mixer can.
struct Everything {
  using Slot = TokenMixerSlot;
  struct Options {};
  static constexpr Recipe recipe{.matrices = Recipe::Matrices::FanIn, .deviation = 0.1, .mlp_ratio = 1};

  Index d;
  Linear in;
  RmsNorm norm;
  ShortConv short_conv;
  Param taps, bias, decay, out;
  State history;
  KeyValueCache cache;
  Scan scan;

  Everything(const Scope& scope, Options /*options*/)
      : d(scope.check_size("width", scope.width)), in(scope, {{"a", d}, {"b", d, Init::normal(0.1)}}, d),
        norm(scope, "norm", d), short_conv(scope, {{"conv", d}}, 2, Init::fan_in(2)),
        taps((scope / "own").param(Role::Taps, "taps", d, 3, Init::uniform(0.5))),
        bias(scope.vector("bias", d, Init::constant(0))), decay(scope.vector("decay", d, Init::log_of_uniform(1, 2))),
        out(scope.param("out", d, d, scope.output_init(d))), history(scope.state(2, d)),
        cache(scope, Heads{.count = 1, .kv_count = 1, .size = d}, 0),
        scan(scope, op::ScanForm{.heads = 1, .key_dim = d, .value_dim = d, .decay_per_channel = true}) {
    scope.expect(scope.layer < scope.layers, "no such layer");
    scope.count(Work{.flops = 1, .flops_per_key = 1, .window = 0});
  }

  Index site_width() const { return 2 * d; }

  template <class T, class D>
  Tensor<T> operator()(Context<T, D>& ctx, Tensor<T> x, const auto& site) const {
    const auto [a, b] = site(ctx, in(ctx, x)).split(d, d);
    const Tensor<T> q =
        copy(ctx, conv(ctx, a, taps, history, ConvOptions{.bias = bias, .residual = true, .silu = true}));
    rotate(ctx, q, op::Rotation{.heads = 1, .head_dim = d, .channels = 2, .theta = 100});
    const Tensor<T> k = rms_norm(ctx, b, {}, op::Norm{.eps = 0.1, .groups = 2, .scale = 0.3, .offset = 0});
    const Tensor<T> step = softplus(ctx, b, bias, op::Softplus{.inner = 1, .outer = 0.5, .low = 0, .high = 100});
    const Tensor<T> scanned = scan(ctx, q, k, short_conv(ctx, a), scale_heads(ctx, step, decay, op::Factor::MinusExp));
    const Tensor<T> mixed = add(ctx, norm(ctx, scanned), attend(ctx, q, k, x, d, {}, cache));
    const Tensor<T> y = ctx.tensor(x.rows(), x.cols());
    ctx.run(op::Add<T>{.a = mixed.view, .b = {}, .y = y.view});
    ctx.record([=](Tape<T, D>& tape) { tape.run(op::Add<T>{.a = tape.gradient(y), .y = tape.overwrite(mixed)}); });
    return linear(ctx, glu(ctx, y, activate(ctx, a, Activation::Sigmoid), Activation::Gelu), out);
  }
};

/// The three fusions, spelled out by their fields.
template <class T>
void run_fusions(const auto& run, const Operands<T>& o) {
  const op::NormForward<T> norm{.x = o.in[0], .gain = {}, .y = o.in[2], .norm = {}};
  const op::CanonForward<T> first{.x = o.in[2],
                                  .taps = o.in[1],
                                  .y = o.in[3],
                                  .history = {},
                                  .bias = {},
                                  .residual = true,
                                  .silu = false,
                                  .sequences = {}};
  const op::QkRotation rotation{.query = {1, 2, 2}, .first_key_head = 1, .key_heads = 1};
  const op::ActivationForward<T> gate{
      .x = o.in[3].columns(0, 2), .value = o.in[3].columns(2, 2), .y = o.y, .function = Activation::Silu};
  run(op::NormCanonForward<T>{.norm = norm, .canon = first});
  run(op::CanonRotateForward<T>{.canon = {o.in[3], o.in[1], o.in[2]}, .rotation = rotation, .positions = {}});
  run(op::CanonGateForward<T>{.canon = first, .gate = gate});
}

struct OwnCase {
  static Shapes shapes() {
    const Operand scratch{.rows = 9, .cols = 4, .low = -1, .high = 1, .gradient_added = false, .scratch = true};
    return {.inputs = {{9, 4}, parameter(4, 4), scratch, scratch}, .output = {9, 2}, .saved = {}, .in_place = false};
  }
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    run_fusions(run, o);
  }
};

}  // namespace

// The cases below run these. This holds their fields' names and order.
static_assert(requires(View<float> v, op::CanonBackward<float> canon, op::NormBackward<float> norm,
                       op::ActivationBackward<float> gate, op::AttentionInputs<float> in, op::ScanTensors<float> all) {
  op::CanonBackward<float>{.x = v,
                           .taps = v,
                           .dy = v,
                           .dx = v,
                           .dtaps = v,
                           .history = v,
                           .bias = v,
                           .residual = true,
                           .silu = true,
                           .sequences = {},
                           .dbias = v,
                           .dhistory = v};
  op::NormBackward<float>{.x = v, .gain = v, .dy = v, .dx = v, .dgain = v, .norm = {}, .add_to_dx = true};
  op::ActivationBackward<float>{.x = v, .value = v, .dy = v, .dx = v, .dvalue = v, .function = Activation::Gelu};
  op::NormCanonBackward<float>{.again = {}, .canon = canon, .norm = norm};
  op::CanonRotateBackward<float>{.dy = v, .rotation = {}, .canon = canon};
  op::CanonGateBackward<float>{.again = {}, .gate = gate, .canon = canon};
  op::Rotate<float>{.x = v, .rotation = {}, .sequences = {}, .positions = {}, .inverse = true};
  op::LinearForward<float>{
      .x = v, .weight = op::Weight{.slices = {}, .experts = 1, .groups = nullptr}, .y = v, .bias = v};
  op::LinearBackward<float>{.x = v, .weight = {}, .dy = v, .dx = v, .dweight = v, .dbias = v, .add_to_dx = true};
  op::AttentionInputs<float>{.q = v, .k = v, .v = v, .head_dim = 1, .rule = {}, .sequences = {}};
  op::AttentionForward<float>{.in = in, .y = v, .log_sum_exp = v, .key_cache = v, .value_cache = v, .positions = {}};
  op::AttentionBackward<float>{.in = in, .y = v, .log_sum_exp = v, .dy = v, .dq = v, .dk = v, .dv = v};
  op::ScanTensors<float>{.q = v, .k = v, .v = v, .g = v, .beta = v};
  op::ScanForward<float>{
      .in = {}, .form = {}, .y = v, .sequences = {}, .state = v, .checkpoints = v, .method = op::ScanMethod::Chunked};
  op::ScanBackward<float>{.in = {}, .form = {}, .dy = v, .sequences = {}, .checkpoints = v, .gradients = all};
});
static_assert(op::first_checkpoint(1, op::checkpoint_interval) == 2);
static_assert(Position<Windowed> && suite_width == 16);
static_assert(requires(const std::vector<Overrides>& extremes) { check_mixer<Gla>({}, extremes); });

TEST_CASE("api: a mixer of one's own") {
  CHECK_NOTHROW(check_mixers<Everything, NoChannelMixer>("no channel mixer"));
  const auto model = LanguageModel<Block<Everything, NoChannelMixer, DynamicCanon>>({.vocab = 7, .width = 4});
  const Overrides overrides = strong_decay(-20);
  CHECK_NOTHROW(ModelChecks(model, overrides).causality());
  const auto weights = lively_weights<double>(model.layout(), overrides);
  const std::vector<Token> tokens = random_tokens(5, 7, 1);
  const Matrix<double> whole = logits_of(model, weights, tokens);
  Matrix<double> pieces = downloaded(Cpu{}, logits_of(model, weights, tokens, {2}).view());
  CHECK((difference(pieces.view(), whole.view()) < 1e-12 && relative_difference(pieces.view(), whole.view()) < 1e-12));
  add_scaled(pieces.view(), -1, whole.view());
  CHECK(inner_product(pieces.view(), pieces.view()) < 1e-20);
}

TEST_CASE("api: kernels as cases") {
  const auto check = []<class Case>(const Case& spec) { CHECK_NOTHROW(Kernel<float, Case>(spec, Cpu{}, 1).check()); };
  const CanonCase canon{
      .rows = 9, .cols = 8, .taps = 4, .bias = true, .residual = true, .silu = false, .offsets = {0, 9}};
  const FusionCase fusion{.canon = canon, .fused = true};
  check(OwnCase{});
  check(NormCanonCase{fusion});
  check(CanonRotateCase{fusion, {{1, 4, 4}, 1, 1}});
  check(CanonGateCase{fusion, Activation::Gelu});
  check(LinearCase{.rows = 2, .inputs = 3, .outputs = 4, .bias = true, .groups = {}});
  check(NormCase{.rows = 2, .cols = 3, .norm = {}, .gain = true});
  check(ActivationCase{.rows = 2, .cols = 3, .function = Activation::Silu, .gated = true, .reach = 2});
  check(AddCase{.rows = 2, .cols = 3});
  check(RotateCase{.rows = 2, .cols = 2, .rotation = {1, 2, 2}, .offsets = {}});
  check(AttentionCase{.offsets = {0, 3}, .heads = 2, .kv_heads = 1, .head_dim = 2, .rule = {}});
  check(ScanCase{.family = ScanCase::Family::Mamba2, .offsets = {0, 3}, .heads = 1, .key_dim = 2, .value_dim = 2});
  CHECK_NOTHROW(DeviceKernel<float, Cpu, CanonCase>(canon, Cpu{}).check());
}

// examples/own_playground runs these.
static_assert(requires(playground::Models models, char** argv) {
  models.add<Block<Everything>>("everything", {.mlp = {.width = 8}});
  { playground::run_command(0, argv, models) } -> std::same_as<int>;
});
