// The slots of a Block. Each policy names the one it fills, as `using Slot = ...`.
#pragma once

#include <canon/core/scope.hpp>
#include <concepts>

namespace canon {

struct TokenMixerSlot {};
struct ChannelMixerSlot {};
struct CanonSlot {};
struct ResidualSlot {};
struct MemorySlot {};

template <class P>
concept Policy = requires {
  typename P::Slot;
  typename P::Options;
};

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

}  // namespace canon
