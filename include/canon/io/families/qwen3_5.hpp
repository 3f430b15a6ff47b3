// The text model of a dense Qwen3.5: Gated DeltaNet, with gated attention in some layers.
#pragma once

#include <canon/io/families/transformer.hpp>

namespace canon::detail {

/// The layers with each token mixer. Their tensors have the same names in memory, but not in files.
struct Qwen35Layers {
  std::vector<Index> attention, linear;
};

inline Qwen35Layers read_qwen3_5_layers(const Fields& config, Index count) {
  constexpr std::array types{"full_attention", "attention", "linear_attention", "mamba"};
  const auto listed =
      config.has("layer_types") ? config.choice_list("layer_types", types, count) : std::vector<std::size_t>{};
  const Index interval = config.size_or("full_attention_interval", 4);
  Qwen35Layers layers;
  for (Index layer = 0; layer < count; ++layer) {
    const bool attends = listed.empty() ? (layer + 1) % interval == 0 : listed[layer] < 2;
    (attends ? layers.attention : layers.linear).push_back(layer);
  }
  return layers;
}

/// The text model's tensors are under `root`. Those for images and for predicting further tokens are passed over.
inline std::vector<TensorRule> qwen3_5_rules(const std::string& root, const Qwen35Layers& layers) {
  using enum TensorRule::Kind;
  std::vector<TensorRule> rules{{.memory = embedding_name, .file = root + ".embed_tokens.weight"},
                                {.memory = "model.norm.weight", .file = root + ".norm.weight"},
                                {.file = "model.visual.*", .kind = Redundant},
                                {.file = "mtp.*", .kind = Redundant}};
  for (const char* part : {"input_layernorm", "post_attention_layernorm", "mlp"})
    rules.push_back(layer_rule(root, part, part));
  const auto add = [&](const std::vector<Index>& in_layers, const std::string& memory, const std::string& file,
                       TensorRule::Kind kind = Renamed) {
    if (in_layers.empty()) return;
    rules.push_back({.memory = "model.layers.{layer}.self_attn." + memory,
                     .file = join(root, ".layers.{layer}.", file),
                     .kind = kind,
                     .layers = in_layers});
  };
  add(layers.attention, "*", "self_attn.*");
  add(layers.linear, "q_proj.weight", "linear_attn.in_proj_qkv.weight", Joined);
  add(layers.linear, "q_conv1d.weight", "linear_attn.conv1d.weight", Joined);
  for (const auto& [memory, file] : {std::pair{"g_proj.weight", "in_proj_z.weight"},
                                     {"a_proj.weight", "in_proj_a.weight"},
                                     {"b_proj.weight", "in_proj_b.weight"},
                                     {"A_log", "A_log"},
                                     {"dt_bias", "dt_bias"},
                                     {"o_norm.weight", "norm.weight"},
                                     {"o_proj.weight", "out_proj.weight"}})
    add(layers.linear, memory, join("linear_attn.", file));
  return rules;
}

inline GatedDeltaNetOptions read_qwen3_5_linear_mixer(const Fields& config) {
  const GatedDeltaNetOptions mixer{.heads = config.size("linear_num_key_heads", 16),
                                   .head_dim = config.size("linear_key_head_dim", 128),
                                   .conv_taps = config.size("linear_conv_kernel_dim", 4, max_repeats),
                                   .gate_rank = 0,
                                   .value_heads = config.size("linear_num_value_heads", 32),
                                   .value_dim = config.size("linear_value_head_dim", 128),
                                   .plain_norm = true};
  config.expect(mixer.value_heads % mixer.heads == 0, "linear_num_value_heads", "a multiple of linear_num_key_heads");
  return mixer;
}

inline FamilyModel read_qwen3_5_text_model(const Fields& config) {
  ModelSpec spec =
      read_common(config, {.vocab = 248320, .width = 4096, .layers = 32, .eps_key = "rms_norm_eps", .eps = 1e-6});
  spec.zero_centered_norms = true;
  expect_silu(config);  // The key is for the short convolution too.
  AttentionSpec attention =
      read_attention(config, spec.width, {.heads = 16, .kv_heads = 4, .head_dim = 256, .rope = {.share = 0.25}});
  attention.bias = config.flag("attention_bias", false);
  attention.qk_norm = QkNorm::PerHead;
  attention.output_gate = true;
  const Qwen35Layers layers = read_qwen3_5_layers(config, spec.layers);
  spec.block.assign(spec.layers, {.mixer = read_qwen3_5_linear_mixer(config), .mlp = read_gated_mlp(config, 12288)});
  for (const Index layer : layers.attention) spec.block[layer].mixer = attention;
  return {.spec = spec,
          .rules = qwen3_5_rules("model", layers),
          .other_rules = {qwen3_5_rules("model.language_model", layers)}};
}

inline FamilyModel read_qwen3_5_text(const Json& json) { return read_qwen3_5_text_model(Fields(json, "")); }

inline FamilyModel read_qwen3_5(const Json& json) {
  const Fields config(json, "");
  FamilyModel model = read_qwen3_5_text_model(config.object(text_config_key));
  model.spec.tied = config.flag("tie_word_embeddings", model.spec.tied);
  std::swap(model.rules, model.other_rules[0]);
  return model;
}

inline Json write_qwen3_5_text(const ModelSpec& spec) {
  const auto* gated = first_mixer<AttentionSpec>(spec);
  const auto* linear = first_mixer<GatedDeltaNetOptions>(spec);
  if (gated != nullptr ? !gated->output_gate : linear == nullptr || !linear->plain_norm) return nullptr;
  const AttentionSpec attention = gated != nullptr ? *gated : unused_attention();
  Json config = write_dense_transformer(spec, attention, "Qwen3_5ForCausalLM");
  if (config.is_null()) return config;
  const auto type_of = [](const TokenMixerSpec& mixer) {
    return std::holds_alternative<AttentionSpec>(mixer) ? "full_attention" : "linear_attention";
  };
  config.update({{"layer_types", write_layer_types(spec, type_of)}, {"attention_bias", attention.bias}});
  if (const auto* rope = std::get_if<RopeOptions>(&attention.position))
    config[rotated_share_key] = rotated_share(rope->channels, attention.head_dim);
  if (linear == nullptr) return config;
  config.update({{"linear_num_key_heads", linear->heads},
                 {"linear_key_head_dim", linear->head_dim},
                 {"linear_num_value_heads", or_default(linear->value_heads, linear->heads)},
                 {"linear_value_head_dim", or_default(linear->value_dim, linear->expand_v * linear->head_dim)},
                 {"linear_conv_kernel_dim", linear->conv_taps}});
  return config;
}

inline Family qwen3_5_text_family() {
  return {.model_type = "qwen3_5_text",
          .keys = transformer_keys_and({"attention_bias", "layer_types", "full_attention_interval",
                                        "linear_num_key_heads", "linear_key_head_dim", "linear_num_value_heads",
                                        "linear_value_head_dim", "linear_conv_kernel_dim"}),
          .read = read_qwen3_5_text,
          .write = write_qwen3_5_text};
}

/// The whole model, with its part for images. It is saved as the text model that it opens as.
inline Family qwen3_5_family() {
  return {.model_type = "qwen3_5", .keys = {text_config_key, "vision_config"}, .read = read_qwen3_5};
}

}  // namespace canon::detail
