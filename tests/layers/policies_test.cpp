#include <canon/model/dynamic_model.hpp>
#include <canon/model/type_name.hpp>
#include <canon/testing/model_checks.hpp>
#include <numbers>

#include "support/test.hpp"

using namespace canon;
using namespace canon::testing;

static_assert(std::same_as<Block<>, Block<Residual, NoCanon, SwiGlu, Attention<Rope>>>);
static_assert(
    std::same_as<Block<Canon<At::A | At::C>, Gla, NoChannelMixer>, Block<NoChannelMixer, Gla, Canon<At::AC>>>);
static_assert(std::same_as<Canon<At::B, WithSilu, Taps<3>>, Canon<At::B, Taps<3>, WithSilu>>);
static_assert(std::same_as<Canon<At::B, Taps<4>>, Canon<At::B>>);

namespace {

template <class... Policies>
using Small = LanguageModel<Block<Policies...>>;

template <class Sites>
void check_same_as_dynamic(const CanonSettings& settings) {
  const Small<Sites> fixed({.vocab = 9, .width = 8, .layers = 2});
  const Small<DynamicCanon> chosen({.vocab = 9, .width = 8, .layers = 2, .block = {.canon = settings}});
  const DynamicModel loaded(describe(fixed));
  CHECK(describe(fixed) == describe(chosen));
  const auto weights = lively_weights<float>(fixed.layout());
  const std::vector<Token> tokens = random_tokens(20, 9);
  CHECK(difference(logits_of(fixed, weights, tokens).view(), logits_of(chosen, weights, tokens).view()) == 0);
  CHECK(difference(logits_of(fixed, weights, tokens).view(), logits_of(loaded, weights, tokens).view()) == 0);
}

struct Summary {
  double low = 1e9, high = -1e9, deviation = 0;
};

template <class M>
Summary initial(const std::string& name) {
  static const M model({.vocab = 64, .width = 256});
  static Parameters<double> weights(Cpu{}, model.layout());
  Matrix<double> values(weights.writable(name.starts_with("model.") ? name : "model.layers.0." + name));
  Summary summary{
      .deviation = std::sqrt(inner_product(values.view(), values.view()) / static_cast<double>(values.view().size()))};
  values.apply([&](double value) {
    summary = {std::min(summary.low, value), std::max(summary.high, value), summary.deviation};
    return value;
  });
  return summary;
}

bool is_uniform(Summary s, double bound) {
  return s.low > -bound && s.high < bound && near(s.deviation, bound / std::numbers::sqrt3, 0.05 * bound);
}
bool is_normal(Summary s, double deviation) {
  return near(s.deviation, deviation, 0.08 * deviation) && s.high > 2 * deviation;
}
bool are_step_biases(Summary s) {
  return std::log1p(std::exp(s.low)) >= 0.001 && std::log1p(std::exp(s.high)) <= 0.1 && s.low < s.high;
}

}  // namespace

TEST_CASE("run-time Canon gives the numbers of the static type") {
  check_same_as_dynamic<NoCanon>({.sites = At::None});
  check_same_as_dynamic<Canon<At::AC, WithoutResidual, Frozen>>({.sites = At::AC, .residual = false, .frozen = true});
  check_same_as_dynamic<Canon<At::ABCD, Taps<3>, WithSilu, WithBias>>({.taps = 3, .silu = true, .bias = true});
}

TEST_CASE("each site has its own width, and an absent one has nothing") {
  for (unsigned bits = 0; bits < 16; ++bits) {
    const At sites = static_cast<At>(bits);
    const Small<DynamicCanon> model(
        {.vocab = 9, .width = 16, .block = {{.heads = 4, .kv_heads = 1}, {.width = 20}, {sites}}});
    const auto width = [&](At site, Index channels) { return contains(sites, site) ? channels : 0; };
    CHECK(model.layout().canon_parameter_count() ==
          4 * (width(At::A, 16) + width(At::B, 24) + width(At::C, 16) + width(At::D, 40)));
    CHECK(std::ssize(model.layout().states()) == 2 + std::popcount(bits));
  }
  CHECK(Small<Canon<>, Mlp<>>({.vocab = 9, .width = 64}).layout().canon_parameter_count() == Index{4} * (5 * 64 + 256));
}

TEST_CASE("Llama starts as it was trained, or as its config says") {
  using M = presets::LlamaCanon;
  CHECK(is_uniform(initial<M>("mlp.canonD.weight"), 0.5));
  CHECK(is_normal(initial<M>("self_attn.q_proj.weight"), 1.0 / 16));
  CHECK(initial<M>("self_attn.q_proj.weight").high <= 3.0 / 16);
  CHECK(is_normal(initial<M>("mlp.down_proj.weight"), 1 / std::sqrt(704.0)));
  CHECK(is_normal(initial<M>("model.embed_tokens.weight"), 1.0 / 16));
  CHECK(initial<M>("input_layernorm.weight").low == 1);

  const M configured({.vocab = 64, .width = 64, .init_deviation = 0.02});
  const Matrix<double> head(Parameters<double>(Cpu{}, configured.layout()).writable("lm_head.weight"));
  CHECK(near(std::sqrt(inner_product(head.view(), head.view())) / 64, 0.02, 0.001));
}

TEST_CASE("the linear mixers start from their published values") {
  using presets::GdnCanon, presets::Mamba2Canon;
  CHECK(is_normal(initial<presets::Gla>("self_attn.gk_proj.1.weight"), 0.0707));
  CHECK(is_normal(initial<GdnCanon>("self_attn.g_proj.0.weight"), 0.0707));
  CHECK(is_normal(initial<GdnCanon>("self_attn.v_conv1d.weight"), 0.02));
  CHECK(is_normal(initial<GdnCanon>("mlp.up_proj.weight"), 0.02));
  CHECK(is_uniform(initial<GdnCanon>("canonA.weight"), 0.5));
  CHECK(initial<GdnCanon>("self_attn.A_log").high < std::log(16));
  CHECK(are_step_biases(initial<GdnCanon>("self_attn.dt_bias")));

  CHECK(is_normal(initial<Mamba2Canon>("model.embed_tokens.weight"), 0.1));
  CHECK(is_uniform(initial<Mamba2Canon>("self_attn.in_proj.weight"), 1.0 / 16));
  CHECK(is_uniform(initial<Mamba2Canon>("self_attn.conv1d.bias"), 0.5));
  CHECK(initial<Mamba2Canon>("self_attn.A_log").low > 0);
  CHECK(initial<Mamba2Canon>("self_attn.D").low == 1);
  CHECK(are_step_biases(initial<Mamba2Canon>("self_attn.dt_bias")));
  CHECK(are_step_biases(initial<Small<Mamba1>>("self_attn.dt_proj.bias")));
  CHECK(near(initial<Small<Mamba1>>("self_attn.A_log").high, std::log(16), 1e-12));

  const Stack<Block<Mamba2>> alone({.width = 256});
  const Matrix<double> decays(Parameters<double>(Cpu{}, alone.layout()).writable("model.layers.0.self_attn.A_log"));
  CHECK(*std::max_element(decays.view().data, decays.view().data + 8) == initial<Mamba2Canon>("self_attn.A_log").high);
}

TEST_CASE("presets at the released size have the released parameter counts") {
  const auto count = []<class M>(std::type_identity<M>) {
    return M({.vocab = 32000, .width = 2048, .layers = 24}).layout().parameter_count();
  };
  CHECK(count(std::type_identity<presets::GlaCanon>{}) == 1345183744);
  CHECK(count(std::type_identity<presets::GdnCanon>{}) == 1345135360);
  CHECK(count(std::type_identity<presets::Mamba2Canon>{}) == 1354302592);
}

TEST_CASE("the quarter forms of RoPE rotate their share") {
  Layout layout;
  const Scope scope(layout, 64);
  const auto share = []<class P>(const P& position) {
    return std::pair{position.describe().heads, position.describe().channels};
  };
  CHECK(share(QuarterRope(scope, {8, 8, 16}, {})) == std::pair<Index, Index>{4, 8});
  CHECK(share(QuarterHeadsRope(scope, {8, 8, 16}, {})) == std::pair<Index, Index>{2, 16});
  CHECK(share(QuarterChannelsRope(scope, {8, 8, 16}, {})) == std::pair<Index, Index>{8, 4});
  CHECK(HardAlibi(scope, {7, 7, 4}, {}).rule().masked_heads == 3);
  CHECK_ERROR("whole groups of 4", QuarterHeadsRope(scope, {8, 2, 16}, {}));
}

TEST_CASE("one expert is the dense MLP") {
  const Small<> dense({.vocab = 9, .width = 8});
  const Small<Experts<>> sparse({.vocab = 9, .width = 8, .block = {.mlp = {.count = 1, .top_k = 1}}});
  Parameters<double> dense_weights(Cpu{}, dense.layout());
  Parameters<double> sparse_weights(Cpu{}, sparse.layout());
  for (const std::string name : {"gate_proj.weight", "up_proj.weight", "down_proj.weight"}) {
    Cpu{}.copy(sparse_weights.writable("model.layers.0.mlp.experts.0." + name),
               dense_weights.writable("model.layers.0.mlp." + name));
  }
  const std::vector<Token> tokens = random_tokens(20, 9);
  CHECK(difference(logits_of(dense, dense_weights, tokens).view(), logits_of(sparse, sparse_weights, tokens).view()) <
        1e-14);
}

TEST_CASE("schedules repeat their blocks with their own options") {
  using Net = LanguageModel<Cycle<Block<>, Repeat<2, Cycle<Block<GatedDeltaNet>, Block<>>>>>;
  const Net net({.vocab = 9, .width = 8, .layers = 8, .block = {{}, {{}, {.mixer = {.window = 3}}}}});
  const ModelSpec spec = describe(net);
  std::string kinds;
  for (const BlockSpec& block : spec.block) {
    const auto* attention = std::get_if<AttentionSpec>(&block.mixer);
    kinds += attention == nullptr ? 'D' : attention->window == 3 ? 'w' : 'G';
  }
  CHECK(kinds == "GDwDw");
  CHECK(describe(Net(options_for<Net>(spec))) == spec);
  CHECK_NOTHROW(ModelChecks(net).all());

  const LanguageModel<Cycle<Block<>, Repeat<9, Block<>>>> one_in_ten(
      {.vocab = 9, .width = 8, .layers = 30, .block = {{}, {.mixer = {.window = 64}}}});
  const std::string block = "canon::Block<canon::Attention<canon::Rope>, canon::SwiGlu>";
  CHECK(type_name(describe(one_in_ten)) ==
        "canon::LanguageModel<canon::Cycle<" + block + ", canon::Repeat<9, " + block + ">>>");
}

TEST_CASE("FLOPs count the matrices in use and the keys attended to") {
  const presets::Llama medium({.vocab = 128, .width = 512, .layers = 4});
  const double matrices = 4 * (4 * 512 * 512 + 3 * 512 * 1376) + 128 * 512;
  CHECK(3 * medium.layout().flops_per_token(512) == 6 * matrices + 6 * 4 * 512 * 512);
  const Small<Experts<>> sparse({.vocab = 9, .width = 48});
  CHECK(sparse.layout().flops_per_token(8) ==
        Small<>({.vocab = 9, .width = 48}).layout().flops_per_token(8) + 2 * 8 * 48);
}

TEST_CASE("impossible options are refused by name") {
  CHECK_ERROR("vocab is 0", Small<>({.width = 8}));
  CHECK_ERROR("width is 0", Small<>({.vocab = 8}));
  CHECK_ERROR("layers is -1", Small<>({8, 8, -1}));
  CHECK_ERROR("model.layers.0.self_attn: 3 heads do not divide 8 channels", Small<>({8, 8, 1, {{.heads = 3}}}));
  CHECK_ERROR("3 kv_heads do not divide 4 heads", Small<>({8, 8, 1, {{.heads = 4, .kv_heads = 3}}}));
  CHECK_ERROR("RoPE cannot rotate 3", Small<>({8, 8, 1, {{.position = {.channels = 3}}}}));
  CHECK_ERROR("window is -2", Small<>({8, 8, 1, {{.window = -2}}}));
  CHECK_ERROR("expand_k is 0", Small<Gla>({8, 8, 1, {{.expand_k = 0}}}));
  CHECK_ERROR("3 groups do not divide", Small<Mamba2>({8, 8, 1, {{.groups = 3}}}));
  CHECK_ERROR("top_k is 9", Small<Experts<>>({8, 8, 1, {.mlp = {.top_k = 9}}}));
  CHECK_ERROR("no place for Canon-D", Small<Experts<>, DynamicCanon>({8, 8}));
}
