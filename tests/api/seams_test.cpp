// Instruction sets, kernel overrides, and users' own policies and families.
#include <canon/io.hpp>
#include <canon/testing/model_checks.hpp>

#ifdef CANON_HAS_CUDA
#include <canon/cuda.cuh>
#endif

#include "support/files.hpp"
#include "support/test.hpp"

using namespace canon;

namespace {

enum class Reach : std::uint8_t { Near, Far };

}  // namespace

template <>
inline constexpr std::array canon::stored_names<Reach>{"near", "far"};

namespace {

struct Spaced {
  using Slot = CanonSlot;
  static constexpr PolicyName name{.stored = "api.spaced", .type = "Spaced"};
  struct Options {
    At sites = At::ABCD;
    Reach reach = Reach::Near;

    static void fields(auto& options, auto& f) {
      f("sites", options.sites);
      f("reach", options.reach);
    }
  };

  ConvOptions form;
  Param taps;
  State history;

  Spaced(const Scope& scope, CanonPlace place, const Options& options)
      : form{.residual = place.site != At::D, .dilation = options.reach == Reach::Far ? 3 : 1},
        taps(scope.param(Role::Taps, "weight", place.width, 2, {})), history(scope.state(form.dilation, place.width)) {}

  auto operator()(auto& ctx, auto x) const { return conv(ctx, x, taps, history, form); }
};
static_assert(CanonVariant<Spaced>);

/// A channel mixer whose options are only there to be stored.
struct Labelled {
  using Slot = ChannelMixerSlot;
  static constexpr PolicyName name{.stored = "api.labelled", .type = "Labelled"};
  struct Options {
    bool flag = false;
    int count = 0;
    double share = 0;
    std::string label{};
    std::vector<Index> list{};
    RopeScaling inner{};

    static void fields(auto& options, auto& f) {
      f("flag", options.flag);
      f("count", options.count);
      f("share", options.share);
      f("label", options.label);
      f("list", options.list);
      f("inner", options.inner);
    }
  };

  Param weight;

  Labelled(const Scope& scope, const Options& /*options*/) : weight(scope.param("weight", scope.width, scope.width)) {}
  auto operator()(auto& ctx, auto x, const auto& /*site*/) const { return linear(ctx, x, weight); }
};

Registry own_policies() {
  Registry registry;
  registry.add<Spaced, RunsOn<float>, RunsOn<double, Cpu>>();
  registry.add<Labelled, RunsOn<float>, RunsOn<double, Cpu>>();
  return registry;
}

/// The model in stored/v1/added.
ModelSpec stored_spec(const Registry& registry) {
  const Labelled::Options labelled{.flag = true, .count = -3, .share = 0.1, .label = "é", .list = {4, 2}, .inner = {8}};
  return {.vocab = 11,
          .width = 8,
          .block = {{.mlp = registry.spec<Labelled>(labelled),
                     .canon_variant = registry.spec<Spaced>({.sites = At::ABC, .reach = Reach::Far})}}};
}

/// Collects the keys of a struct of options.
struct Keys {
  std::vector<std::string> all;
  void operator()(const char* key, const auto& /*member*/) { all.emplace_back(key); }
};

}  // namespace

TEST_CASE("api: instruction sets") {
  const std::vector<Isa> isas = available_isas();
  CHECK(Cpu({.isa = Isa::Auto}).isa() == isas.back());
  CHECK(Cpu(CpuOptions{.isa = isas.front()}).isa() == isas.front());
  std::string names;
  for (const Isa isa : {Isa::Baseline, Isa::Avx2, Isa::Avx512, Isa::Avx512Bf16, Isa::Neon, Isa::NeonBf16})
    names += to_string(isa) + " ";
  CHECK(names == "baseline avx2 avx512 avx512bf16 neon neonbf16 ");
  CHECK(run_canon("time llama --width 16 --layers 1 --tokens 4 --only prefill --isa auto").status == 0);
}

TEST_CASE("api: a kernel of your own") {
  KernelOverrides<Cpu> kernels;
  kernels.set<op::Add<float>>([](const op::Add<float>& op, const Cpu& /*cpu*/) { op.y(0, 0) = 7; });
  const Cpu cpu(CpuOptions{.kernels = kernels});
  const auto sum_on = [](const Cpu& device) {
    std::vector<float> x{1};
    device.run(op::Add<float>{.a = column(x), .b = column(x), .y = column(x)});
    return x[0];
  };
  CHECK(sum_on(cpu) == 7);
  CHECK(sum_on(Cpu{}.with_kernels(cpu.kernels())) == 7);
  CHECK(sum_on(cpu.with_kernels({})) == 2);
}

#ifdef CANON_HAS_CUDA
static_assert(std::same_as<decltype(std::declval<Cuda>().with_kernels(KernelOverrides<Cuda>{}).kernels()),
                           const KernelOverrides<Cuda>&>);
#endif

TEST_CASE("api: policies of your own in a spec") {
  const Registry registry = own_policies();
  const AddedSpec spaced = registry.spec<Spaced>({.reach = Reach::Far});
  CHECK(spaced.name == "api.spaced");
  CHECK(spaced.options.at(1) == AddedOption{.key = "reach", .value = std::string(stored_names<Reach>[1])});

  const LanguageModel<Block<Spaced>> fixed({.vocab = 11, .width = 8, .block = {.canon = {.reach = Reach::Far}}});
  const ModelSpec spec = registry.resolve(describe(fixed));
  CHECK(spec.block[0].canon_variant == spaced);
  const Parameters<float> weights(Cpu{}, fixed.layout());
  const std::vector<Token> tokens = testing::random_tokens(9, 11);
  const DynamicModel dynamic(spec);
  CHECK(testing::difference(testing::logits_of(dynamic, weights, tokens).view(),
                            testing::logits_of(fixed, weights, tokens).view()) == 0);
}

TEST_CASE("stored: a checkpoint with policies of the user's gives its options and logits") {
  const fs::path stored = fs::path(CANON_STORED_DIR) / "v1" / "added";
  const Registry registry = own_policies();
  const std::vector<Token> tokens{3, 1, 4, 1, 5, 9, 2, 6};
  const Checkpoint checkpoint(stored, registry);
  CHECK(checkpoint.spec() == describe(DynamicModel(stored_spec(registry))));
  const DynamicModel model(checkpoint.spec());
  const auto expected = Safetensors(stored.parent_path() / "added-logits.safetensors")["logits"].floats<double>();
  const auto logits = testing::logits_of(model, checkpoint.load<double>(Cpu{}, model), tokens);
  CHECK(testing::difference(logits.view(), View<const double>{expected.data(), 8, 11}) < 1e-10);
}

TEST_CASE("api: a family of your own") {
  const ModelSpec spec{.vocab = 11, .width = 8, .block = {BlockSpec{}}};
  const std::vector<TensorRule> rules{
      {.memory = "model.norm.weight", .file = "last_norm", .kind = TensorRule::Kind::Renamed},
      {.memory = "model.layers.{layer}.mlp.gate_proj.weight",
       .file = "mlp.{layer}",
       .kind = TensorRule::Kind::Joined,
       .stack = 2},
      {.file = "spare", .kind = TensorRule::Kind::Unused, .shape = {2}},
      {.file = "cache.*", .kind = TensorRule::Kind::Redundant}};
  Registry registry;
  registry.add(Family{
      .model_type = "mine",
      .keys = {"size"},
      .read = [&](const Json& /*config*/) { return FamilyModel{.spec = spec, .rules = rules, .other_rules = {}}; },
      .write = [](const ModelSpec& /*spec*/) { return Json{{"size", 8}}; },
      .defaults = {{"maker", "me"}}});

  const TemporaryDirectory directory;
  const DynamicModel model(spec);
  save_checkpoint(directory.path(), model, Parameters<float>(Cpu{}, model.layout()),
                  SaveOptions{.format = "mine", .registry = registry});
  CHECK(Safetensors(directory / "model.safetensors")["mlp.0"].shape.size() == 3);
  const Config config = Config::read(directory.path(), registry);
  CHECK(config.json["maker"] == "me");
  CHECK(config.fallback_reason.empty());
  CHECK_NOTHROW(Checkpoint(directory.path(), registry).load(Cpu{}, model));
}

TEST_CASE("api: the library's policies say what they are called, and list their options") {
  std::string names;
  for (const PolicyName& name : {Attention<Rope>::name, Gla::name, GatedDeltaNet::name, Mamba2::name, Mamba1::name,
                                 Rope::name, Nope::name, Alibi::name, HardAlibi::name, NoChannelMixer::name,
                                 NoMemory::name, Engram::name, Bigram::name, PleNgrammer::name})
    names += std::string(name.stored) + " ";
  CHECK(names ==
        "attention gla gated_delta_net mamba2 mamba1 rope nope alibi hard_alibi none none engram bigram ple_ngrammer ");
  CHECK(SwiGlu::name.stored == std::string("mlp"));
  CHECK(Experts<>::name.stored == std::string("experts"));
  CHECK(Gla::name.type == std::string("canon::Gla"));

  const auto keys_of = []<class Options>(Options options, void (*fields)(Options&, Keys&)) {
    Keys keys;
    fields(options, keys);
    return keys.all;
  };
  const auto has = [](const std::vector<std::string>& keys, const char* key) {
    return std::ranges::count(keys, key) == 1;
  };
  CHECK(has(keys_of(CanonSettings{}, &CanonSettings::fields<CanonSettings, Keys>), "sites"));
  CHECK(has(keys_of(ExpertsOptions{}, &ExpertsOptions::fields<ExpertsOptions, Keys>), "count"));
  CHECK(has(keys_of(ExpertsSpec{}, &ExpertsSpec::fields<ExpertsSpec, Keys>), "top_k"));
  CHECK(has(keys_of(MlpForm{}, &MlpForm::fields<MlpForm, Keys>), "gated"));
  CHECK(has(keys_of(MlpOptions{}, &MlpOptions::fields<MlpOptions, Keys>), "width"));
  CHECK(has(keys_of(MlpSpec{}, &MlpSpec::fields<MlpSpec, Keys>), "gated"));
  CHECK(has(keys_of(BigramOptions{}, &BigramOptions::fields<BigramOptions, Keys>), "layers"));
  CHECK(has(keys_of(EngramOptions{}, &EngramOptions::fields<EngramOptions, Keys>), "layers"));
  CHECK(has(keys_of(HardAlibi::Options{}, &HardAlibi::Options::fields<HardAlibi::Options, Keys>), "masked_heads"));
  CHECK(has(keys_of(RopeOptions{}, &RopeOptions::fields<RopeOptions, Keys>), "theta"));
  CHECK(has(keys_of(RopeScaling{}, &RopeScaling::fields<RopeScaling, Keys>), "factor"));
  CHECK(has(keys_of(ResidualSpec{}, &ResidualSpec::fields<ResidualSpec, Keys>), "type"));
  CHECK(has(keys_of(AttentionSpec{}, &AttentionSpec::fields<AttentionSpec, Keys>), "heads"));
  CHECK(has(keys_of(GatedDeltaNetOptions{}, &GatedDeltaNetOptions::fields<GatedDeltaNetOptions, Keys>), "heads"));
  CHECK(has(keys_of(GlaOptions{}, &GlaOptions::fields<GlaOptions, Keys>), "heads"));
  CHECK(has(keys_of(Mamba1Options{}, &Mamba1Options::fields<Mamba1Options, Keys>), "conv_bias"));
  CHECK(has(keys_of(Mamba2Options{}, &Mamba2Options::fields<Mamba2Options, Keys>), "conv_bias"));
  CHECK(has(keys_of(ModelSpec{}, &ModelSpec::fields<ModelSpec, Keys>), "vocab"));
}
