// The keys for RoPE and its scaling, in every place where transformers looks for them.
#pragma once

#include <canon/io/families/common.hpp>

namespace canon::detail {

/// What a family takes when a key is missing.
struct RopeDefaults {
  double theta = 1e4;
  double share = 0;  ///< The `partial_rotary_factor`, or zero if the family does not have that key.
};

/// The context before the scaling, from the first of the places where transformers looks that has it.
inline Index read_original_context(const Fields& config, const Fields& scaling) {
  constexpr const char* key = "original_max_position_embeddings";
  if (config.has(key)) return config.size(key, 0);
  if (!scaling.has(key) && config.has("max_position_embeddings")) return config.size("max_position_embeddings", 0);
  return scaling.size(key, 0);
}

inline RopeScaling read_yarn(const Fields& config, const Fields& scaling) {
  for (const char* key : {"mscale", "mscale_all_dim"})
    scaling.expect(!scaling.has(key), key, "left out; give attention_factor instead");
  const auto positive_or = [&](const char* key, double fallback) {
    return scaling.has(key) ? scaling.positive(key, 0) : fallback;
  };
  RopeScaling yarn = RopeScaling::yarn(scaling.positive("factor", 0), read_original_context(config, scaling));
  yarn.low_frequency = positive_or("beta_slow", yarn.low_frequency);
  yarn.high_frequency = positive_or("beta_fast", yarn.high_frequency);
  yarn.amplitude = positive_or("attention_factor", yarn.amplitude);
  if (!scaling.flag("truncate", true)) yarn.blend = RopeBlend::UnroundedYarn;
  scaling.expect(yarn.high_frequency > yarn.low_frequency, "beta_fast", "above beta_slow");
  return yarn;
}

inline RopeScaling read_rope_scaling(const Fields& config, const Fields& scaling) {
  const char* key = scaling.has("rope_type") || !scaling.has("type") ? "rope_type" : "type";
  const std::size_t type =
      scaling.choice(key, std::array{"default", "linear", "llama3", "yarn"}, scaling.has("factor") ? "" : "default");
  if (type == 0) return {};
  if (type == 1) return {.factor = scaling.positive("factor", 0)};
  if (type == 3) return read_yarn(config, scaling);
  const RopeScaling llama3{.factor = scaling.positive("factor", 0),
                           .original_context = read_original_context(config, scaling),
                           .low_frequency = scaling.positive("low_freq_factor", 0),
                           .high_frequency = scaling.positive("high_freq_factor", 0)};
  scaling.expect(llama3.high_frequency > llama3.low_frequency, "high_freq_factor", "above low_freq_factor");
  return llama3;
}

/// Transformers ignores the authors' keys for RoPE, so on a stock type there is no telling which rotation is meant.
inline void check_stock_rotation(const Fields& config, const RopeOptions& rope, Index head_dim) {
  if (config.text("model_type", "") == "LlamaCanon") return;
  constexpr const char* reason = "left out unless model_type is LlamaCanon, since transformers ignores it";
  config.expect(rope.channels == head_dim, "rope_dim", reason);
  config.expect(rope.pairs == RopePairs::Halves, "rope_version", reason);
}

inline constexpr const char* rotated_share_key = "partial_rotary_factor";

/// The channels of a head that turn, by the share that `fields` gives.
inline Index read_rotated_channels(const Fields& fields, Index head_dim, double default_share) {
  const double share = fields.positive(rotated_share_key, default_share);
  const auto channels = static_cast<Index>(std::min(share, 1.0) * static_cast<double>(head_dim));
  fields.expect(share <= 1 && channels >= 2 && channels % 2 == 0, rotated_share_key,
                "a share that gives an even number of a head's ", head_dim, " channels");
  return channels;
}

/// The object of RoPE's settings if that has the share, and otherwise the config itself.
inline Fields holder_of_share(const Fields& config) {
  for (const char* key : {"rope_scaling", "rope_parameters"}) {
    if (config.has(key) && config.object(key).has(rotated_share_key)) return config.object(key);
  }
  return config;
}

/// The least share that gives these channels, whatever the rounding.
inline double rotated_share(Index channels, Index head_dim) {
  const double share = static_cast<double>(channels) / static_cast<double>(head_dim);
  return static_cast<Index>(share * static_cast<double>(head_dim)) == channels ? share : std::nextafter(share, 1.0);
}

/// A `rope_dim` of 0 means NoPE.
inline PositionSpec read_position(const Fields& config, Index head_dim, const RopeDefaults& defaults) {
  RopeOptions rope{.theta = config.positive("rope_theta", defaults.theta),
                   .channels = config.has("rope_dim") ? config.integer("rope_dim", 0, 0, head_dim) : head_dim,
                   .pairs = static_cast<RopePairs>(
                       config.choice("rope_version", std::array{"huggingface", "lingua"}, "huggingface"))};
  config.expect(rope.channels % 2 == 0, config.has("rope_dim") ? "rope_dim" : "head_dim", "even");
  check_stock_rotation(config, rope, head_dim);
  const auto check_share = [&](const Fields& fields) {
    constexpr const char* key = rotated_share_key;
    fields.expect(defaults.share > 0 || config.has("rope_dim") || !fields.has(key) || fields.real(key, 1) == 1, key,
                  "1 unless rope_dim is set");
  };
  check_share(config);
  // Transformers 5 takes these as two names for one object, which can also hold the base.
  const auto read_parameters = [&, plain = rope](const char* key) {
    const Fields parameters = config.object(key);
    config.expect(std::ranges::none_of(parameters.json(), &Json::is_object), key,
                  "the same for every layer, with no objects inside");
    check_share(parameters);
    RopeOptions options = plain;
    options.theta = parameters.positive("rope_theta", plain.theta);
    options.scaling = read_rope_scaling(config, parameters);
    return options;
  };
  if (config.has("rope_scaling")) rope = read_parameters("rope_scaling");
  if (config.has("rope_parameters")) {
    const RopeOptions newer = read_parameters("rope_parameters");
    if (config.has("rope_scaling") && !config.object("rope_scaling").has("rope_theta")) rope.theta = newer.theta;
    config.expect(!config.has("rope_scaling") || rope == newer, "rope_scaling", "the same as rope_parameters");
    rope = newer;
  }
  if (defaults.share > 0) rope.channels = read_rotated_channels(holder_of_share(config), head_dim, defaults.share);
  if (rope.channels == 0) return Nope::Options{};
  return rope;
}

inline Json write_rope_scaling(const RopeScaling& scaling) {
  if (scaling == RopeScaling{}) return nullptr;
  if (scaling.original_context == 0) return {{"rope_type", "linear"}, {"factor", scaling.factor}};
  if (scaling.blend != RopeBlend::Llama3) {
    return {{"rope_type", "yarn"},
            {"factor", scaling.factor},
            {"original_max_position_embeddings", scaling.original_context},
            {"beta_slow", scaling.low_frequency},
            {"beta_fast", scaling.high_frequency},
            {"attention_factor", scaling.amplitude},
            {"truncate", scaling.blend == RopeBlend::Yarn}};
  }
  return {{"rope_type", "llama3"},
          {"factor", scaling.factor},
          {"original_max_position_embeddings", scaling.original_context},
          {"low_freq_factor", scaling.low_frequency},
          {"high_freq_factor", scaling.high_frequency}};
}

}  // namespace canon::detail
