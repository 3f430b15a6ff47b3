// A model's structure and options as plain data, and the way to and from static types.
#pragma once

#include <canon/layers/residuals/hyper_connections.hpp>
#include <canon/model/derived_policies.hpp>
#include <canon/model/language_model.hpp>
#include <canon/model/policy_list.hpp>
#include <optional>
#include <variant>
#include <vector>

namespace canon {

/// A std::variant of the options of Rope, Nope, Alibi and HardAlibi, and of AddedSpec.
using PositionSpec = detail::Positions::Spec;
/// The options of Attention with any position.
using AttentionSpec = AttentionOptions<PositionSpec>;
/// A std::variant of AttentionSpec, the options of each other token mixer, and AddedSpec.
using TokenMixerSpec = detail::TokenMixers::Spec;
/// A std::variant of MlpSpec, ExpertsSpec, NoChannelMixer::Options and AddedSpec.
using ChannelMixerSpec = detail::ChannelMixers::Spec;
/// A std::variant of the options of NoMemory and of each memory, and of AddedSpec.
using MemorySpec = detail::Memories::Spec;

/// A block as plain data. The default is that of `Block<>`.
struct BlockSpec {
  TokenMixerSpec mixer{};                    ///< The token mixer.
  ChannelMixerSpec mlp{};                    ///< The channel mixer.
  CanonSettings canon{.sites = At::None};    ///< The library's Canon.
  ResidualSpec residual{};                   ///< All blocks of a model must have the same scheme.
  MemorySpec memory{};                       ///< What comes before the two halves.
  std::optional<AddedSpec> canon_variant{};  ///< A CanonVariant in place of `canon`, which must then have no sites.

  bool operator==(const BlockSpec&) const = default;
};

/// A model as plain data. Layer i has block i mod block.size().
using ModelSpec = ModelOptions<std::vector<BlockSpec>>;

namespace detail {

// Copying a spec is slow to compile. These functions are templates so that only a file which calls them pays for it.

/// Clears the settings that have no effect, so that equal blocks have equal specs.
BlockSpec normalized(std::same_as<BlockSpec> auto spec) {
  if (std::holds_alternative<NoChannelMixer::Options>(spec.mlp)) spec.canon.sites = spec.canon.sites & token_half_sites;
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
P position_of(const Attention<P>&);

/// The position of a mixer that is or derives from Attention.
template <class M>
using PositionOf = decltype(position_of(std::declval<M>()));

template <class P>
concept HasDescription =
    Added<P> || std::same_as<P, NoChannelMixer> || requires(const P& policy) { policy.describe(); };

template <class P>
constexpr bool is_describable() {
  if constexpr (!Added<P> && requires { typename PositionOf<P>; }) {
    return HasDescription<PositionOf<P>>;
  } else {
    return HasDescription<P>;
  }
}

template <class M>
TokenMixerSpec describe_mixer(const M& mixer) {
  if constexpr (requires { requires Added<PositionOf<M>>; }) {
    const auto options = mixer.describe();
    return options.with_position(PositionSpec(added_spec<PositionOf<M>>(options.position)));
  } else {
    return mixer_spec(mixer.describe());
  }
}

/// A variant with no name cannot be saved, but it can start from a checkpoint, which asks only for its sites.
template <class P>
AddedSpec describe_variant(const typename P::Options& options) {
  if constexpr (Added<P>) {
    return added_spec<P>(options);
  } else {
    return {.name = variant_name<P>(), .options = {AddedOption{.key = "sites", .value = to_string(options.sites)}}};
  }
}

template <class Token, class Channel, class Sites, class Scheme, class Memory>
BlockSpec describe_block(const BasicBlock<Token, Channel, Sites, Scheme, Memory>& block) {
  constexpr bool all_describable = is_describable<Token>() && is_describable<Channel>() && is_describable<Memory>() &&
                                   requires { block.scheme().describe(); };
  static_assert(
      all_describable,
      "canon: for a config to hold your policy, give it a PolicyName with a dot; or use save_weights and load_weights");
  BlockSpec spec{.mlp = NoChannelMixer::Options{}, .canon = block.canon()};
  if constexpr (all_describable) {
    [[maybe_unused]] const auto& given = BlockAccess::given_options(block);
    if constexpr (Added<Token>) {
      spec.mixer = added_spec<Token>(given.mixer);
    } else {
      spec.mixer = describe_mixer(block.token_mixer());
    }
    if constexpr (Added<Channel>) {
      spec.mlp = added_spec<Channel>(given.mlp);
    } else if constexpr (!std::same_as<Channel, NoChannelMixer>) {
      spec.mlp = block.channel_mixer().describe();
    }
    if constexpr (Added<Memory>) {
      spec.memory = added_spec<Memory>(given.memory);
    } else {
      spec.memory = block.memory().describe();
    }
    if constexpr (HoldsVariant<Sites>)
      spec.canon_variant = describe_variant<typename Sites::Variant>(BlockAccess::canon_options(block));
    spec.residual = block.scheme().describe();
  }
  return normalized(spec);
}
template <class B>
  requires requires(const B& block) { block.spec(); }
BlockSpec describe_block(const B& block) {
  return block.spec();
}

/// The shortest list that gives `layers` when it is repeated.
template <std::same_as<BlockSpec> Spec>
std::vector<Spec> shortest_cycle(std::vector<Spec> layers) {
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

/// The same for a policy P of any kind. A user's policy takes only the options that were stored under its name.
template <class P, class Spec>
void adopt_for(typename P::Options& options, const Spec& spec) {
  if constexpr (Added<P>) {
    const auto* stored = std::get_if<AddedSpec>(&spec);
    if (stored != nullptr && stored->name == P::name.stored) options = options_from<typename P::Options>(*stored);
  } else {
    adopt(options, spec);
    if constexpr (requires { requires Added<PositionOf<P>>; }) {
      if (const auto* stored = std::get_if<AttentionSpec>(&spec))
        adopt_for<PositionOf<P>>(options.position, stored->position);
    }
  }
}

template <class Token, class Channel, class Sites, class Scheme, class Memory>
void adopt_block(const BasicBlock<Token, Channel, Sites, Scheme, Memory>* /*type*/, auto& options,
                 const BlockSpec& spec) {
  adopt_for<Token>(options.mixer, spec.mixer);
  adopt_for<Channel>(options.mlp, spec.mlp);
  adopt_for<Memory>(options.memory, spec.memory);
  if constexpr (std::same_as<typename Scheme::Options, StreamOptions>) options.residual.streams = spec.residual.streams;
  if constexpr (HoldsVariant<Sites>) {
    if (spec.canon_variant && spec.canon_variant->name == variant_name<typename Sites::Variant>()) {
      if constexpr (Added<typename Sites::Variant>)
        options.canon = options_from<typename Sites::Options>(*spec.canon_variant);
    }
  } else if constexpr (std::same_as<typename Sites::Options, CanonSettings>) {
    options.canon = spec.canon;
  }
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
/// library's and replaces a function of it, unless that policy declares its own describe() or its own name. The options
/// of a policy with your own name stay as they were given.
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
    Blocks::visit_options(i, options.block,
                          [&](auto& target, const auto* type) { detail::adopt_block(type, target, block); });
  }
  return options;
}

}  // namespace canon
