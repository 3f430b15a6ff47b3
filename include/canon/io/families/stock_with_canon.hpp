// Mistral and Qwen with Canon: the stock config with the authors' keys for Canon, under a model_type of its own.
#pragma once

#include <canon/io/families/mistral.hpp>
#include <canon/io/families/qwen.hpp>

namespace canon::detail {

/// The stock type would not do, since transformers would open it without the taps. `stock` has the keys, and the
/// functions that read and write all but Canon.
inline Family stock_with_canon(const std::string& model_type, const Family& stock) {
  const auto read = [read_stock = stock.read](const Json& json) {
    FamilyModel model = read_stock(json);
    const CanonSettings canon = read_canon(Fields(json, ""));
    for (BlockSpec& block : model.spec.block) block.canon = canon;
    return model;
  };
  const auto write = [model_type, write_stock = stock.write](const ModelSpec& spec) {
    Json config = spec.block[0].canon.sites != At::None ? write_stock(spec) : Json();
    if (config.is_null()) return config;
    write_canon(config, spec.block[0].canon);
    config["architectures"] = Json::array({model_type + "ForCausalLM"});
    return config;
  };
  return {.model_type = model_type, .keys = stock.keys, .read = read, .write = write};
}

/// Transformers' Mistral has one window for all layers.
inline Family mistral_canon_family() {
  Family stock = mistral_family();
  stock.write = [](const ModelSpec& spec) { return spec.block.size() == 1 ? write_mistral(spec) : Json(); };
  return stock_with_canon("MistralCanon", stock);
}

inline Family ministral_canon_family() { return stock_with_canon("MinistralCanon", mistral_family()); }
inline Family qwen2_canon_family() { return stock_with_canon("Qwen2Canon", qwen2_family()); }
inline Family qwen3_canon_family() { return stock_with_canon("Qwen3Canon", qwen3_family()); }

}  // namespace canon::detail
