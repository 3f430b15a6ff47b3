// The options that a file of weights records, and the activations that published configs name.
#include <canon/io.hpp>

#include "support/files.hpp"
#include "support/test.hpp"

using namespace canon;

namespace {

struct Tagged {
  using Slot = TokenMixerSlot;
  struct Options {
    double factor = 1;
  };

  Tagged(const Scope& scope, Options options) { scope.record("factor", options.factor); }
  auto operator()(auto& ctx, auto x, const auto& /*site*/) const -> decltype(x) { return copy(ctx, x); }
};

}  // namespace

TEST_CASE("api: weights go into a model with other options only on request") {
  const TemporaryDirectory directory;
  const auto weights_with = [](Index heads) {
    const Stack<Block<>> block({.width = 16, .block = {.mixer = {.heads = heads}}});
    return Parameters<float>(Cpu{}, block.layout(), {.seed = static_cast<std::uint64_t>(heads)});
  };
  Parameters<float> saved = weights_with(2);
  save_weights(directory / "weights", saved);
  CHECK(Safetensors(directory / "weights").metadata().at("format") == "pt");

  Parameters<float> loaded = weights_with(8);
  CHECK_THROWS_AS(load_weights(directory / "weights", loaded), Error);
  load_weights(directory / "weights", loaded, LoadWeightsOptions{.check_options = false});
  const char* name = "model.layers.0.self_attn.q_proj.weight";
  CHECK(loaded.writable(name)(1, 2) == saved.writable(name)(1, 2));
}

TEST_CASE("api: ReLU and the tanh form of GELU") {
  const LanguageModel<Cycle<Block<Mlp<Activation::Relu>>, Block<GatedMlp<Activation::GeluTanh>>>> model(
      {.vocab = 9, .width = 16, .layers = 2});
  const std::string name = type_name(describe(model));
  CHECK(name.find("canon::Mlp<canon::Activation::Relu>") != std::string::npos);
  CHECK(name.find("canon::GatedMlp<canon::Activation::GeluTanh>") != std::string::npos);
}

TEST_CASE("api: a policy of your own records an option") {
  const TemporaryDirectory directory;
  const Stack<Block<Tagged>> halving({.width = 8, .block = {.mixer = {.factor = 0.5}}});
  save_weights(directory / "weights", Parameters<float>(Cpu{}, halving.layout()));
  const Stack<Block<Tagged>> plain({.width = 8});
  Parameters<float> weights(Cpu{}, plain.layout());
  CHECK_THROWS_AS(load_weights(directory / "weights", weights), Error);
}
