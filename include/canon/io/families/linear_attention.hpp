// The configs of GLACanon and GatedDeltaNetCanon.
#pragma once

#include <canon/core/finite.hpp>
#include <canon/io/families/common.hpp>

namespace canon::detail {

inline TensorNames linear_attention_names() {
  return {.renames = {{"model.embed_tokens.", "model.embeddings."},
                      {".input_layernorm.", ".attn_norm."},
                      {".self_attn.", ".attn."},
                      {".post_attention_layernorm.", ".mlp_norm."}}};
}

inline MlpSpec read_linear_attention_mlp(const Fields& config, Index width) {
  expect_silu(config);
  config.expect(!config.has("attn"), "attn",
                "null: softmax layers among the linear ones are not read from this format");
  const double ratio = config.has("hidden_ratio") ? config.positive("hidden_ratio", 4) : 4;
  config.expect(ratio <= max_repeats, "hidden_ratio", "at most ", max_repeats);
  const auto by_ratio = static_cast<Index>(2 * static_cast<double>(width) * ratio / 3);
  return {.options = {config.size_or("intermediate_size", round_up(std::max<Index>(by_ratio, 1), 256))}};
}

inline Described read_gla(const Fields& config) {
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
  spec.block[0] = {gla, read_linear_attention_mlp(config, spec.width), read_canon(config)};

  const bool fused_norm = gla.output_gate && config.flag("fuse_norm", true) &&
                          !config.flag("zeyuan_layernorm", false) && config.text("hidden_act", "swish") == "swish";
  TensorNames names = linear_attention_names();
  names.renames.emplace_back(".o_norm.", fused_norm ? ".g_norm_swish_gate." : ".g_norm.");
  names.joined_mlp = "gate_proj";
  return {spec, names};
}

inline Described read_gated_delta_net(const Fields& config) {
  ModelSpec spec =
      read_common(config, {.vocab = 32000, .width = 2048, .layers = 21, .eps_key = "norm_eps", .eps = 1e-6});
  const GatedDeltaNetOptions gdn{.heads = config.size("num_heads", 6),
                                 .head_dim = config.size("head_dim", 256),
                                 .expand_v = config.size("expand_v", 2, max_repeats),
                                 .conv = config.flag("use_short_conv", true),
                                 .conv_taps = config.size("conv_size", 4, max_repeats),
                                 .output_gate = config.flag("use_gate", true),
                                 .gate_rank = config.size_or("output_gate_rank", 0)};
  // Later versions of flash-linear-attention have these two.
  config.expect(config.size_or("num_v_heads", gdn.heads) == gdn.heads, "num_v_heads", "null or num_heads");
  config.expect(!config.flag("allow_neg_eigval", false), "allow_neg_eigval", "false");
  MlpSpec mlp = read_linear_attention_mlp(config, spec.width);
  if (has_mlp_type(config)) mlp.options.width = 2 * spec.width;
  spec.block[0] = {gdn, mlp, read_canon(config)};

  TensorNames names = linear_attention_names();
  if (contains(spec.block[0].canon.sites, At::D)) names.joined_mlp = "both_proj";
  return {spec, names};
}

inline Json write_linear_attention(const ModelSpec& spec, const auto& mixer, const char* model_type,
                                   const char* architecture) {
  Json config = write_common(spec, model_type, architecture, "norm_eps");
  write_canon(config, spec.block[0].canon);
  config.update({{"hidden_act", "swish"},
                 {"intermediate_size", mlp_width(spec.block[0])},
                 {"num_heads", mixer.heads},
                 {"expand_v", mixer.expand_v},
                 {"use_short_conv", mixer.conv},
                 {"conv_size", mixer.conv_taps},
                 {"output_gate_rank", null_if_zero(mixer.gate_rank)}});
  return config;
}

inline Json write_family(const ModelSpec& spec, const GlaOptions& gla) {
  Json config = write_linear_attention(spec, gla, "GLACanon", "GLACanonForCausalLM");
  config.update({{"num_kv_heads", gla.kv_heads},
                 {"expand_k", gla.expand_k},
                 {"use_output_gate", gla.output_gate},
                 {"clamp_min", is_infinite(gla.min_log_decay) ? Json() : Json(gla.min_log_decay)}});
  return config;
}

inline Json write_family(const ModelSpec& spec, const GatedDeltaNetOptions& gdn) {
  Json config = write_linear_attention(spec, gdn, "GatedDeltaNetCanon", "GatedDeltaNetCanonForCausalLM");
  config.update({{"head_dim", gdn.head_dim}, {"use_gate", gdn.output_gate}});
  return config;
}

}  // namespace canon::detail
