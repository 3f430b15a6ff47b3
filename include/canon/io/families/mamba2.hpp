// Mamba-2, as transformers has it and as the authors do, who add Canon and an MLP.
#pragma once

#include <canon/io/families/mamba.hpp>

namespace canon::detail {

inline Index conv_channels(const Mamba2Options& mamba) {
  return mamba.heads * mamba.head_dim + 2 * mamba.groups * mamba.state_size;
}

/// The keys that both types have. The one block has only the mixer.
inline ModelSpec read_mamba2_keys(const Fields& config) {
  ModelSpec spec = read_common(config, {.vocab = 32768,
                                        .width = 4096,
                                        .layers = 64,
                                        .eps_key = "layer_norm_epsilon",
                                        .eps = 1e-5,
                                        .init_deviation = 0.1,
                                        .trains_padding = true});
  expect_silu(config);
  Mamba2Options mamba{.expand = config.positive("expand", 2),
                      .heads = config.size("num_heads", 128),
                      .head_dim = config.size("head_dim", 64),
                      .state_size = config.size("state_size", 128),
                      .groups = config.size("n_groups", 8),
                      .conv_taps = config.size("conv_kernel", 4, max_repeats),
                      .conv_bias = config.flag("use_conv_bias", true),
                      .bias = config.flag("use_bias", false)};
  std::tie(mamba.min_step, mamba.max_step) = config.interval("time_step_limit", {mamba.min_step, mamba.max_step});
  const Index inner = mamba.heads * mamba.head_dim;
  config.expect(std::floor(static_cast<double>(spec.width) * mamba.expand) == static_cast<double>(inner), "num_heads",
                "expand times hidden_size over head_dim");
  config.expect(mamba.heads % mamba.groups == 0, "n_groups", "a divisor of num_heads");
  config.expect(conv_channels(mamba) <= max_dimension, "state_size", "small enough to give at most ", max_dimension,
                " channels");
  spec.block[0] = {.mixer = mamba, .mlp = NoChannelMixer::Options{}};
  return spec;
}

inline FamilyModel read_mamba2(const Json& json) {
  ModelSpec spec = read_mamba2_keys(Fields(json, ""));
  std::get<Mamba2Options>(spec.block[0].mixer).grouped_norm = true;
  return {.spec = spec, .rules = mamba_rules(), .other_rules = {mamba_rules("backbone.embedding.weight")}};
}

inline FamilyModel read_mamba2_canon(const Json& json) {
  const Fields config(json, "");
  ModelSpec spec = read_mamba2_keys(config);
  auto& mamba = std::get<Mamba2Options>(spec.block[0].mixer);
  const bool stores_conv_bias = mamba.conv_bias;
  mamba.conv = !config.flag("noconv1d", false);
  mamba.conv_bias = stores_conv_bias || (!mamba.conv && config.flag("unused_conv_bias", false));
  spec.block[0].canon = read_canon(config);
  if (has_mlp_type(config))
    spec.block[0].mlp = MlpSpec{.options = {.width = config.size_or("intermediate_size", 2 * spec.width)}};

  std::vector<TensorRule> rules = mamba_rules();
  const auto add_unused = [&](const char* name, const TensorShape& shape) {
    rules.push_back({.file = join("backbone.layers.{layer}.mixer.conv1d.", name),
                     .kind = TensorRule::Kind::Unused,
                     .shape = shape});
  };
  if (!mamba.conv) add_unused("weight", {conv_channels(mamba), 1, mamba.conv_taps});
  if (!mamba.conv && stores_conv_bias) add_unused("bias", {conv_channels(mamba)});
  return {.spec = spec, .rules = rules};
}

inline Json write_mamba2_keys(const ModelSpec& spec, const Mamba2Options& mamba, const char* architecture) {
  Json config = write_mamba(spec, mamba, architecture);
  config.update({{"num_heads", mamba.heads},
                 {"head_dim", mamba.head_dim},
                 {"n_groups", mamba.groups},
                 {"time_step_limit", Json::array({json_number(mamba.min_step), json_number(mamba.max_step)})}});
  return config;
}

inline Json write_mamba2(const ModelSpec& spec) {
  const auto* mamba = std::get_if<Mamba2Options>(&spec.block[0].mixer);
  if (mamba == nullptr) return nullptr;
  require(mamba->expand == std::floor(mamba->expand), "transformers needs an expand that is a whole number");
  Json config = write_mamba2_keys(spec, *mamba, "Mamba2ForCausalLM");
  config["expand"] = static_cast<Index>(mamba->expand);
  return config;
}

inline Json write_mamba2_canon(const ModelSpec& spec) {
  const auto* mamba = std::get_if<Mamba2Options>(&spec.block[0].mixer);
  if (mamba == nullptr) return nullptr;
  Json config = write_mamba2_keys(spec, *mamba, "Mamba2CanonForCausalLM");
  write_canon(config, spec.block[0].canon);
  config.update({{"expand", mamba->expand},
                 {"noconv1d", !mamba->conv},
                 {"residual_in_fp32", false}});  // The authors' code aborts on its own default for this.
  // It also refuses a bias with no convolution, so that option, which then has no effect, gets a key of its own.
  if (!mamba->conv && mamba->conv_bias) config["unused_conv_bias"] = true;
  if (std::holds_alternative<MlpSpec>(spec.block[0].mlp))
    config.update({{"mlp_type", "mlp10"}, {"intermediate_size", mlp_width(spec.block[0])}});
  return config;
}

inline Family mamba2_canon_family() {
  return {.model_type = "Mamba2Canon",
          .keys = mamba_keys_and({"noconv1d", "unused_conv_bias", "num_heads", "head_dim", "n_groups",
                                  "time_step_limit", "mlp_type", "residual_in_fp32"}),
          .read = read_mamba2_canon,
          .write = write_mamba2_canon};
}

inline Family mamba2_family() {
  return {.model_type = "mamba2", .keys = mamba2_canon_family().keys, .read = read_mamba2, .write = write_mamba2};
}

}  // namespace canon::detail
