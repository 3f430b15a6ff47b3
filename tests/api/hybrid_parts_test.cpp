// The gated convolution, gated attention, grouped value heads, the grouped norm and YaRN.
#include <canon/io/tensor_rules.hpp>
#include <canon/layers/token_mixers/gated_delta_net.hpp>
#include <canon/layers/token_mixers/gated_short_conv.hpp>
#include <canon/layers/token_mixers/mamba2.hpp>
#include <canon/model/block.hpp>

#include "support/test.hpp"

using namespace canon;

namespace {

struct Keys {
  std::vector<std::string> all;
  void operator()(const char* key, const auto& /*value*/) { all.emplace_back(key); }
};

}  // namespace

static_assert(Fills<GatedShortConv, GatedShortConv::Slot>);
static_assert(requires(const GatedShortConv mixer, Context<float, Cpu> ctx, Tensor<float> x,
                       Tensor<float> (*site)(Context<float, Cpu>&, Tensor<float>)) { mixer(ctx, x, site); });
static_assert(requires {
  AttentionOptions<RopeOptions>{.output_bias = false, .output_gate = true};
  GatedDeltaNetOptions{.value_heads = 4, .value_dim = 3, .plain_norm = true};
  Mamba2Options{.grouped_norm = true};
  TensorRule{.layers = {1, 3}};
  Activation::Identity;
});

TEST_CASE("api: the gated short convolution") {
  const GatedShortConv::Options options = GatedShortConvOptions{.conv_taps = 2, .bias = true};
  Layout layout;
  const GatedShortConv mixer(Scope(layout, 8), options);
  CHECK(mixer.describe() == options);
  CHECK(mixer.site_width() == 24);
  CHECK(std::string(GatedShortConv::name.stored) == "gated_short_conv");
  Keys keys;
  GatedShortConvOptions::fields(options, keys);
  CHECK(keys.all == std::vector<std::string>{"conv_taps", "bias"});
}

TEST_CASE("api: YaRN") {
  const RopeScaling yarn = RopeScaling::yarn(4, 64);
  CHECK(yarn.blend == RopeBlend::Yarn);
  CHECK(near(yarn.amplitude, 1.1386294361119891, 1e-15));
  CHECK((RopeScaling{}.blend == RopeBlend::Llama3 && yarn.blend != RopeBlend::UnroundedYarn));
}
