// The stock Llama, which transformers opens.
#pragma once

#include <canon/io/families/transformer.hpp>

namespace canon::detail {

/// Reads LlamaCanon too, which only has more keys.
inline FamilyModel read_llama(const Json& json) {
  const Fields config(json, "");
  ModelSpec spec =
      read_common(config, {.vocab = 32000, .width = 4096, .layers = 32, .eps_key = "rms_norm_eps", .eps = 1e-6});
  AttentionSpec attention = read_attention(config, spec.width, {});
  attention.bias = config.flag("attention_bias", false);
  attention.qk_norm = config.flag("qk_norm", false) ? QkNorm::Whole : QkNorm::None;
  const Index default_width = json.contains("intermediate_size") ? 8 * spec.width / 3 : 11008;
  const MlpOptions mlp{.width = config.size_or("intermediate_size", default_width),
                       .bias = config.flag("mlp_bias", false)};
  spec.block[0] = {
      .mixer = attention, .mlp = MlpSpec{.form = read_gated_form(config), .options = mlp}, .canon = read_canon(config)};
  return {.spec = spec, .rules = {stored_frequencies()}};
}

/// The keys that the stock type has. Null unless the model has attention and an MLP.
inline Json write_llama_keys(const ModelSpec& spec, const char* architecture) {
  const auto* attention = std::get_if<AttentionSpec>(&spec.block[0].mixer);
  Json config = attention != nullptr ? write_dense_transformer(spec, *attention, architecture) : Json();
  if (config.is_null()) return config;
  config.update({{"attention_bias", attention->bias}, {"mlp_bias", std::get<MlpSpec>(spec.block[0].mlp).options.bias}});
  return config;
}

inline Json write_llama(const ModelSpec& spec) {
  Json config = write_llama_keys(spec, "LlamaForCausalLM");
  if (config.is_null()) return config;
  require(spec.width % config["num_attention_heads"].get<Index>() == 0,
          "transformers needs heads that divide the width");
  require(spec.init_deviation <= 1, "transformers needs an init_deviation of at most 1");
  return config;
}

inline Family llama_family() {
  return {.model_type = "llama",
          .keys = transformer_keys_and({"attention_bias", "mlp_bias", "qk_norm"}),
          .read = read_llama,
          .write = write_llama};
}

}  // namespace canon::detail
