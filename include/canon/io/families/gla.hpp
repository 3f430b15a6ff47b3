// The authors' gated linear attention.
#pragma once

#include <canon/io/families/linear_attention.hpp>

namespace canon::detail {

/// `norm` is what the files call the norm of each head's output.
inline std::vector<TensorRule> gla_rules(const char* norm) {
  std::vector<TensorRule> rules = linear_attention_rules();
  for (const char* part :
       {"q_proj", "k_proj", "v_proj", "q_conv1d", "k_conv1d", "v_conv1d", "gk_proj", "g_proj", "o_proj", "canonB"})
    rules.push_back(layer_rule("model", join("self_attn.", part), join("attn.", part)));
  rules.push_back(layer_rule("model", "self_attn.o_norm", join("attn.", norm)));
  rules.push_back(layer_rule("model", "mlp.gate_proj", "mlp.gate_proj", TensorRule::Kind::Joined));
  return rules;
}

inline FamilyModel read_gla(const Json& json) {
  const Fields config(json, "");
  ModelSpec spec =
      read_common(config, {.vocab = 32000, .width = 2048, .layers = 24, .eps_key = "norm_eps", .eps = 1e-6});
  config.expect(!config.has("feature_map"), "feature_map", "null");
  config.expect(config.flag("elementwise_affine", true), "elementwise_affine", "true");
  GlaOptions gla{.heads = config.size("num_heads", 4),
                 .kv_heads = config.size_or("num_kv_heads", 0),
                 .expand_k = config.positive("expand_k", 0.5),
                 .expand_v = config.positive("expand_v", 1),
                 .conv = config.flag("use_short_conv", false),
                 .conv_taps = config.size("conv_size", 4, max_repeats),
                 .output_gate = config.flag("use_output_gate", true),
                 .gate_rank = config.size_or("output_gate_rank", 0)};
  if (config.has("clamp_min")) gla.min_log_decay = config.real("clamp_min", gla.min_log_decay);
  config.expect(gla.min_log_decay <= 0, "clamp_min", "zero or less");
  config.expect(gla.kv_heads == 0 || gla.heads % gla.kv_heads == 0, "num_kv_heads", "a divisor of num_heads");
  for (const double expand : {gla.expand_k, gla.expand_v}) {
    config.expect(std::fmod(std::floor(static_cast<double>(spec.width) * expand), static_cast<double>(gla.heads)) == 0,
                  "num_heads", "a divisor of hidden_size times expand_k and expand_v");
  }
  spec.block[0] = {.mixer = gla, .mlp = read_linear_attention_mlp(config, spec.width), .canon = read_canon(config)};

  const bool fused_norm = gla.output_gate && config.flag("fuse_norm", true) &&
                          !config.flag("zeyuan_layernorm", false) && config.text("hidden_act", "swish") == "swish";
  return {.spec = spec, .rules = gla_rules(fused_norm ? "g_norm_swish_gate" : "g_norm")};
}

inline Json write_gla(const ModelSpec& spec) {
  const auto* gla = std::get_if<GlaOptions>(&spec.block[0].mixer);
  if (gla == nullptr) return nullptr;
  Json config = write_linear_attention(spec, *gla, "GLACanonForCausalLM");
  config.update({{"num_kv_heads", gla->kv_heads},
                 {"expand_k", gla->expand_k},
                 {"use_output_gate", gla->output_gate},
                 {"clamp_min", is_infinite(gla->min_log_decay) ? Json() : Json(gla->min_log_decay)}});
  return config;
}

/// `fuse_norm` and `zeyuan_layernorm` change only a tensor's name, so they carry over from the config that had them.
inline Family gla_family() {
  return {.model_type = "GLACanon",
          .keys = linear_attention_keys_and(
              {"feature_map", "elementwise_affine", "num_kv_heads", "expand_k", "use_output_gate", "clamp_min"}),
          .read = read_gla,
          .write = write_gla};
}

}  // namespace canon::detail
