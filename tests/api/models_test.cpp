// Block types, their options, and specs.
#include <canon/canon.hpp>
#include <canon/model/dynamic_model.hpp>
#include <canon/model/type_name.hpp>

#include "support/test.hpp"

using namespace canon;

namespace {

template <class... Policies>
BlockSpec spec_of(const typename Block<Policies...>::Options& block = {}) {
  return describe(LanguageModel<Block<Policies...>>({.vocab = 9, .width = 32, .layers = 2, .block = block})).block[0];
}

}  // namespace

static_assert(std::same_as<Block<>, Block<Attention<Rope>, SwiGlu, NoCanon, Residual, NoMemory>>);
static_assert(std::same_as<SwiGlu, GatedMlp<Activation::Silu>> && std::same_as<GeGlu, GatedMlp<Activation::Gelu>>);
static_assert(std::same_as<QuarterRope, PartialRope<2, 2>> && Position<QuarterHeadsRope> &&
              Position<QuarterChannelsRope>);
static_assert(Position<Nope> && Position<Alibi> && Position<HardAlibi>);
static_assert(Policy<Gla> && Mixer<Mamba1> && HasSite<GatedDeltaNet> && Fills<Mamba2, TokenMixerSlot>);
static_assert(Fills<NoChannelMixer, ChannelMixerSlot> && Fills<DynamicCanon, CanonSlot>);
static_assert(Fills<GatedResidual, ResidualSlot> && Fills<ReZero, ResidualSlot> && Fills<NoResidual, ResidualSlot>);
static_assert(Fills<HyperConnections, ResidualSlot> && Fills<Bigram, MemorySlot> && Fills<PleNgrammer, MemorySlot>);
static_assert(Schedule<Cycle<Repeat<3, Block<Gla>>, Block<>>> && Model<Stack<Block<>>> && Model<DynamicModel>);
static_assert(contains(At::A | At::C, At::C) && (At::ABCD & At::BD) == At::BD);
static_assert(max_dimension >= 1 << 24 && max_repeats >= 4096 && max_tensors >= 1 << 17);
static_assert(Model<presets::Llama> && Model<presets::Nope> && Model<presets::NopeCanon> && Model<presets::Gla> &&
              Model<presets::GlaCanon> && Model<presets::Gdn> && Model<presets::GdnCanon> && Model<presets::Mamba2> &&
              Model<presets::Mamba2Canon> && Model<presets::SanControl>);

TEST_CASE("api: a static type describes itself as the spec with the same options") {
  const RopeScaling scaling{.factor = 2, .original_context = 64, .low_frequency = 1, .high_frequency = 4};
  const RopeOptions rope{.theta = 500, .channels = 4, .heads = 2, .pairs = RopePairs::Adjacent, .scaling = scaling};
  const AttentionOptions<RopeOptions> attention{.heads = 4,
                                                .kv_heads = 2,
                                                .head_dim = 8,
                                                .window = 5,
                                                .bias = true,
                                                .qk_norm = QkNorm::PerHead,
                                                .position = rope};
  const ExpertsOptions experts{
      .count = 3, .top_k = 1, .width = 8, .capacity = 2, .balance = 0.1, .z_loss = 0.2, .always_renormalize = true};
  const EngramOptions engram{.layers = {1},
                             .rows = 7,
                             .row_width = 2,
                             .order = 2,
                             .heads = 1,
                             .padding = 3,
                             .seed = 4,
                             .context_tokens = {5},
                             .context_reset = 0,
                             .rejecting = true};
  const BlockSpec expected{
      .mixer = TokenMixerSpec(attention.with_position(PositionSpec(rope))),
      .mlp = ChannelMixerSpec(
          ExpertsSpec{.form = MlpForm{.gated = false, .activation = Activation::SquaredRelu}, .options = experts}),
      .canon =
          CanonSettings{.sites = At::ABC, .taps = 3, .residual = false, .silu = true, .bias = true, .frozen = true},
      .residual = ResidualSpec{.kind = ResidualSpec::Kind::Mhc, .sandwich = true, .streams = 2},
      .memory = MemorySpec(engram)};
  CHECK(spec_of<Experts<Mlp<Activation::SquaredRelu>>, Sandwich<Mhc>, Engram,
                Canon<At::ABC, Taps<3>, WithoutResidual, WithSilu, WithBias, Frozen>>(
            {.mixer = attention,
             .mlp = experts,
             .canon = {},
             .residual = StreamOptions{.streams = 2},
             .memory = engram}) == expected);
  CHECK(to_string(expected.canon.sites) == "ABC");
}

TEST_CASE("api: a dynamic model keeps every option that it is given") {
  const MlpSpec mlp{.form = {}, .options = MlpOptions{.width = 8, .bias = true}};
  const GlaOptions gla{.heads = 2,
                       .kv_heads = 1,
                       .expand_k = 1,
                       .expand_v = 1,
                       .conv = true,
                       .conv_taps = 3,
                       .output_gate = true,
                       .gate_rank = 2,
                       .min_log_decay = -5};
  const GatedDeltaNetOptions gdn{
      .heads = 2, .head_dim = 4, .expand_v = 1, .conv = true, .conv_taps = 3, .output_gate = true, .gate_rank = 2};
  const Mamba2Options mamba2{.expand = 2,
                             .heads = 4,
                             .head_dim = 8,
                             .state_size = 4,
                             .groups = 2,
                             .conv = true,
                             .conv_taps = 3,
                             .conv_bias = false,
                             .bias = true,
                             .min_step = 0.01,
                             .max_step = 9};
  const Mamba1Options mamba1{
      .inner = 8, .state_size = 2, .step_rank = 3, .conv = true, .conv_taps = 3, .conv_bias = false, .bias = true};
  const AttentionSpec alibi{
      .heads = 4, .kv_heads = 4, .head_dim = 4, .position = HardAlibi::Options{.masked_heads = 1}};
  const BigramOptions bigram{.layers = {},
                             .rows = 9,
                             .row_width = 2,
                             .first_token = 1,
                             .symbols = 3,
                             .multiplier = 3,
                             .skips_zero = false,
                             .context_tokens = {},
                             .context_reset = -1,
                             .rejecting = false};
  const PleNgrammerOptions ple{.rows = 9, .row_width = 2, .symbols = 9};
  const ModelSpec spec{.vocab = 9,
                       .width = 16,
                       .layers = 5,
                       .block = {{gla, mlp},
                                 {gdn, mlp},
                                 {.mixer = mamba2, .mlp = mlp, .memory = bigram},
                                 {.mixer = mamba1, .mlp = mlp, .memory = ple},
                                 {alibi, NoChannelMixer::Options{}}},
                       .tied = true,
                       .norm_eps = 1e-6,
                       .init_deviation = 0.1,
                       .padding_token = 2,
                       .zero_centered_norms = true,
                       .scale_output_init = true,
                       .scale_embedding = true};
  const DynamicModel model(spec);
  CHECK(describe(model) == spec);
  CHECK(model.options() == spec);
  CHECK(std::array{model.vocab(), model.width(), model.layers()} == std::array<Index, 3>{9, 16, 5});
  CHECK(type_name(spec).starts_with("canon::LanguageModel<canon::Cycle<canon::Block<canon::Gla"));
}

TEST_CASE("api: presets, stacks and layouts") {
  std::vector<std::string> names;
  presets::for_each([&](const char* name, auto /*type*/) { names.emplace_back(name); });
  CHECK(std::ranges::count(names, "gdn-canon") == 1);
  CHECK(presets::published_san[0].first == std::string("san"));
  const presets::SanSizes sizes{.vocab = 9, .width = 8, .layers = 1, .heads = 2, .mlp_ratio = 0};
  const presets::San san(options_for<presets::San>(presets::san(sizes)));
  CHECK(san.layout().parameter_count() == 9 * 8 + 8 + 3 * 8 * 8 + 8 + 2 * 4 + 1);

  using Options = Block<Canon<At::A>>::Options;
  static_assert(std::same_as<Options, BlockOptions<Attention<Rope>::Options, MlpOptions, Canon<At::A>::Options,
                                                   Residual::Options, NoMemory::Options>>);
  static_assert(std::same_as<presets::LlamaCanon::Options, ModelOptions<Block<Canon<>>::Options>>);
  const Stack<Block<Canon<At::A>>> stack(StackOptions<Options>{.width = 8,
                                                               .layers = 2,
                                                               .block = {},
                                                               .norm_eps = 1e-6,
                                                               .init_deviation = 0.1,
                                                               .zero_centered_norms = true,
                                                               .scale_output_init = true});
  const Layout& layout = stack.layout();
  const ParamEntry& taps = layout[layout.find("model.layers.1.canonA.weight").param];
  const Slice& slice = taps.slices.at(0);
  CHECK((taps.role == Role::Taps && taps.canon && !taps.frozen && !taps.readout && !taps.is_matrix()));
  CHECK(std::array{taps.rows(), taps.cols(), taps.size(), slice.size, slice.first} ==
        std::array<Index, 5>{4, 8, 32, 8, 0});
  CHECK((layout.contains(slice.name) && layout.canon_parameter_count() == 64 && !layout.params().empty()));
  CHECK((layout.states().at(0).kind == StateEntry::Kind::History && layout.state_values(10) == 2 * (24 + 160)));
  CHECK(layout.flops_per_token(20) > layout.flops_per_token(10));
}
