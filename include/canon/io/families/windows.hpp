// The keys that give some or all layers of a Transformer a sliding window.
#pragma once

#include <canon/io/families/transformer.hpp>

namespace canon::detail {

/// A missing key means 4,096 tokens, and only null means no window.
inline Index read_window(const Fields& config) {
  return config.json().contains("sliding_window") ? config.size_or("sliding_window", 0) : 4096;
}

/// The layers of a model that differ only in whether they have the window.
struct WindowedLayers {
  AttentionSpec attention;  ///< With the window.
  MlpSpec mlp;
  Index count;
  Index first_with_window;  ///< It counts only if the config has no `layer_types`.
};

inline std::vector<BlockSpec> read_windowed_blocks(const Fields& config, const WindowedLayers& layers) {
  constexpr std::array types{"sliding_attention", "full_attention", "attention"};
  const auto listed =
      config.has("layer_types") ? config.choice_list("layer_types", types, layers.count) : std::vector<std::size_t>{};
  std::vector<BlockSpec> blocks;
  for (Index layer = 0; layer < layers.count; ++layer) {
    const bool slides = listed.empty() ? layer >= layers.first_with_window : listed[layer] == 0;
    AttentionSpec attention = layers.attention;
    if (!slides) attention.window = 0;
    blocks.push_back({.mixer = attention, .mlp = layers.mlp});
  }
  return blocks;
}

/// The keys of Qwen2 and Qwen3.
inline Json write_windows(const ModelSpec& spec) {
  Index window = 0;
  const Json types = write_layer_types(spec, [&](const TokenMixerSpec& mixer) {
    const auto* attention = std::get_if<AttentionSpec>(&mixer);
    if (attention == nullptr || attention->window == 0) return "full_attention";
    window = attention->window;
    return "sliding_attention";
  });
  return {{"layer_types", types}, {"use_sliding_window", window > 0}, {"sliding_window", null_if_zero(window)}};
}

}  // namespace canon::detail
