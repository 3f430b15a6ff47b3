// The configs of Mamba2Canon and of the stock Mamba-1.
#pragma once

#include <canon/io/families/common.hpp>

namespace canon::detail {

inline TensorNames mamba_names() {
  return {.renames = {{"model.embed_tokens.", "backbone.embeddings."},
                      {"model.norm.", "backbone.norm_f."},
                      {"model.layers.", "backbone.layers."},
                      {".input_layernorm.", ".norm."},
                      {".self_attn.", ".mixer."},
                      {".post_attention_layernorm.", ".pre_mlp_layernorm."}},
          .joined_mlp = "both_proj"};
}

inline Described read_mamba2(const Fields& config) {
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
  spec.block[0] = {mamba, NoChannelMixer::Options{}, read_canon(config)};
  if (has_mlp_type(config))
    spec.block[0].mlp = MlpSpec{.options = {config.size_or("intermediate_size", 2 * spec.width)}};

  TensorNames names = mamba_names();
  const Index channels = inner + 2 * mamba.groups * mamba.state_size;
  config.expect(channels <= max_dimension, "state_size", "small enough to give at most ", max_dimension, " channels");
  for (Index layer = 0; layer < spec.layers && !mamba.conv; ++layer) {
    const std::string conv = join("model.layers.", layer, ".self_attn.conv1d.");
    names.unused.emplace_back(conv + "weight", TensorShape{channels, 1, mamba.conv_taps});
    if (stores_conv_bias) names.unused.emplace_back(conv + "bias", TensorShape{channels});
  }
  return {spec, names};
}

inline Described read_mamba1(const Fields& config) {
  ModelSpec spec = read_common(config, {.vocab = 50280,
                                        .width = 768,
                                        .layers = 32,
                                        .eps_key = "layer_norm_epsilon",
                                        .eps = 1e-5,
                                        .init_deviation = 0.1,
                                        .tied = true,
                                        .trains_padding = true});
  expect_silu(config);
  const double expanded = config.positive("expand", 2) * static_cast<double>(spec.width);
  config.expect(expanded >= 1 && expanded <= max_dimension, "expand", "a ratio that gives 1 to ", max_dimension,
                " channels");
  const bool automatic_rank = config.json().value("time_step_rank", Json("auto")) == "auto";
  const Mamba1Options mamba{.inner = config.size_or("intermediate_size", static_cast<Index>(expanded)),
                            .state_size = config.size("state_size", 16),
                            .step_rank = automatic_rank ? 0 : config.size("time_step_rank", 0),
                            .conv_taps = config.size("conv_kernel", 4, max_repeats),
                            .conv_bias = config.flag("use_conv_bias", true),
                            .bias = config.flag("use_bias", false)};
  spec.block[0] = {mamba, NoChannelMixer::Options{}};
  return {spec, mamba_names()};
}

inline Json write_mamba(const ModelSpec& spec, const auto& mamba, const char* model_type, const char* architecture) {
  Json config = write_common(spec, model_type, architecture, "layer_norm_epsilon");
  config.update({{"hidden_act", "silu"},
                 {"state_size", mamba.state_size},
                 {"conv_kernel", mamba.conv_taps},
                 {"use_conv_bias", mamba.conv && mamba.conv_bias},
                 {"use_bias", mamba.bias}});
  return config;
}

inline Json write_family(const ModelSpec& spec, const Mamba2Options& mamba) {
  Json config = write_mamba(spec, mamba, "Mamba2Canon", "Mamba2CanonForCausalLM");
  write_canon(config, spec.block[0].canon);
  config.update({{"expand", mamba.expand},
                 {"num_heads", mamba.heads},
                 {"head_dim", mamba.head_dim},
                 {"n_groups", mamba.groups},
                 {"noconv1d", !mamba.conv},
                 {"time_step_limit", Json::array({json_number(mamba.min_step), json_number(mamba.max_step)})},
                 {"residual_in_fp32", false}});  // The authors' code aborts on its own default for this.
  // It also refuses a bias with no convolution, so that option, which then has no effect, gets a key of its own.
  if (!mamba.conv && mamba.conv_bias) config["unused_conv_bias"] = true;
  if (std::holds_alternative<MlpSpec>(spec.block[0].mlp))
    config.update({{"mlp_type", "mlp10"}, {"intermediate_size", mlp_width(spec.block[0])}});
  return config;
}

inline Json write_family(const ModelSpec& spec, const Mamba1Options& mamba) {
  Json config = write_mamba(spec, mamba, "mamba", "MambaForCausalLM");
  config.update({{"intermediate_size", mamba.inner}, {"time_step_rank", mamba.step_rank}});
  // Transformers takes only a whole number here, and lets intermediate_size overrule it.
  if (mamba.inner % spec.width == 0) config["expand"] = mamba.inner / spec.width;
  return config;
}

}  // namespace canon::detail
