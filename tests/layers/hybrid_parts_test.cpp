// The parts that LFM2, Qwen3.5 and Mamba-2 bring, composed in ways that those families do not have.
#include <canon/model/dynamic_model.hpp>
#include <canon/testing/model_checks.hpp>

#include "support/test.hpp"

using namespace canon;
using namespace canon::testing;

namespace {

DynamicModel model_with(const TokenMixerSpec& mixer, bool zero_centered_norms = false) {
  return DynamicModel({.vocab = 11,
                       .width = 12,
                       .block = {{.mixer = mixer, .mlp = MlpSpec{.options = {.width = 7}}, .canon = {}}},
                       .zero_centered_norms = zero_centered_norms});
}

void check_with_canon(const TokenMixerSpec& mixer) {
  for (const bool zero_centered_norms : {false, true}) {
    const DynamicModel model = model_with(mixer, zero_centered_norms);
    ModelChecks checks(model);
    checks.all();
    checks.single_precision(model);
  }
}

}  // namespace

TEST_CASE("a gated short convolution trains and decodes") {
  CHECK_NOTHROW(check_with_canon(GatedShortConvOptions{.bias = true}));
  CHECK_NOTHROW(check_with_canon(GatedShortConvOptions{.conv_taps = 1}));
}

TEST_CASE("gated attention trains and decodes") {
  const RopeOptions yarn{.theta = 20, .channels = 4, .scaling = RopeScaling::yarn(4, 64)};
  CHECK_NOTHROW(check_with_canon(AttentionSpec{
      .heads = 3, .kv_heads = 1, .head_dim = 6, .qk_norm = QkNorm::PerHead, .position = yarn, .output_gate = true}));
  CHECK_NOTHROW(check_with_canon(AttentionSpec{
      .heads = 2, .bias = true, .position = Alibi::Options{}, .output_bias = false, .output_gate = true}));
}

TEST_CASE("grouped value heads train and decode") {
  CHECK_NOTHROW(check_with_canon(
      GatedDeltaNetOptions{.heads = 2, .head_dim = 5, .value_heads = 4, .value_dim = 3, .plain_norm = true}));
  CHECK_ERROR("2 heads do not divide 3 value_heads", model_with(GatedDeltaNetOptions{.heads = 2, .value_heads = 3}));
}

TEST_CASE("the grouped norm trains and decodes") {
  CHECK_NOTHROW(check_with_canon(Mamba2Options{.heads = 4, .state_size = 3, .groups = 2, .grouped_norm = true}));
}

TEST_CASE("a zero-centred grouped norm starts as a plain one does") {
  const Mamba2Options mamba{.heads = 4, .state_size = 3, .groups = 2, .grouped_norm = true};
  const auto logits = [&](bool zero_centered_norms) {
    const DynamicModel model = model_with(mamba, zero_centered_norms);
    return logits_of(model, Parameters<double>(Cpu{}, model.layout()), random_tokens(9, 11));
  };
  CHECK(difference(logits(true).view(), logits(false).view()) < 1e-12);
}

TEST_CASE("options that change nothing leave a description as it is") {
  const auto described = [](const TokenMixerSpec& mixer) { return describe(model_with(mixer)); };
  CHECK(described(
            GatedDeltaNetOptions{.heads = 2, .expand_v = 5, .value_heads = 2, .value_dim = 12, .plain_norm = true}) ==
        described(GatedDeltaNetOptions{.heads = 2}));
  CHECK(described(Mamba2Options{.grouped_norm = true}) == described(Mamba2Options{}));
  CHECK(described(AttentionSpec{.output_bias = false}) == described(AttentionSpec{}));
}
