// The configs of Llama, LlamaCanon and Mixtral.
#pragma once

#include <canon/core/finite.hpp>
#include <canon/io/families/common.hpp>

namespace canon::detail {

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

inline Described read_llama(const Fields& config) {
  ModelSpec spec =
      read_common(config, {.vocab = 32000, .width = 4096, .layers = 32, .eps_key = "rms_norm_eps", .eps = 1e-6});
  AttentionSpec attention = read_attention(config, spec.width, 0, 1e4);
  attention.bias = config.flag("attention_bias", false);
  attention.qk_norm = config.flag("qk_norm", false) ? QkNorm::Whole : QkNorm::None;
  const Index width =
      config.size_or("intermediate_size", config.json().contains("intermediate_size") ? 8 * spec.width / 3 : 11008);
  spec.block[0] = {attention, MlpSpec{read_gated_form(config), {width, config.flag("mlp_bias", false)}},
                   read_canon(config)};
  return {spec, {}};
}

inline constexpr double default_router_coefficient = 0.001;

inline Described read_mixtral(const Fields& config) {
  ModelSpec spec =
      read_common(config, {.vocab = 32000, .width = 4096, .layers = 32, .eps_key = "rms_norm_eps", .eps = 1e-5});
  AttentionSpec attention = read_attention(config, spec.width, 8, 1e6);
  attention.window = config.size_or("sliding_window", 0);
  const char* count_key = config.has("num_experts") ? "num_experts" : "num_local_experts";
  ExpertsOptions experts{.count = config.size(count_key, 8, max_repeats), .always_renormalize = true};
  experts.top_k = config.size("num_experts_per_tok", 2, experts.count);
  experts.width = config.size("intermediate_size", 14336);
  // Mixtral's shares of the choices sum to top_k, and ours to 1.
  const double balance =
      config.real("router_aux_loss_coef", default_router_coefficient) * static_cast<double>(experts.top_k);
  config.expect(is_finite(balance), "router_aux_loss_coef", "smaller");
  experts.balance = config.flag("output_router_logits", false) ? balance : 0;
  spec.block[0] = {attention, ExpertsSpec{read_gated_form(config), experts}};
  return {spec,
          {.renames = {{".mlp.router.", ".mlp.gate."},
                       {".mlp.", ".block_sparse_moe."},
                       {".gate_proj.", ".w1."},
                       {".up_proj.", ".w3."},
                       {".down_proj.", ".w2."}}}};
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

/// A stock type where nothing needs the authors' one, so that transformers opens it.
inline Json write_family(const ModelSpec& spec, const AttentionSpec& attention) {
  const BlockSpec& block = spec.block[0];
  const auto* rope = std::get_if<RopeOptions>(&attention.position);
  const auto* experts = std::get_if<ExpertsSpec>(&block.mlp);
  const auto* mlp = std::get_if<MlpSpec>(&block.mlp);
  const bool stock = block.canon.sites == At::None && attention.qk_norm == QkNorm::None && rope != nullptr &&
                     rope->channels == attention.head_dim && rope->pairs == RopePairs::Halves &&
                     spec.width % attention.heads == 0 && spec.init_deviation <= 1;  // Or transformers refuses it.
  Json config = experts != nullptr ? write_common(spec, "mixtral", "MixtralForCausalLM", "rms_norm_eps")
                : stock            ? write_common(spec, "llama", "LlamaForCausalLM", "rms_norm_eps")
                                   : write_common(spec, "LlamaCanon", "LlamaCanonForCausalLM", "rms_norm_eps");
  const MlpForm form = experts != nullptr ? experts->form : mlp != nullptr ? mlp->form : MlpForm{};
  config.update({{"num_attention_heads", attention.heads},
                 {"num_key_value_heads", attention.kv_heads},
                 {"head_dim", attention.head_dim},
                 {"hidden_act", hidden_act(form.activation)}});
  if (rope != nullptr)
    config.update({{"rope_theta", rope->theta}, {"rope_scaling", write_rope_scaling(rope->scaling)}});
  if (experts != nullptr) {
    const ExpertsOptions& options = experts->options;
    config.update({{"intermediate_size", options.width},
                   {"num_local_experts", options.count},
                   {"num_experts_per_tok", options.top_k},
                   {"sliding_window", null_if_zero(attention.window)},
                   {"output_router_logits", options.balance > 0}});
    if (options.balance > 0) config["router_aux_loss_coef"] = options.balance / static_cast<double>(options.top_k);
    return config;
  }
  config.update({{"intermediate_size", mlp_width(block)},
                 {"attention_bias", attention.bias},
                 {"mlp_bias", mlp != nullptr && mlp->options.bias}});
  if (stock) return config;
  write_canon(config, block.canon);
  config.update({{"qk_norm", attention.qk_norm != QkNorm::None},
                 {"rope_dim", rope != nullptr ? rope->channels : 0},
                 {"rope_version", rope != nullptr && rope->pairs == RopePairs::Adjacent ? "lingua" : "huggingface"}});
  return config;
}

}  // namespace canon::detail
