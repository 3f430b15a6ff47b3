// The authors' Gated DeltaNet.
#pragma once

#include <canon/io/families/linear_attention.hpp>

namespace canon::detail {

inline FamilyModel read_gated_delta_net(const Json& json) {
  const Fields config(json, "");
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
  spec.block[0] = {.mixer = gdn, .mlp = mlp, .canon = read_canon(config)};

  std::vector<TensorRule> rules = linear_attention_rules();
  rules.push_back(layer_rule("model", "self_attn", "attn"));
  if (contains(spec.block[0].canon.sites, At::D))
    rules.push_back(layer_rule("model", "mlp.gate_proj", "mlp.both_proj", TensorRule::Kind::Joined));
  return {.spec = spec, .rules = rules};
}

inline Json write_gated_delta_net(const ModelSpec& spec) {
  const auto* gdn = std::get_if<GatedDeltaNetOptions>(&spec.block[0].mixer);
  if (gdn == nullptr) return nullptr;
  Json config = write_linear_attention(spec, *gdn, "GatedDeltaNetCanonForCausalLM");
  config.update({{"head_dim", gdn->head_dim}, {"use_gate", gdn->output_gate}});
  return config;
}

inline Family gated_delta_net_family() {
  return {.model_type = "GatedDeltaNetCanon",
          .keys = linear_attention_keys_and({"head_dim", "use_gate", "num_v_heads", "allow_neg_eigval", "mlp_type"}),
          .read = read_gated_delta_net,
          .write = write_gated_delta_net};
}

}  // namespace canon::detail
