// The paper's models, at any size. The linear ones keep their own convolution, so with Canon they are AbCD.
#pragma once

#include <canon/layers/token_mixers/gated_delta_net.hpp>
#include <canon/layers/token_mixers/gla.hpp>
#include <canon/layers/token_mixers/mamba2.hpp>
#include <canon/model/block.hpp>
#include <canon/model/language_model.hpp>
#include <type_traits>

namespace canon::presets {

/// Softmax attention with RoPE.
using Llama = LanguageModel<Block<Attention<Rope>>>;
/// Llama with Canon at all four sites.
using LlamaCanon = LanguageModel<Block<Attention<Rope>, Canon<At::ABCD>>>;
/// Softmax attention with no positions.
using Nope = LanguageModel<Block<Attention<canon::Nope>>>;
/// Nope with Canon at all four sites.
using NopeCanon = LanguageModel<Block<Attention<canon::Nope>, Canon<At::ABCD>>>;
/// Gated linear attention.
using Gla = LanguageModel<Block<canon::Gla>>;
/// Gla with Canon at A, C and D. Its own convolution stands at B.
using GlaCanon = LanguageModel<Block<canon::Gla, Canon<At::ACD>>>;
/// Gated DeltaNet.
using Gdn = LanguageModel<Block<GatedDeltaNet>>;
/// Gdn with Canon at A, C and D. Its own convolution stands at B.
using GdnCanon = LanguageModel<Block<GatedDeltaNet, Canon<At::ACD>>>;
/// Mamba-2 as the token mixer of a block.
using Mamba2 = LanguageModel<Block<canon::Mamba2>>;
/// Mamba2 with Canon at A, C and D. Its own convolution stands at B.
using Mamba2Canon = LanguageModel<Block<canon::Mamba2, Canon<At::ACD>>>;

/// Calls f(name, std::type_identity<Preset>) for each preset. The names are those that the command takes.
void for_each(auto&& f) {
  f("llama", std::type_identity<Llama>{});
  f("llama-canon", std::type_identity<LlamaCanon>{});
  f("nope", std::type_identity<Nope>{});
  f("nope-canon", std::type_identity<NopeCanon>{});
  f("gla", std::type_identity<Gla>{});
  f("gla-canon", std::type_identity<GlaCanon>{});
  f("gdn", std::type_identity<Gdn>{});
  f("gdn-canon", std::type_identity<GdnCanon>{});
  f("mamba2", std::type_identity<Mamba2>{});
  f("mamba2-canon", std::type_identity<Mamba2Canon>{});
}

}  // namespace canon::presets
