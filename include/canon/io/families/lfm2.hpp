// LFM2: gated short convolutions, with attention in some layers.
#pragma once

#include <canon/io/families/transformer.hpp>

namespace canon::detail {

inline std::vector<TensorRule> lfm2_rules() {
  std::vector<TensorRule> rules{{.memory = "model.norm.weight", .file = "model.embedding_norm.weight"}};
  for (const auto& [memory, file] : {std::pair{"input_layernorm", "operator_norm"},
                                     {"post_attention_layernorm", "ffn_norm"},
                                     {"self_attn.q_norm", "self_attn.q_layernorm"},
                                     {"self_attn.k_norm", "self_attn.k_layernorm"},
                                     {"self_attn.o_proj", "self_attn.out_proj"},
                                     {"self_attn.in_proj", "conv.in_proj"},
                                     {"self_attn.conv1d", "conv.conv"},
                                     {"self_attn.out_proj", "conv.out_proj"},
                                     {"mlp.gate_proj", "feed_forward.w1"},
                                     {"mlp.up_proj", "feed_forward.w3"},
                                     {"mlp.down_proj", "feed_forward.w2"}})
    rules.push_back(layer_rule("model", memory, file));
  return rules;
}

/// The width that the config states is that of an MLP with no gate, unless it says otherwise.
inline Index read_lfm2_mlp_width(const Fields& config) {
  const Index stated = config.size(config.has("block_ff_dim") ? "block_ff_dim" : "intermediate_size", 12288);
  if (!config.flag("block_auto_adjust_ff_dim", true)) return stated;
  constexpr const char* key = "block_ffn_dim_multiplier";
  const bool is_null = config.json().contains(key) && !config.has(key);
  const Index gated = 2 * stated / 3;
  const double width = static_cast<double>(gated) * (is_null ? 1 : config.positive(key, 1));
  config.expect(width >= 1 && width <= max_dimension, key, "a factor that gives the MLP 1 to ", max_dimension,
                " channels");
  return is_null ? gated : round_up(static_cast<Index>(width), config.size("block_multiple_of", 256));
}

/// For each layer, whether it has attention.
inline std::vector<bool> read_lfm2_layers(const Fields& config, Index layers) {
  std::vector<bool> attends;
  if (config.has("layer_types")) {
    for (const std::size_t type :
         config.choice_list("layer_types", std::array{"conv", "full_attention", "attention"}, layers))
      attends.push_back(type > 0);
    return attends;
  }
  attends.assign(layers, !config.has("full_attn_idxs"));
  if (!config.has("full_attn_idxs")) return attends;
  for (const Index layer : config.integers("full_attn_idxs", 0, max_repeats)) {
    if (layer < layers) attends[layer] = true;
  }
  return attends;
}

inline FamilyModel read_lfm2(const Json& json) {
  const Fields config(json, "");
  ModelSpec spec = read_common(
      config,
      {.vocab = 65536, .width = 2560, .layers = 32, .eps_key = "norm_eps", .eps = 1e-5, .tied = true, .padding = 0});
  spec.tied = config.flag("tie_embedding", spec.tied);
  AttentionSpec attention = read_attention(config, spec.width, {.kv_heads = 8, .rope = {.theta = 1e6}});
  attention.qk_norm = QkNorm::PerHead;
  const GatedShortConvOptions conv{.conv_taps = config.size("conv_L_cache", 3, max_repeats),
                                   .bias = config.flag("conv_bias", false)};
  const MlpSpec mlp{.options = {.width = read_lfm2_mlp_width(config)}};
  spec.block.clear();
  for (const bool attends : read_lfm2_layers(config, spec.layers))
    spec.block.push_back({.mixer = attends ? TokenMixerSpec(attention) : conv, .mlp = mlp});
  return {.spec = spec, .rules = lfm2_rules()};
}

inline Json write_lfm2(const ModelSpec& spec) {
  const auto* conv = first_mixer<GatedShortConvOptions>(spec);
  if (conv == nullptr) return nullptr;
  const auto* attention = first_mixer<AttentionSpec>(spec);
  const auto type_of = [](const TokenMixerSpec& mixer) {
    return std::holds_alternative<AttentionSpec>(mixer) ? "full_attention" : "conv";
  };
  Json config = write_common(spec, "Lfm2ForCausalLM", "norm_eps");
  config.update(write_attention(attention != nullptr ? *attention : unused_attention()));
  config.update({{"layer_types", write_layer_types(spec, type_of)},
                 {"conv_L_cache", conv->conv_taps},
                 {"conv_bias", conv->bias},
                 {"intermediate_size", mlp_width(spec.block[0])},
                 {"block_auto_adjust_ff_dim", false}});
  return config;
}

inline Family lfm2_family() {
  return {.model_type = "lfm2",
          .keys = transformer_keys_and({"norm_eps", "tie_embedding", "layer_types", "full_attn_idxs", "conv_L_cache",
                                        "conv_bias", "block_ff_dim", "block_auto_adjust_ff_dim",
                                        "block_ffn_dim_multiplier", "block_multiple_of"}),
          .read = read_lfm2,
          .write = write_lfm2};
}

}  // namespace canon::detail
