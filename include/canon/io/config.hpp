// config.json, to and from a ModelSpec.
#pragma once

#include <canon/io/families/linear_attention.hpp>
#include <canon/io/families/llama.hpp>
#include <canon/io/families/mamba.hpp>
#include <canon/io/families/own.hpp>
#include <canon/model/dynamic_model.hpp>
#include <filesystem>

namespace canon {

namespace detail {

/// Keys that describe a model or its files, but that not every config has. Carried over from another config, they could
/// contradict the model that is being saved.
inline constexpr std::array model_keys{"architectures",
                                       "auto_map",
                                       "canon_activation",
                                       "canon_bias",
                                       "canon_frozen",
                                       "canon_kernel",
                                       "canon_residual",
                                       "canon_set",
                                       "dtype",
                                       "expand",
                                       "mlp_type",
                                       "num_experts",
                                       "original_max_position_embeddings",
                                       "partial_rotary_factor",
                                       "qk_norm",
                                       "rope_dim",
                                       "rope_parameters",
                                       "rope_version",
                                       "transformers_weights",
                                       "unused_conv_bias"};

/// A model's config with the keys of `extra` that it has no say in.
inline Json with_extra_keys(const Json& config, const Json& extra) {
  // Transformers takes a missing id to be the family's usual one, and would stop generating at that token.
  Json merged{{"bos_token_id", nullptr}, {"eos_token_id", nullptr}, {"pad_token_id", nullptr}};
  if (config["model_type"] == "mixtral") merged["router_aux_loss_coef"] = default_router_coefficient;
  merged.update(extra);
  for (const char* key : model_keys) merged.erase(key);
  const Json padding = merged["pad_token_id"];
  merged.update(config);
  if (padding.is_number_integer() && config.contains("pad_token_id") &&
      padding == config["pad_token_id"].get<Index>() - config["vocab_size"].get<Index>())
    merged["pad_token_id"] = padding;  // The same token, counted from the end.
  return merged;
}

}  // namespace detail

/// A config that has been checked in full. Any setting that changes the mathematics was applied, or else refused.
struct Config {
  Json json;
  ModelSpec spec;  ///< With every default filled in.
  detail::TensorNames names;

  /// `source` names the config in errors.
  static Config parse(const Json& json, const std::string& source = "config") {
    constexpr std::array types{"llama",       "LlamaCanon", "mixtral", "GLACanon", "GatedDeltaNetCanon",
                               "Mamba2Canon", "mamba",      "canon"};
    constexpr std::array readers{
        detail::read_llama,           detail::read_llama,  detail::read_mixtral, detail::read_gla,
        detail::read_gated_delta_net, detail::read_mamba2, detail::read_mamba1,  detail::read_own};
    require(json.is_object(), source, ": a config must be a JSON object");
    const detail::Fields fields(json, source + ": ");
    fields.expect(!fields.has("quantization_config"), "quantization_config", "null: quantised weights are not read");
    const detail::Described described = readers[fields.choice("model_type", types, "")](fields);
    return {json, detail::with_prefix(source + ": ", [&] { return describe(DynamicModel(described.spec)); }),
            described.names};
  }

  /// From a config file, or from the config.json in a directory.
  static Config read(const std::filesystem::path& path) {
    const std::filesystem::path file = detail::is_folder(path) ? path / "config.json" : path;
    return parse(detail::read_json(file), file.string());
  }

  /// In the authors' format if that says all there is to say of the model, and otherwise in the library's own. Keys
  /// of `extra`, such as token ids, are added where the config has none of that name.
  static Config of(const ModelSpec& given, const Json& extra = Json::object()) {
    require(extra.is_object(), "the extra keys of a config must be a JSON object");
    const ModelSpec spec = describe(DynamicModel(given));
    const auto with_extra = [&](const Json& config) { return parse(detail::with_extra_keys(config, extra)); };
    try {
      Config family = with_extra(
          std::visit([&](const auto& mixer) { return detail::write_family(spec, mixer); }, spec.block[0].mixer));
      ModelSpec same_start = family.spec;
      same_start.init_deviation = spec.init_deviation;
      if (spec.padding_token < 0) same_start.padding_token = spec.padding_token;  // `extra` may have a pad_token_id.
      if (same_start == spec) return family;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the family has no words for this model.
    }
    return with_extra(detail::write_own(spec));
  }

  /// The parameters in a file, which may include some that the model never uses.
  Index stored_parameter_count(const Layout& layout) const {
    Index count = layout.parameter_count();
    for (const auto& [name, shape] : names.unused) count += detail::element_count(shape);
    return count;
  }
  /// How many of those belong to the mixers' own convolutions.
  Index conv_parameter_count(const Layout& layout) const {
    Index count = 0;
    for (const detail::StoredTensor& tensor : detail::stored_tensors(layout, names)) {
      if (tensor.name.find("conv1d.") != std::string::npos) count += detail::element_count(tensor.shape);
    }
    return count;
  }
};

namespace detail {

/// The settings of one layer's forward pass, without those that have no effect on it.
inline Json forward_settings(const ModelSpec& spec, Index layer) {
  BlockSpec block = spec.block[layer % std::ssize(spec.block)];
  block.canon.frozen = false;
  if (auto* experts = std::get_if<ExpertsSpec>(&block.mlp))
    experts->options.capacity = experts->options.balance = experts->options.z_loss = 0;
  if (auto* mamba = std::get_if<Mamba2Options>(&block.mixer)) mamba->conv_bias = mamba->conv && mamba->conv_bias;
  Json settings = FieldWriter::json(block);
  settings.update({{"norm_eps", spec.norm_eps},
                   {"tied", spec.tied},
                   {"layers", spec.layers},
                   {"zero_centered_norms", spec.zero_centered_norms},
                   {"scale_embedding", spec.scale_embedding}});
  return settings.flatten();
}

/// Refuses a model that would compute something else with a checkpoint's weights.
inline void check_same_mathematics(const ModelSpec& stored, const ModelSpec& model, bool add_canon,
                                   const std::string& source) {
  for (Index layer = 0; layer < std::min(stored.layers, std::ssize(stored.block) * std::ssize(model.block)); ++layer) {
    const Json have = forward_settings(model, layer);
    const Json want = forward_settings(stored, layer);
    const bool has_canon = want["/canon/sites"] != "";
    require(!add_canon || have["/canon/residual"] == true || have["/canon/sites"] == want["/canon/sites"], source,
            ": add_canon needs Canon with a residual, or zero taps would erase their input");
    for (const auto& item : want.items()) {
      if (add_canon && (item.key() == "/canon/sites" || (!has_canon && item.key().starts_with("/canon/")))) continue;
      if (!have.contains(item.key()) || have[item.key()] == item.value()) continue;
      std::string key = item.key().substr(1);
      std::replace(key.begin(), key.end(), '/', '.');
      fail(source, ": in layer ", layer, ", ", key, " is ", item.value().dump(), " in the checkpoint but ",
           have[item.key()].dump(), " in the model");
    }
  }
}

}  // namespace detail

}  // namespace canon
