// The keys for attention and activations that the Transformer families share.
#pragma once

#include <canon/io/families/rotation.hpp>

namespace canon::detail {

inline std::vector<std::string> transformer_keys_and(std::initializer_list<const char*> more) {
  std::vector<std::string> keys =
      common_keys_and({"rms_norm_eps", "num_attention_heads", "num_key_value_heads", "head_dim", "is_causal",
                       "rope_theta", "rope_scaling", "rope_parameters", "rope_dim", "rope_version",
                       "partial_rotary_factor", "original_max_position_embeddings"});
  keys.insert(keys.end(), more.begin(), more.end());
  return keys;
}

/// The values of `hidden_act`. An activation is written under the first of its names.
inline constexpr std::array hidden_acts{std::pair{"silu", Activation::Silu},
                                        std::pair{"swish", Activation::Silu},
                                        std::pair{"gelu", Activation::Gelu},
                                        std::pair{"gelu_python", Activation::Gelu},
                                        std::pair{"gelu_pytorch_tanh", Activation::GeluTanh},
                                        std::pair{"gelu_python_tanh", Activation::GeluTanh},
                                        std::pair{"gelu_new", Activation::GeluTanh},
                                        std::pair{"gelu_fast", Activation::GeluTanh},
                                        std::pair{"gelu_accurate", Activation::GeluTanh},
                                        std::pair{"relu", Activation::Relu},
                                        std::pair{"relu2", Activation::SquaredRelu},
                                        std::pair{"sigmoid", Activation::Sigmoid},
                                        std::pair{"linear", Activation::Identity}};

inline MlpForm read_gated_form(const Fields& config) {
  return {.gated = true, .activation = config.lookup("hidden_act", hidden_acts, "silu")};
}

inline const char* hidden_act(Activation activation) {
  return std::ranges::find(hidden_acts, activation, [](const auto& entry) { return entry.second; })->first;
}

/// What a family takes when a key is missing.
struct AttentionDefaults {
  Index heads = 32;
  Index kv_heads = 0;  ///< Zero means one for each query head, as null does in a config.
  Index head_dim = 0;  ///< Zero means the width over the heads.
  RopeDefaults rope{};
};

inline AttentionSpec read_attention(const Fields& config, Index width, const AttentionDefaults& defaults) {
  config.expect(!config.has("is_causal") || config.flag("is_causal", true), "is_causal", "true");
  AttentionSpec attention{.heads = config.size("num_attention_heads", defaults.heads)};
  const bool is_null = config.json().contains("num_key_value_heads");
  attention.kv_heads =
      config.size_or("num_key_value_heads", is_null ? attention.heads : or_default(defaults.kv_heads, attention.heads));
  config.expect(attention.heads % attention.kv_heads == 0, "num_key_value_heads", "a divisor of num_attention_heads");
  attention.head_dim = config.size_or("head_dim", or_default(defaults.head_dim, width / attention.heads));
  config.expect(attention.head_dim > 0, "num_attention_heads", "at most hidden_size");
  attention.position = read_position(config, attention.head_dim, defaults.rope);
  return attention;
}

inline Json write_attention(const AttentionSpec& attention) {
  Json config{{"num_attention_heads", attention.heads},
              {"num_key_value_heads", attention.kv_heads},
              {"head_dim", attention.head_dim}};
  if (const auto* rope = std::get_if<RopeOptions>(&attention.position))
    config.update({{"rope_theta", rope->theta}, {"rope_scaling", write_rope_scaling(rope->scaling)}});
  return config;
}

/// What to write for a hybrid with no layer of attention, where the usual sizes might not fit the width.
inline AttentionSpec unused_attention() {
  return {.heads = 1, .kv_heads = 1, .head_dim = 8, .position = RopeOptions{.channels = 8}};
}

inline Json write_transformer(const ModelSpec& spec, const AttentionSpec& attention, Activation activation,
                              const char* architecture) {
  Json config = write_common(spec, architecture, "rms_norm_eps");
  config.update(write_attention(attention));
  config["hidden_act"] = hidden_act(activation);
  return config;
}

inline MlpSpec read_gated_mlp(const Fields& config, Index default_width) {
  return {.form = read_gated_form(config), .options = {.width = config.size("intermediate_size", default_width)}};
}

/// The same as write_transformer with the keys of the first block's MLP, or null if it has none.
inline Json write_dense_transformer(const ModelSpec& spec, const AttentionSpec& attention, const char* architecture) {
  const auto* mlp = std::get_if<MlpSpec>(&spec.block[0].mlp);
  if (mlp == nullptr) return nullptr;
  Json config = write_transformer(spec, attention, mlp->form.activation, architecture);
  config["intermediate_size"] = mlp->options.width;
  return config;
}

}  // namespace canon::detail
