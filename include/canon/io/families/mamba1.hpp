// The stock Mamba-1, which transformers opens.
#pragma once

#include <canon/io/families/mamba.hpp>

namespace canon::detail {

inline FamilyModel read_mamba1(const Json& json) {
  const Fields config(json, "");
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
  const bool automatic_rank = json.value("time_step_rank", Json("auto")) == "auto";
  const Mamba1Options mamba{.inner = config.size_or("intermediate_size", static_cast<Index>(expanded)),
                            .state_size = config.size("state_size", 16),
                            .step_rank = automatic_rank ? 0 : config.size("time_step_rank", 0),
                            .conv_taps = config.size("conv_kernel", 4, max_repeats),
                            .conv_bias = config.flag("use_conv_bias", true),
                            .bias = config.flag("use_bias", false)};
  spec.block[0] = {.mixer = mamba, .mlp = NoChannelMixer::Options{}};
  return {.spec = spec, .rules = mamba_rules()};
}

inline Json write_mamba1(const ModelSpec& spec) {
  const auto* mamba = std::get_if<Mamba1Options>(&spec.block[0].mixer);
  if (mamba == nullptr) return nullptr;
  Json config = write_mamba(spec, *mamba, "MambaForCausalLM");
  config.update({{"intermediate_size", mamba->inner}, {"time_step_rank", mamba->step_rank}});
  // Transformers takes only a whole number here, and lets intermediate_size overrule it.
  if (mamba->inner % spec.width == 0) config["expand"] = mamba->inner / spec.width;
  return config;
}

inline Family mamba1_family() {
  return {
      .model_type = "mamba", .keys = mamba_keys_and({"time_step_rank"}), .read = read_mamba1, .write = write_mamba1};
}

}  // namespace canon::detail
