// The attention-only model of Ndubuaku et al. (arXiv 2607.18363), and its controls, which have MLPs too.
#pragma once

#include <array>
#include <canon/model/spec.hpp>

namespace canon::presets {

/// The attention-only model of Ndubuaku et al. (arXiv 2607.18363): gated residuals, and no MLP.
using San = LanguageModel<Block<Attention<Rope>, NoChannelMixer, GatedResidual>>;
/// The same with a SwiGLU in each block.
using SanControl = LanguageModel<Block<Attention<Rope>, SwiGlu, GatedResidual>>;

/// The defaults are those of the published attention-only model.
struct SanSizes {
  Index vocab = 16384;  ///< The number of token ids.
  Index width = 512;    ///< The channels of the residual stream.
  Index layers = 20;    ///< The number of blocks.
  Index heads = 0;      ///< Zero means heads of up to 64 channels. If they are even, two share their keys and values.
  Index mlp_ratio = 0;  ///< A SwiGLU's width over the model's. Zero leaves it out.
};

/// `options_for<San>` and `options_for<SanControl>` take this.
ModelSpec san(const SanSizes& sizes = {});

#if CANON_DEFINES_PREBUILT
CANON_PREBUILT ModelSpec san(const SanSizes& sizes) {
  const Index heads = detail::or_default(sizes.heads, sizes.width / detail::default_head_size(sizes.width));
  const Index kv_heads = heads % 2 == 0 ? heads / 2 : heads;
  BlockSpec block{.mixer = AttentionSpec{.heads = heads, .kv_heads = kv_heads, .qk_norm = QkNorm::PerHead},
                  .mlp = NoChannelMixer::Options{},
                  .residual = {.kind = ResidualSpec::Kind::Gated}};
  if (sizes.mlp_ratio != 0) block.mlp = MlpSpec{.options = {.width = sizes.mlp_ratio * sizes.width}};
  return {.vocab = sizes.vocab,
          .width = sizes.width,
          .layers = sizes.layers,
          .block = {block},
          .tied = true,
          .norm_eps = 1e-6,
          .init_deviation = 0.02,
          .zero_centered_norms = true,
          .scale_output_init = true,
          .scale_embedding = true};
}
#endif

/// The published models, under the names that the command takes. The controls match the first in parameters, in
/// training FLOPs and in depth.
inline constexpr std::array<std::pair<const char*, SanSizes>, 4> published_san{
    {{"san", {}},
     {"san-iso-param", {.layers = 4, .mlp_ratio = 4}},
     {"san-iso-flop", {.layers = 9, .mlp_ratio = 4}},
     {"san-iso-depth", {.mlp_ratio = 4}}}};

}  // namespace canon::presets
