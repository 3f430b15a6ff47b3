// Mistral: a Llama with a sliding window.
#pragma once

#include <canon/io/families/windows.hpp>

namespace canon::detail {

inline FamilyModel read_mistral(const Json& json) {
  const Fields config(json, "");
  ModelSpec spec =
      read_common(config, {.vocab = 32000, .width = 4096, .layers = 32, .eps_key = "rms_norm_eps", .eps = 1e-6});
  AttentionSpec attention = read_attention(config, spec.width, {.kv_heads = 8});
  attention.window = read_window(config);
  spec.block = read_windowed_blocks(
      config,
      {.attention = attention, .mlp = read_gated_mlp(config, 14336), .count = spec.layers, .first_with_window = 0});
  return {.spec = spec, .rules = {stored_frequencies()}};
}

inline Json write_mistral(const ModelSpec& spec) {
  const auto* attention = std::get_if<AttentionSpec>(&spec.block[0].mixer);
  Json config = attention != nullptr ? write_dense_transformer(spec, *attention, "MistralForCausalLM") : Json();
  if (config.is_null()) return config;
  const Json windows = write_windows(spec);
  config["sliding_window"] = windows["sliding_window"];
  // With this key, transformers opens the model as a Ministral, whose layers may differ.
  if (spec.block.size() > 1) config["layer_types"] = windows["layer_types"];
  return config;
}

inline Family mistral_family() {
  return {.model_type = "mistral",
          .keys = transformer_keys_and({"sliding_window", "layer_types"}),
          .read = read_mistral,
          .write = write_mistral};
}

/// What transformers calls a Mistral with `layer_types` once it has saved it.
inline Family ministral_family() { return {.model_type = "ministral", .read = read_mistral}; }

}  // namespace canon::detail
