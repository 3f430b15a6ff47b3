// The library's policies, listed once. Specs, DynamicModel, configs and type names all follow from these lists.
//
// A new policy needs a `name`, a `describe()`, `fields` in its options, and a place at the end of its list.
#pragma once

#include <canon/layers/channel_mixers/experts.hpp>
#include <canon/layers/memory/bigram.hpp>
#include <canon/layers/memory/engram.hpp>
#include <canon/layers/positions/alibi.hpp>
#include <canon/layers/token_mixers/gated_delta_net.hpp>
#include <canon/layers/token_mixers/gated_short_conv.hpp>
#include <canon/layers/token_mixers/gla.hpp>
#include <canon/layers/token_mixers/mamba1.hpp>
#include <canon/layers/token_mixers/mamba2.hpp>
#include <canon/model/one_of.hpp>

namespace canon::detail {

using Positions = PolicyList<BlockPart::Position, Rope, Nope, Alibi, HardAlibi>;
using TokenMixers = PolicyList<BlockPart::TokenMixer, Attention<AnyPosition<Positions>>, Gla, GatedDeltaNet, Mamba2,
                               Mamba1, GatedShortConv>;
using ChannelMixers = PolicyList<BlockPart::ChannelMixer, AnyMlp, AnyExperts, AbsentChannelMixer>;
using Memories = PolicyList<BlockPart::Memory, NoMemory, Engram, Bigram, PleNgrammer>;

// Each overload leads from a spec back to its list.
Positions list_of(const Positions::Spec&);
TokenMixers list_of(const TokenMixers::Spec&);
ChannelMixers list_of(const ChannelMixers::Spec&);
Memories list_of(const Memories::Spec&);

template <class Spec>
using ListOf = decltype(list_of(std::declval<Spec>()));

/// What the policy that a spec holds is called.
template <class Spec>
PolicyName name_of(const Spec& spec) {
  const auto* added = std::get_if<AddedSpec>(&spec);
  return added != nullptr ? entry_of(*added, ListOf<Spec>::part).name : ListOf<Spec>::names[spec.index()];
}

}  // namespace canon::detail
