// Qwen2, which has biases on q, k and v, and Qwen3, which norms each head of q and k.
#pragma once

#include <canon/io/families/windows.hpp>

namespace canon::detail {

/// `complete` gives the attention what is particular to one of the two.
FamilyModel read_qwen(const Fields& config, const AttentionDefaults& defaults, const auto& complete) {
  ModelSpec spec =
      read_common(config, {.vocab = 151936, .width = 4096, .layers = 32, .eps_key = "rms_norm_eps", .eps = 1e-6});
  AttentionSpec attention = read_attention(config, spec.width, defaults);
  attention.window = config.flag("use_sliding_window", false) ? read_window(config) : 0;
  complete(attention);
  spec.block = read_windowed_blocks(config, {.attention = attention,
                                             .mlp = read_gated_mlp(config, 22016),
                                             .count = spec.layers,
                                             .first_with_window = config.integer("max_window_layers", 28, 0)});
  return {.spec = spec, .rules = {stored_frequencies()}};
}

inline FamilyModel read_qwen2(const Json& json) {
  return read_qwen(Fields(json, ""), {.kv_heads = 32}, [](AttentionSpec& attention) {
    attention.bias = true;
    attention.output_bias = false;
  });
}

inline FamilyModel read_qwen3(const Json& json) {
  const Fields config(json, "");
  return read_qwen(config, {.kv_heads = 32, .head_dim = 128}, [&](AttentionSpec& attention) {
    attention.bias = config.flag("attention_bias", false);
    attention.qk_norm = QkNorm::PerHead;
  });
}

inline Json write_qwen(const ModelSpec& spec, const AttentionSpec& attention, const char* architecture) {
  Json config = write_dense_transformer(spec, attention, architecture);
  if (!config.is_null()) config.update(write_windows(spec));
  return config;
}

inline Json write_qwen2(const ModelSpec& spec) {
  const auto* attention = std::get_if<AttentionSpec>(&spec.block[0].mixer);
  return attention != nullptr && attention->bias ? write_qwen(spec, *attention, "Qwen2ForCausalLM") : Json();
}

inline Json write_qwen3(const ModelSpec& spec) {
  const auto* attention = std::get_if<AttentionSpec>(&spec.block[0].mixer);
  if (attention == nullptr || attention->qk_norm != QkNorm::PerHead) return nullptr;
  Json config = write_qwen(spec, *attention, "Qwen3ForCausalLM");
  if (!config.is_null()) config["attention_bias"] = attention->bias;
  return config;
}

inline std::vector<std::string> qwen_keys() {
  return transformer_keys_and(
      {"attention_bias", "use_sliding_window", "sliding_window", "max_window_layers", "layer_types"});
}

inline Family qwen2_family() {
  return {.model_type = "qwen2", .keys = qwen_keys(), .read = read_qwen2, .write = write_qwen2};
}
inline Family qwen3_family() {
  return {.model_type = "qwen3", .keys = qwen_keys(), .read = read_qwen3, .write = write_qwen3};
}

}  // namespace canon::detail
