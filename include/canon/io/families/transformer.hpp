// The keys for attention, RoPE and activations that the Transformer families share.
#pragma once

#include <canon/core/finite.hpp>
#include <canon/io/families/common.hpp>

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
                                        std::pair{"sigmoid", Activation::Sigmoid}};

inline MlpForm read_gated_form(const Fields& config) {
  return {.gated = true, .activation = config.lookup("hidden_act", hidden_acts, "silu")};
}

inline const char* hidden_act(Activation activation) {
  return std::ranges::find(hidden_acts, activation, [](const auto& entry) { return entry.second; })->first;
}

/// The context before Llama 3's scaling, from the first of the places where transformers looks that has it.
inline Index read_original_context(const Fields& config, const Fields& scaling) {
  constexpr const char* key = "original_max_position_embeddings";
  if (config.has(key)) return config.size(key, 0);
  if (!scaling.has(key) && config.has("max_position_embeddings")) return config.size("max_position_embeddings", 0);
  return scaling.size(key, 0);
}

inline RopeScaling read_rope_scaling(const Fields& config, const Fields& scaling) {
  const char* key = scaling.has("rope_type") || !scaling.has("type") ? "rope_type" : "type";
  const std::size_t type =
      scaling.choice(key, std::array{"default", "linear", "llama3"}, scaling.has("factor") ? "" : "default");
  if (type == 0) return {};
  if (type == 1) return {.factor = scaling.positive("factor", 0)};
  const RopeScaling llama3{.factor = scaling.positive("factor", 0),
                           .original_context = read_original_context(config, scaling),
                           .low_frequency = scaling.positive("low_freq_factor", 0),
                           .high_frequency = scaling.positive("high_freq_factor", 0)};
  scaling.expect(llama3.high_frequency > llama3.low_frequency, "high_freq_factor", "above low_freq_factor");
  return llama3;
}

/// Transformers ignores the authors' keys for RoPE, so on a stock type there is no telling which rotation is meant.
inline void check_stock_rotation(const Fields& config, const RopeOptions& rope, Index head_dim) {
  if (config.text("model_type", "") == "LlamaCanon") return;
  constexpr const char* reason = "left out unless model_type is LlamaCanon, since transformers ignores it";
  config.expect(rope.channels == head_dim, "rope_dim", reason);
  config.expect(rope.pairs == RopePairs::Halves, "rope_version", reason);
}

/// A `rope_dim` of 0 means NoPE.
inline PositionSpec read_position(const Fields& config, Index head_dim, double default_theta) {
  RopeOptions rope{.theta = config.positive("rope_theta", default_theta),
                   .channels = config.has("rope_dim") ? config.integer("rope_dim", 0, 0, head_dim) : head_dim,
                   .pairs = static_cast<RopePairs>(
                       config.choice("rope_version", std::array{"huggingface", "lingua"}, "huggingface"))};
  config.expect(rope.channels % 2 == 0, config.has("rope_dim") ? "rope_dim" : "head_dim", "even");
  check_stock_rotation(config, rope, head_dim);
  const auto check_share = [&](const Fields& fields) {
    constexpr const char* key = "partial_rotary_factor";
    fields.expect(config.has("rope_dim") || !fields.has(key) || fields.real(key, 1) == 1, key,
                  "1 unless rope_dim is set");
  };
  check_share(config);
  // Transformers 5 takes these as two names for one object, which can also hold the base.
  const auto read_parameters = [&, plain = rope](const char* key) {
    const Fields parameters = config.object(key);
    config.expect(std::ranges::none_of(parameters.json(), &Json::is_object), key,
                  "the same for every layer, with no objects inside");
    check_share(parameters);
    RopeOptions options = plain;
    options.theta = parameters.positive("rope_theta", plain.theta);
    options.scaling = read_rope_scaling(config, parameters);
    return options;
  };
  if (config.has("rope_scaling")) rope = read_parameters("rope_scaling");
  if (config.has("rope_parameters")) {
    const RopeOptions newer = read_parameters("rope_parameters");
    if (config.has("rope_scaling") && !config.object("rope_scaling").has("rope_theta")) rope.theta = newer.theta;
    config.expect(!config.has("rope_scaling") || rope == newer, "rope_scaling", "the same as rope_parameters");
    rope = newer;
  }
  if (rope.channels == 0) return Nope::Options{};
  return rope;
}

inline AttentionSpec read_attention(const Fields& config, Index width, Index default_kv_heads, double default_theta) {
  config.expect(!config.has("is_causal") || config.flag("is_causal", true), "is_causal", "true");
  AttentionSpec attention{.heads = config.size("num_attention_heads", 32)};
  const bool is_null = config.json().contains("num_key_value_heads");
  attention.kv_heads =
      config.size_or("num_key_value_heads", is_null ? attention.heads : or_default(default_kv_heads, attention.heads));
  config.expect(attention.heads % attention.kv_heads == 0, "num_key_value_heads", "a divisor of num_attention_heads");
  attention.head_dim = config.size_or("head_dim", width / attention.heads);
  config.expect(attention.head_dim > 0, "num_attention_heads", "at most hidden_size");
  attention.position = read_position(config, attention.head_dim, default_theta);
  return attention;
}

inline Json write_rope_scaling(const RopeScaling& scaling) {
  if (scaling == RopeScaling{}) return nullptr;
  if (scaling.original_context == 0) return {{"rope_type", "linear"}, {"factor", scaling.factor}};
  return {{"rope_type", "llama3"},
          {"factor", scaling.factor},
          {"original_max_position_embeddings", scaling.original_context},
          {"low_freq_factor", scaling.low_frequency},
          {"high_freq_factor", scaling.high_frequency}};
}

inline Json write_transformer(const ModelSpec& spec, const AttentionSpec& attention, Activation activation,
                              const char* architecture) {
  Json config = write_common(spec, architecture, "rms_norm_eps");
  config.update({{"num_attention_heads", attention.heads},
                 {"num_key_value_heads", attention.kv_heads},
                 {"head_dim", attention.head_dim},
                 {"hidden_act", hidden_act(activation)}});
  if (const auto* rope = std::get_if<RopeOptions>(&attention.position))
    config.update({{"rope_theta", rope->theta}, {"rope_scaling", write_rope_scaling(rope->scaling)}});
  return config;
}

}  // namespace canon::detail
