// The authors' Mamba-2.
#pragma once

#include <canon/io/families/mamba.hpp>

namespace canon::detail {

inline FamilyModel read_mamba2(const Json& json) {
  const Fields config(json, "");
  ModelSpec spec = read_common(config, {.vocab = 32768,
                                        .width = 4096,
                                        .layers = 64,
                                        .eps_key = "layer_norm_epsilon",
                                        .eps = 1e-5,
                                        .init_deviation = 0.1,
                                        .trains_padding = true});
  expect_silu(config);
  const bool has_conv = !config.flag("noconv1d", false);
  const bool stores_conv_bias = config.flag("use_conv_bias", true);
  Mamba2Options mamba{.expand = config.positive("expand", 2),
                      .heads = config.size("num_heads", 128),
                      .head_dim = config.size("head_dim", 64),
                      .state_size = config.size("state_size", 128),
                      .groups = config.size("n_groups", 8),
                      .conv = has_conv,
                      .conv_taps = config.size("conv_kernel", 4, max_repeats),
                      .conv_bias = stores_conv_bias || (!has_conv && config.flag("unused_conv_bias", false)),
                      .bias = config.flag("use_bias", false)};
  std::tie(mamba.min_step, mamba.max_step) = config.interval("time_step_limit", {mamba.min_step, mamba.max_step});
  const Index inner = mamba.heads * mamba.head_dim;
  config.expect(std::floor(static_cast<double>(spec.width) * mamba.expand) == static_cast<double>(inner), "num_heads",
                "expand times hidden_size over head_dim");
  config.expect(mamba.heads % mamba.groups == 0, "n_groups", "a divisor of num_heads");
  spec.block[0] = {.mixer = mamba, .mlp = NoChannelMixer::Options{}, .canon = read_canon(config)};
  if (has_mlp_type(config))
    spec.block[0].mlp = MlpSpec{.options = {.width = config.size_or("intermediate_size", 2 * spec.width)}};

  const Index channels = inner + 2 * mamba.groups * mamba.state_size;
  config.expect(channels <= max_dimension, "state_size", "small enough to give at most ", max_dimension, " channels");
  std::vector<TensorRule> rules = mamba_rules();
  const auto add_unused = [&](const char* name, const TensorShape& shape) {
    rules.push_back({.file = join("backbone.layers.{layer}.mixer.conv1d.", name),
                     .kind = TensorRule::Kind::Unused,
                     .shape = shape});
  };
  if (!has_conv) add_unused("weight", {channels, 1, mamba.conv_taps});
  if (!has_conv && stores_conv_bias) add_unused("bias", {channels});
  return {.spec = spec, .rules = rules};
}

inline Json write_mamba2(const ModelSpec& spec) {
  const auto* mamba = std::get_if<Mamba2Options>(&spec.block[0].mixer);
  if (mamba == nullptr) return nullptr;
  Json config = write_mamba(spec, *mamba, "Mamba2CanonForCausalLM");
  write_canon(config, spec.block[0].canon);
  config.update({{"expand", mamba->expand},
                 {"num_heads", mamba->heads},
                 {"head_dim", mamba->head_dim},
                 {"n_groups", mamba->groups},
                 {"noconv1d", !mamba->conv},
                 {"time_step_limit", Json::array({json_number(mamba->min_step), json_number(mamba->max_step)})},
                 {"residual_in_fp32", false}});  // The authors' code aborts on its own default for this.
  // It also refuses a bias with no convolution, so that option, which then has no effect, gets a key of its own.
  if (!mamba->conv && mamba->conv_bias) config["unused_conv_bias"] = true;
  if (std::holds_alternative<MlpSpec>(spec.block[0].mlp))
    config.update({{"mlp_type", "mlp10"}, {"intermediate_size", mlp_width(spec.block[0])}});
  return config;
}

inline Family mamba2_family() {
  return {.model_type = "Mamba2Canon",
          .keys = mamba_keys_and({"noconv1d", "unused_conv_bias", "num_heads", "head_dim", "n_groups",
                                  "time_step_limit", "mlp_type", "residual_in_fp32"}),
          .read = read_mamba2,
          .write = write_mamba2};
}

}  // namespace canon::detail
