// What the configs of Mamba-1 and Mamba-2 share.
#pragma once

#include <canon/io/families/common.hpp>

namespace canon::detail {

inline std::vector<std::string> mamba_keys_and(std::initializer_list<const char*> more) {
  std::vector<std::string> keys =
      common_keys_and({"layer_norm_epsilon", "expand", "state_size", "conv_kernel", "use_conv_bias", "use_bias"});
  keys.insert(keys.end(), more.begin(), more.end());
  return keys;
}

inline std::vector<TensorRule> mamba_rules(const char* embedding = "backbone.embeddings.weight") {
  std::vector<TensorRule> rules{{.memory = embedding_name, .file = embedding},
                                {.memory = "model.norm.weight", .file = "backbone.norm_f.weight"},
                                layer_rule("backbone", "input_layernorm", "norm"),
                                layer_rule("backbone", "self_attn", "mixer"),
                                layer_rule("backbone", "post_attention_layernorm", "pre_mlp_layernorm"),
                                layer_rule("backbone", "mlp.gate_proj", "mlp.both_proj", TensorRule::Kind::Joined)};
  for (const char* part : {"canonA", "canonC", "mlp.canonD", "mlp.down_proj"})
    rules.push_back(layer_rule("backbone", part, part));
  return rules;
}

inline Json write_mamba(const ModelSpec& spec, const auto& mamba, const char* architecture) {
  Json config = write_common(spec, architecture, "layer_norm_epsilon");
  config.update({{"hidden_act", "silu"},
                 {"state_size", mamba.state_size},
                 {"conv_kernel", mamba.conv_taps},
                 {"use_conv_bias", mamba.conv && mamba.conv_bias},
                 {"use_bias", mamba.bias}});
  return config;
}

}  // namespace canon::detail
