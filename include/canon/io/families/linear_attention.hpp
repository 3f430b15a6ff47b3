// What the configs of GLACanon and GatedDeltaNetCanon share.
#pragma once

#include <canon/core/finite.hpp>
#include <canon/io/families/common.hpp>

namespace canon::detail {

inline std::vector<std::string> linear_attention_keys_and(std::initializer_list<const char*> more) {
  std::vector<std::string> keys = common_keys_and(
      {"norm_eps", "attn", "hidden_ratio", "num_heads", "expand_v", "use_short_conv", "conv_size", "output_gate_rank"});
  keys.insert(keys.end(), more.begin(), more.end());
  return keys;
}

/// For all but the two mixers.
inline std::vector<TensorRule> linear_attention_rules() {
  return {{.memory = embedding_name, .file = "model.embeddings.weight"},
          layer_rule("model", "input_layernorm", "attn_norm"),
          layer_rule("model", "post_attention_layernorm", "mlp_norm")};
}

inline MlpSpec read_linear_attention_mlp(const Fields& config, Index width) {
  expect_silu(config);
  config.expect(!config.has("attn"), "attn",
                "null: softmax layers among the linear ones are not read from this format");
  const double ratio = config.has("hidden_ratio") ? config.positive("hidden_ratio", 4) : 4;
  config.expect(ratio <= max_repeats, "hidden_ratio", "at most ", max_repeats);
  const auto by_ratio = static_cast<Index>(2 * static_cast<double>(width) * ratio / 3);
  return {.options = {.width = config.size_or("intermediate_size", round_up(std::max<Index>(by_ratio, 1), 256))}};
}

inline Json write_linear_attention(const ModelSpec& spec, const auto& mixer, const char* architecture) {
  Json config = write_common(spec, architecture, "norm_eps");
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

}  // namespace canon::detail
