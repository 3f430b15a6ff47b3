// A model of the library's own policies as plain data, and the way to and from static types.
#pragma once

#include <canon/layers/channel_mixers/experts.hpp>
#include <canon/layers/memory/bigram.hpp>
#include <canon/layers/memory/engram.hpp>
#include <canon/layers/positions/alibi.hpp>
#include <canon/layers/residuals/hyper_connections.hpp>
#include <canon/layers/token_mixers/gated_delta_net.hpp>
#include <canon/layers/token_mixers/gla.hpp>
#include <canon/layers/token_mixers/mamba1.hpp>
#include <canon/layers/token_mixers/mamba2.hpp>
#include <canon/model/block.hpp>
#include <canon/model/derived_policies.hpp>
#include <canon/model/language_model.hpp>
#include <variant>
#include <vector>

namespace canon {

using PositionSpec = std::variant<RopeOptions, Nope::Options, Alibi::Options, HardAlibi::Options>;
using AttentionSpec = AttentionOptions<PositionSpec>;
using TokenMixerSpec = std::variant<AttentionSpec, GlaOptions, GatedDeltaNetOptions, Mamba2Options, Mamba1Options>;
using ChannelMixerSpec = std::variant<MlpSpec, ExpertsSpec, NoChannelMixer::Options>;
using MemorySpec = std::variant<NoMemory::Options, EngramOptions, BigramOptions, PleNgrammerOptions>;

struct BlockSpec {
  TokenMixerSpec mixer{};
  ChannelMixerSpec mlp{};
  CanonSettings canon{.sites = At::None};
  ResidualSpec residual{};
  MemorySpec memory{};

  bool operator==(const BlockSpec&) const = default;
};

/// Layer i has block i mod block.size().
using ModelSpec = ModelOptions<std::vector<BlockSpec>>;

namespace detail {

/// Clears the settings that have no effect, so that equal blocks have equal specs.
inline BlockSpec normalized(BlockSpec spec) {
  if (std::holds_alternative<NoChannelMixer::Options>(spec.mlp)) spec.canon.sites = spec.canon.sites & At::AB;
  if (spec.canon.sites == At::None) spec.canon = {.sites = At::None};
  return spec;
}

template <class Options>
TokenMixerSpec mixer_spec(const Options& options) {
  return options;
}
template <class PositionOptions>
TokenMixerSpec mixer_spec(const AttentionOptions<PositionOptions>& options) {
  return options.with_position(PositionSpec(options.position));
}

template <class P>
concept Describable = std::same_as<P, NoChannelMixer> || requires(const P& policy) { policy.describe(); };

template <class Token, class Channel, class Sites, class Scheme, class Memory>
BlockSpec describe_block(const BasicBlock<Token, Channel, Sites, Scheme, Memory>& block) {
  constexpr bool no_channel_mixer = std::same_as<Channel, NoChannelMixer>;
  constexpr bool all_describable =
      Describable<Token> && Describable<Channel> && Describable<Scheme> && Describable<Memory>;
  static_assert(all_describable,
                "canon: a config can describe only the library's own policies; use save_weights and load_weights");
  BlockSpec spec{mixer_spec(block.token_mixer().describe()), NoChannelMixer::Options{}, block.canon(),
                 block.scheme().describe(), block.memory().describe()};
  if constexpr (!no_channel_mixer) spec.mlp = block.channel_mixer().describe();
  return normalized(spec);
}
template <class B>
  requires requires(const B& block) { block.spec(); }
BlockSpec describe_block(const B& block) {
  return block.spec();
}

/// The shortest list that gives `layers` when it is repeated.
inline std::vector<BlockSpec> shortest_cycle(std::vector<BlockSpec> layers) {
  Index period = 1;
  while (!std::equal(layers.begin() + period, layers.end(), layers.begin())) ++period;
  layers.resize(period);
  return layers;
}

// Each overload copies into a policy's options what a spec has for that policy, if it has anything.
template <class Options, class... Kinds>
void adopt(Options& options, const std::variant<Kinds...>& spec) {
  if constexpr ((std::same_as<Options, Kinds> || ...)) {
    if (const auto* stored = std::get_if<Options>(&spec)) options = *stored;
  }
}
template <class PositionOptions>
void adopt(AttentionOptions<PositionOptions>& options, const TokenMixerSpec& spec) {
  if (const auto* stored = std::get_if<AttentionSpec>(&spec)) {
    options = stored->with_position(PositionOptions{});
    adopt(options.position, stored->position);
  }
}
inline void adopt(MlpOptions& options, const ChannelMixerSpec& spec) {
  if (const auto* stored = std::get_if<MlpSpec>(&spec)) options = stored->options;
}
inline void adopt(ExpertsOptions& options, const ChannelMixerSpec& spec) {
  if (const auto* stored = std::get_if<ExpertsSpec>(&spec)) options = stored->options;
}

/// The spec of a model in which each derived policy is taken for its base.
template <class S>
ModelSpec nearest_spec(const LanguageModel<S>& model) {
  std::vector<BlockSpec> layers;
  for (Index i = 0; i < model.layers(); ++i) {
    model.visit(i, [&](const auto& block) { layers.push_back(detail::describe_block(block)); });
  }
  return model.options().with_block(detail::shortest_cycle(std::move(layers)));
}

inline constexpr const char* undescribed_advice =
    ", so no config describes this model; use save_weights and load_weights";

}  // namespace detail

/// A model's structure and options, with every default filled in. It refuses a policy that derives from one of the
/// library's and replaces a function of it, unless that policy also declares its own describe().
template <class S>
ModelSpec describe(const LanguageModel<S>& model) {
  for (Index i = 0; i < model.layers(); ++i) {
    model.visit(i, [&]<class B>(const B& block) {
      if constexpr (!requires { block.spec(); }) {
        if (const char* part = detail::changed_part<B>(block))
          detail::fail("the ", part, " of layer ", i, " replaces a function of the library's",
                       detail::undescribed_advice);
      }
    });
  }
  return detail::nearest_spec(model);
}

/// The options of a static type M, taken from a spec. What M's type fixes is not compared here: loading does that.
template <class M>
typename M::Options options_for(const ModelSpec& spec) {
  require(!spec.block.empty(), "the model has no blocks");
  using Blocks = detail::Blocks<typename M::BlockSchedule>;
  auto options = spec.with_block(typename Blocks::Options{});
  for (Index i = std::min(spec.layers, Blocks::period) - 1; i >= 0; --i) {
    const BlockSpec& block = spec.block[i % std::ssize(spec.block)];
    Blocks::visit_options(i, options.block, [&](auto& target) {
      detail::adopt(target.mixer, block.mixer);
      detail::adopt(target.mlp, block.mlp);
      detail::adopt(target.memory, block.memory);
      if constexpr (std::same_as<decltype(target.residual), StreamOptions>)
        target.residual.streams = block.residual.streams;
      if constexpr (std::same_as<decltype(target.canon), CanonSettings>) target.canon = block.canon;
    });
  }
  return options;
}

}  // namespace canon
