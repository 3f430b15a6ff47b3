// The authors' Llama with Canon, QK-norm and partial RoPE.
#pragma once

#include <canon/io/families/llama.hpp>

namespace canon::detail {

inline Json write_llama_canon(const ModelSpec& spec) {
  Json config = write_llama_keys(spec, "LlamaCanonForCausalLM");
  if (config.is_null()) return config;
  const auto& attention = std::get<AttentionSpec>(spec.block[0].mixer);
  const auto* rope = std::get_if<RopeOptions>(&attention.position);
  write_canon(config, spec.block[0].canon);
  config.update({{"qk_norm", attention.qk_norm != QkNorm::None},
                 {"rope_dim", rope != nullptr ? rope->channels : 0},
                 {"rope_version", rope != nullptr && rope->pairs == RopePairs::Adjacent ? "lingua" : "huggingface"}});
  return config;
}

inline Family llama_canon_family() {
  return {.model_type = "LlamaCanon", .keys = llama_family().keys, .read = read_llama, .write = write_llama_canon};
}

}  // namespace canon::detail
