// config.json, to and from a ModelSpec.
#pragma once

#include <canon/io/family.hpp>
#include <canon/model/dynamic_model.hpp>
#include <filesystem>
#include <optional>
#include <span>

#if CANON_DEFINES_PREBUILT_IO
#include <canon/io/families/table.hpp>
#endif

namespace canon {

/// A config that has been checked in full. Any setting that changes the mathematics was applied, or else refused.
struct Config {
  Json json;       ///< The whole of config.json.
  ModelSpec spec;  ///< With every default filled in.
  detail::TensorNames names;
  /// Why of() chose the type `canon`, which other programs do not open. Empty if it chose another, or was told to.
  std::string fallback_reason{};
  std::vector<detail::TensorNames> other_names{};

  /// `source` names the config in errors. `registry` has any policies and families of your own that it needs.
  static Config parse(const Json& json, const std::string& source = "config", const Registry& registry = {});

  /// From a config file, or from the config.json in a directory.
  static Config read(const std::filesystem::path& path, const Registry& registry = {});

  /// The config of a model, as save_checkpoint writes it. The other arguments are as in SaveOptions.
  static Config of(const ModelSpec& given, const Json& extra = Json::object(), const std::string& format = "",
                   const Registry& registry = {});

  /// The parameters in a file, which may include some that the model never uses.
  Index stored_parameter_count(const Layout& layout) const {
    Index count = layout.parameter_count();
    for (const auto& [name, shape] : names.unused()) count += detail::element_count(shape);
    return count;
  }
  /// How many of those belong to the mixers' own convolutions.
  Index conv_parameter_count(const Layout& layout) const {
    Index count = 0;
    for (const detail::StoredTensor& tensor : detail::stored_tensors(layout, names)) {
      const std::string& name = tensor.param ? layout[tensor.param].slices[0].name : tensor.name;
      if (name.find("conv1d.") != std::string::npos) count += detail::element_count(tensor.shape);
    }
    return count;
  }

 private:
  static Config read_as(const Family& family, const Json& json);

  /// Nothing if the family is for other mixers. Throws if it is for these, but cannot say all of the model.
  static std::optional<Config> write_as(const Family& family, const ModelSpec& spec, const Json& extra,
                                        std::span<const Family> all);
};

namespace detail {

/// Refuses a model that would compute something else with a checkpoint's weights.
void check_same_mathematics(const ModelSpec& stored, const ModelSpec& model, bool add_canon, const std::string& source);

}  // namespace detail

#if CANON_DEFINES_PREBUILT_IO
namespace detail {

/// Calls a family's function, and reports a user's own mistakes with JSON as the library's errors are.
auto calling_family(const auto& call) {
  try {
    return call();
  } catch (const Json::exception& error) {
    fail(excerpt(error.what(), 300));
  }
}

/// A model's config with the keys of `extra` that no family has a say in. Those could contradict the model.
inline Json with_extra_keys(const Json& config, const Json& extra, const Family& family, std::span<const Family> all) {
  // Transformers takes a missing id to be the family's usual one, and would stop generating at that token.
  Json merged{{"bos_token_id", nullptr}, {"eos_token_id", nullptr}, {"pad_token_id", nullptr}};
  merged.update(family.defaults);
  Json kept = extra;
  if (const Json text = extra.value(text_config_key, Json()); text.is_object()) kept.update(text);
  for (const Family& other : all) {
    for (const std::string& key : other.keys) kept.erase(key);
  }
  merged.update(kept);
  const Json padding = merged["pad_token_id"];
  merged.update(config);
  merged["model_type"] = family.model_type;
  if (padding.is_number_integer() && config.contains("pad_token_id") && config.contains("vocab_size") &&
      padding == config["pad_token_id"].get<Index>() - config["vocab_size"].get<Index>())
    merged["pad_token_id"] = padding;  // The same token, counted from the end.
  return merged;
}

/// The families that saving tries before the library's own. A model stays of the type that its `extra` keys came from,
/// except that a LlamaCanon which needs none of the authors' keys becomes a llama, which more programs open.
inline std::vector<const Family*> in_order_of_preference(std::span<const Family> all, const Json& extra) {
  const Json source = extra.value("model_type", Json());
  std::vector<const Family*> order;
  for (const Family& family : all.first(all.size() - 1)) {
    const bool is_source = source == family.model_type && source != "LlamaCanon";
    order.insert(is_source ? order.begin() : order.end(), &family);
  }
  return order;
}

/// "blocks.0.mixer" for the JSON pointer "/blocks/0/mixer".
inline std::string dotted(const std::string& pointer) {
  std::string key = pointer.substr(1);
  std::replace(key.begin(), key.end(), '/', '.');
  return key;
}

/// Refuses a config that reads back as another model than it was written for, and names the first setting that differs.
inline void check_reads_back(const ModelSpec& spec, ModelSpec read) {
  // A config always has these two, where a model may leave them open.
  read.init_deviation = spec.init_deviation;
  if (spec.padding_token < 0) read.padding_token = spec.padding_token;
  // Trained weights do not need to say how they began.
  for (std::size_t i = 0; i < std::min(read.block.size(), spec.block.size()); ++i)
    read.block[i].canon.start = spec.block[i].canon.start;
  if (read == spec) return;
  require(read.block.size() == spec.block.size(), "it cannot say that the layers differ");
  const Json wanted = FieldWriter::json(spec).flatten();
  const Json got = FieldWriter::json(read).flatten();
  for (const bool only_types : {true, false}) {  // Another type explains the other keys that differ with it.
    for (const auto& item : wanted.items()) {
      if (only_types && !item.key().ends_with("/type")) continue;
      if (got.value(item.key(), Json()) != item.value())
        fail("it cannot say that ", dotted(item.key()), " is ", shown(item.value()));
    }
  }
  fail("its config reads back as another model");
}

/// The settings of one layer's forward pass, without those that have no effect on it.
inline Json forward_settings(const ModelSpec& spec, Index layer) {
  BlockSpec block = spec.block[layer % std::ssize(spec.block)];
  block.canon.frozen = false;
  block.canon.start = {};
  if (auto* experts = std::get_if<ExpertsSpec>(&block.mlp))
    experts->options.capacity = experts->options.balance = experts->options.z_loss = 0;
  if (auto* mamba = std::get_if<Mamba2Options>(&block.mixer)) mamba->conv_bias = mamba->conv && mamba->conv_bias;
  Json settings = FieldWriter::json(block);
  if (!block.canon_variant) settings["canon"]["type"] = library_form;
  settings.update({{"norm_eps", spec.norm_eps},
                   {"tied", spec.tied},
                   {"layers", spec.layers},
                   {"zero_centered_norms", spec.zero_centered_norms},
                   {"scale_embedding", spec.scale_embedding}});
  return settings.flatten();
}

CANON_PREBUILT_IO void check_same_mathematics(const ModelSpec& stored, const ModelSpec& model, bool add_canon,
                                              const std::string& source) {
  for (Index layer = 0; layer < std::min(stored.layers, std::ssize(stored.block) * std::ssize(model.block)); ++layer) {
    const Json have = forward_settings(model, layer);
    const Json want = forward_settings(stored, layer);
    const bool has_canon = want["/canon/sites"] != "";
    require(!add_canon || have.value("/canon/residual", Json(true)) != false ||
                have["/canon/sites"] == want["/canon/sites"],
            source, ": add_canon needs Canon with a residual, or zero taps would erase their input");
    for (const auto& item : want.items()) {
      if (add_canon && (item.key() == "/canon/sites" || (!has_canon && item.key().starts_with("/canon/")))) continue;
      if (!have.contains(item.key()) || have[item.key()] == item.value()) continue;
      fail(source, ": in layer ", layer, ", ", dotted(item.key()), " is ", item.value().dump(),
           " in the checkpoint but ", have[item.key()].dump(), " in the model");
    }
  }
}

}  // namespace detail

CANON_PREBUILT_IO Config Config::parse(const Json& json, const std::string& source, const Registry& registry) {
  require(json.is_object(), source, ": a config must be a JSON object");
  return detail::with_prefix(source + ": ", [&] {
    const detail::Fields fields(json, "");
    fields.expect(!fields.has("quantization_config"), "quantization_config", "null: quantised weights are not read");
    const std::vector<Family> families = detail::all_families(registry);
    std::vector<const char*> types(families.size());
    std::ranges::transform(families, types.begin(), [](const Family& family) { return family.model_type.c_str(); });
    return read_as(families[fields.choice("model_type", types, "")], json);
  });
}

CANON_PREBUILT_IO Config Config::read(const std::filesystem::path& path, const Registry& registry) {
  const std::filesystem::path file = detail::is_folder(path) ? path / "config.json" : path;
  return parse(detail::read_json(file), file.string(), registry);
}

CANON_PREBUILT_IO Config Config::of(const ModelSpec& given, const Json& extra, const std::string& format,
                                    const Registry& registry) {
  require(extra.is_object(), "the extra keys of a config must be a JSON object");
  require(extra.value("quantization_config", Json()).is_null(),
          "config: quantization_config must be null: quantised weights are not written");
  const ModelSpec spec = describe(DynamicModel(given));
  const Registry known = detail::RegistryAccess::with_policies_of(spec, registry);
  const std::vector<Family> families = detail::all_families(known);
  const std::string mixers = detail::join("the token mixer ", detail::name_of(spec.block[0].mixer).stored,
                                          " with the channel mixer ", detail::name_of(spec.block[0].mlp).stored);

  if (!format.empty()) {
    const auto family = std::ranges::find(families, format, &Family::model_type);
    require(family != families.end() && family->write, "format is ", detail::excerpt(format),
            ", which is no model_type that can be written");
    return detail::with_prefix("the format " + format + " does not fit: ", [&] {
      std::optional<Config> config = write_as(*family, spec, extra, families);
      if (!config) detail::fail("it does not have ", mixers);
      return *std::move(config);
    });
  }
  std::string reasons;
  for (const Family* family : detail::in_order_of_preference(families, extra)) {
    try {
      if (std::optional<Config> config = write_as(*family, spec, extra, families)) return *std::move(config);
    } catch (const Error& error) {
      reasons +=
          detail::join(reasons.empty() ? "" : "; ", "the format ", family->model_type, " does not fit: ", error.what());
    }
  }
  Config config = of(spec, extra, detail::own_model_type, registry);
  config.fallback_reason = reasons.empty() ? "no other format has " + mixers : reasons;
  return config;
}

CANON_PREBUILT_IO Config Config::read_as(const Family& family, const Json& json) {
  const FamilyModel model = detail::calling_family([&] { return family.read(json); });
  Config config{.json = json,
                .spec = describe(DynamicModel(model.spec)),
                .names = {.rules = model.rules, .layers = model.spec.layers}};
  for (const auto& rules : model.other_rules)
    config.other_names.push_back({.rules = rules, .layers = model.spec.layers});
  return config;
}

CANON_PREBUILT_IO std::optional<Config> Config::write_as(const Family& family, const ModelSpec& spec, const Json& extra,
                                                         std::span<const Family> all) {
  const Json written = family.write ? detail::calling_family([&] { return family.write(spec); }) : Json();
  if (written.is_null()) return std::nullopt;
  Config config =
      read_as(family, detail::calling_family([&] { return detail::with_extra_keys(written, extra, family, all); }));
  detail::check_reads_back(spec, config.spec);
  return config;
}
#endif

}  // namespace canon
