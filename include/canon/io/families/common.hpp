// The keys of config.json that the published model families share.
#pragma once

#include <canon/core/finite.hpp>
#include <canon/io/family.hpp>

namespace canon::detail {

/// The keys of read_common and read_canon, with some that tell other programs how to open the files, and then `more`.
/// `initializer_range` and `pad_token_id` are left out, since a model may leave them to the config that it came from.
inline std::vector<std::string> common_keys_and(std::initializer_list<const char*> more) {
  std::vector<std::string> keys{"vocab_size",          "hidden_size",  "num_hidden_layers",
                                "tie_word_embeddings", "hidden_act",   "intermediate_size",
                                "canon_set",           "canon_kernel", "canon_residual",
                                "canon_activation",    "canon_bias",   "canon_frozen",
                                "architectures",       "auto_map",     "dtype",
                                "transformers_weights"};
  keys.insert(keys.end(), more.begin(), more.end());
  return keys;
}

/// Where a model for text and images keeps the keys of its text model.
inline constexpr const char* text_config_key = "text_config";

/// A rule for all the tensors under `memory` in each layer. The family's layers are under `root`.
inline TensorRule layer_rule(std::string_view root, std::string_view memory, std::string_view file,
                             TensorRule::Kind kind = TensorRule::Kind::Renamed) {
  return {.memory = join("model.layers.{layer}.", memory, ".*"),
          .file = join(root, ".layers.{layer}.", file, ".*"),
          .kind = kind};
}

/// Older files store RoPE's frequencies, which follow from the config.
inline TensorRule stored_frequencies() {
  return {.file = "*.rotary_emb.inv_freq", .kind = TensorRule::Kind::Redundant};
}

/// What a family takes when a key is missing.
struct CommonDefaults {
  Index vocab, width, layers;
  const char* eps_key;
  double eps;
  double init_deviation = 0.02;
  bool tied = false;
  bool trains_padding = false;  ///< The embedding of `pad_token_id` gets a gradient like any other.
  Index padding = -1;           ///< The `pad_token_id` of a config without that key. -1 is none.
};

/// The result has one block, still to be filled in.
inline ModelSpec read_common(const Fields& config, const CommonDefaults& defaults) {
  ModelSpec spec{.vocab = config.size("vocab_size", defaults.vocab),
                 .width = config.size("hidden_size", defaults.width),
                 .layers = config.size("num_hidden_layers", defaults.layers, max_repeats),
                 .block = {BlockSpec{}},
                 .tied = config.flag("tie_word_embeddings", defaults.tied),
                 .norm_eps = config.real(defaults.eps_key, defaults.eps),
                 .init_deviation = config.real("initializer_range", defaults.init_deviation)};
  config.expect(spec.norm_eps >= 0 && is_finite(spec.norm_eps), defaults.eps_key, "zero or more");
  config.expect(spec.init_deviation >= 0, "initializer_range", "zero or more");
  if (!config.json().contains("pad_token_id")) spec.padding_token = static_cast<Token>(defaults.padding);
  if (config.has("pad_token_id") && !defaults.trains_padding) {
    const Index given = config.integer("pad_token_id", -1, -max_dimension);
    const Index padding = given < 0 ? given + spec.vocab : given;  // PyTorch counts a negative one from the end.
    if (padding >= 0 && padding < spec.vocab) spec.padding_token = static_cast<Token>(padding);
  }
  return spec;
}

inline Json write_common(const ModelSpec& spec, const char* architecture, const char* eps_key) {
  Json config{{"architectures", {architecture}},  {"vocab_size", spec.vocab},         {"hidden_size", spec.width},
              {"num_hidden_layers", spec.layers}, {"tie_word_embeddings", spec.tied}, {eps_key, spec.norm_eps}};
  if (spec.init_deviation > 0) config["initializer_range"] = spec.init_deviation;
  if (spec.padding_token >= 0) config["pad_token_id"] = spec.padding_token;
  return config;
}

/// A lower-case b in `canon_set` is only a label: the mixer's own convolution has its own key.
inline CanonSettings read_canon(const Fields& config) {
  return {.sites = sites_in(config.text("canon_set", "")),
          .taps = config.size("canon_kernel", 4, max_repeats),
          .residual = config.flag("canon_residual", true),
          .silu = config.flag("canon_activation", false),
          .bias = config.flag("canon_bias", false),
          .frozen = config.flag("canon_frozen", false)};
}

inline void write_canon(Json& config, const CanonSettings& canon) {
  config.update({{"canon_set", to_string(canon.sites)},
                 {"canon_kernel", canon.taps},
                 {"canon_residual", canon.residual},
                 {"canon_activation", canon.silu},
                 {"canon_bias", canon.bias}});
  if (canon.frozen) config["canon_frozen"] = true;
}

inline void expect_silu(const Fields& config) { config.choice("hidden_act", std::array{"silu", "swish"}, "silu"); }

/// The hidden width of a block's MLP. Any other channel mixer gives a width that will not read back as itself.
inline Index mlp_width(const BlockSpec& block) {
  const auto* mlp = std::get_if<MlpSpec>(&block.mlp);
  return mlp != nullptr ? mlp->options.width : 1;
}

/// True for "mlp10", the only kind of MLP that the authors name.
inline bool has_mlp_type(const Fields& config) {
  if (config.has("mlp_type")) config.choice("mlp_type", std::array{"mlp10"}, "");
  return config.has("mlp_type");
}

/// The options of the first token mixer of this kind among the layers, or null if there is none.
template <class Options>
const Options* first_mixer(const ModelSpec& spec) {
  for (const BlockSpec& block : spec.block) {
    if (const auto* options = std::get_if<Options>(&block.mixer)) return options;
  }
  return nullptr;
}

/// The key `layer_types`, with type_of(token mixer) for each layer.
Json write_layer_types(const ModelSpec& spec, const auto& type_of) {
  Json types = Json::array();
  for (Index layer = 0; layer < spec.layers; ++layer)
    types.push_back(type_of(spec.block[layer % std::ssize(spec.block)].mixer));
  return types;
}

inline Json null_if_zero(Index size) { return size == 0 ? Json() : Json(size); }

}  // namespace canon::detail
