// The slots of a Block. Each policy names the one it fills, as `using Slot = ...`.
#pragma once

#include <canon/core/scope.hpp>
#include <canon/layers/context.hpp>
#include <canon/layers/description.hpp>
#include <concepts>

namespace canon {

/// For what mixes along the sequence, such as Attention.
struct TokenMixerSlot {};
/// For what mixes the channels of each token, such as SwiGlu.
struct ChannelMixerSlot {};
/// For what runs at the sites of At, such as Canon. See CanonVariant.
struct CanonSlot {};
/// For what joins a sublayer's output to the stream, such as Residual.
struct ResidualSlot {};
/// For what looks up tokens before a block's two halves, such as Engram.
struct MemorySlot {};

/// A type that names its slot and its options.
template <class P>
concept Policy = requires {
  typename P::Slot;
  typename P::Options;
};

/// A policy for this slot.
template <class P, class Slot>
concept Fills = Policy<P> && std::same_as<typename P::Slot, Slot>;

/// A mixer is built from a scope and its options, and called as `mixer(ctx, x, site)`.
template <class P>
concept Mixer = (Fills<P, TokenMixerSlot> || Fills<P, ChannelMixerSlot>) &&
                std::constructible_from<P, const Scope&, const typename P::Options&>;

/// A mixer that calls `site` on this many channels can hold Canon-B, or Canon-D if it is a channel mixer.
template <class P>
concept HasSite = requires(const P& mixer) {
  { mixer.site_width() } -> std::convertible_to<Index>;
};

namespace detail {

using Activations = Tensor<float>;
/// A pointer to one instance of a layer's member template.
template <class Owner, class... Arguments>
using Method = Activations (Owner::*)(Context<float, Cpu>&, Arguments...) const;

/// False if P declares an operator() in place of its base's, for a pointer to a member of the base cannot hold that.
/// The library's policies state their return types, so that this compiles none of their bodies.
template <class P, class Base, class... Arguments>
concept InheritsCall = std::same_as<P, Base> || requires(Method<Base, Arguments...> call) { call = &P::operator(); };

}  // namespace detail

}  // namespace canon
