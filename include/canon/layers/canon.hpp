// Canon as a policy: which of a block's sites hold a Canon layer, and in what form.
#pragma once

#include <canon/layers/canon_forms.hpp>
#include <type_traits>

namespace canon {

/// After the sites in `Canon<...>`: this many taps in place of four. The modifiers come in any order.
template <int Count>
struct Taps {};
/// A modifier of Canon: the input is not added to the convolution.
struct WithoutResidual {};
/// A modifier of Canon: SiLU follows the convolution.
struct WithSilu {};
/// A modifier of Canon: each channel has a bias.
struct WithBias {};
/// A modifier of Canon: the taps keep their initial values.
struct Frozen {};
/// A modifier of Canon: the taps of these sites start in this way. There may be several, and a later one wins.
template <At Sites, TapsStart Start>
struct StartingAs {};
/// A modifier of Canon: only the layers of this LayerRange have it.
template <int First, int End = 0, int Step = 1>
struct InLayers {};
/// A modifier of Canon: each `HeadSize` neighbouring channels share their taps.
template <int HeadSize>
struct SharedByHead {};
/// A modifier of Canon: each token corrects the taps, alike for each `HeadSize` neighbouring channels.
template <int HeadSize>
struct DynamicByHead {};
/// A modifier of Canon: each token corrects the taps by a mixture of `Rank` learnt patterns.
template <int Rank>
struct DynamicLowRank {};

namespace detail {

template <At Sites, int TapCount, bool Residual, bool Silu, bool Bias, bool IsFrozen>
struct StaticCanon {
  using Slot = CanonSlot;
  struct Options {};
  template <At Site>
  using Layer = std::conditional_t<contains(Sites, Site), CanonLayer, EmptySite>;

  static constexpr At required_sites = Sites;
  static constexpr CanonSettings settings(Options) {
    return {.sites = Sites, .taps = TapCount, .residual = Residual, .silu = Silu, .bias = Bias, .frozen = IsFrozen};
  }
};

// What the modifiers that StaticCanon has no parameter for do to its settings.
template <At Sites, TapsStart Start>
constexpr void refine(CanonSettings& settings, StartingAs<Sites, Start> /*modifier*/) {
  settings.start = settings.start.with(Sites, Start);
}
template <int First, int End, int Step>
constexpr void refine(CanonSettings& settings, InLayers<First, End, Step> /*modifier*/) {
  settings.layers = {.first = First, .end = End, .step = Step};
}
template <int HeadSize>
constexpr void refine(CanonSettings& settings, SharedByHead<HeadSize> /*modifier*/) {
  settings.shared_head_size = HeadSize;
}
template <int HeadSize>
constexpr void refine(CanonSettings& settings, DynamicByHead<HeadSize> /*modifier*/) {
  settings.dynamic_head_size = HeadSize;
}
template <int Rank>
constexpr void refine(CanonSettings& settings, DynamicLowRank<Rank> /*modifier*/) {
  settings.dynamic_rank = Rank;
}

template <class Modifier>
concept Refinement = requires(CanonSettings settings, Modifier modifier) { detail::refine(settings, modifier); };

template <class Modifier>
constexpr void refine_if_it_does(CanonSettings& settings) {
  if constexpr (Refinement<Modifier>) detail::refine(settings, Modifier{});
}

template <class Plain, class... Modifiers>
constexpr CanonSettings refined_settings() {
  CanonSettings settings = Plain::settings({});
  (refine_if_it_does<Modifiers>(settings), ...);
  return settings;
}

/// A StaticCanon with refinements among its modifiers.
template <class Plain, class... Modifiers>
struct RefinedCanon : Plain {
  static constexpr bool is_plain = other_forms(refined_settings<Plain, Modifiers...>()) == 0;
  template <At Site>
  using Layer = std::conditional_t<is_plain || !contains(Plain::required_sites, Site),
                                   typename Plain::template Layer<Site>, AnyFormLayer>;

  static constexpr CanonSettings settings(typename Plain::Options /*options*/) {
    return refined_settings<Plain, Modifiers...>();
  }
};

template <class Modifier>
inline constexpr int is_form = 0;
template <int Size>
inline constexpr int is_form<SharedByHead<Size>> = 1;
template <int Size>
inline constexpr int is_form<DynamicByHead<Size>> = 1;
template <int Rank>
inline constexpr int is_form<DynamicLowRank<Rank>> = 1;
template <class Modifier>
inline constexpr int is_layer_range = 0;
template <int First, int End, int Step>
inline constexpr int is_layer_range<InLayers<First, End, Step>> = 1;

template <class Modifier>
inline constexpr int is_taps = 0;
template <int Count>
inline constexpr int is_taps<Taps<Count>> = 1;
template <class Modifier>
inline constexpr int taps_in = 0;
template <int Count>
inline constexpr int taps_in<Taps<Count>> = Count;

template <At Sites, class... Modifiers>
struct ResolveCanon {
  template <class Modifier>
  static constexpr int count = (0 + ... + std::same_as<Modifier, Modifiers>);
  static constexpr int tap_counts = (0 + ... + is_taps<Modifiers>);
  static constexpr int taps = tap_counts == 0 ? 4 : (0 + ... + taps_in<Modifiers>);

  static constexpr int refinements = (0 + ... + Refinement<Modifiers>);
  static constexpr int forms = (0 + ... + is_form<Modifiers>);

  using Plain = StaticCanon<Sites, taps, count<WithoutResidual> == 0, count<WithSilu> != 0, count<WithBias> != 0,
                            count<Frozen> != 0>;
  static constexpr CanonSettings settings = refined_settings<Plain, Modifiers...>();

  static_assert(tap_counts + count<WithoutResidual> + count<WithSilu> + count<WithBias> + count<Frozen> + refinements ==
                    sizeof...(Modifiers),
                "canon: after its sites, Canon takes only Taps<K>, WithoutResidual, WithSilu, WithBias, Frozen, "
                "StartingAs, InLayers, SharedByHead, DynamicByHead and DynamicLowRank");
  static_assert(tap_counts <= 1 && taps >= 1, "canon: Canon takes one Taps<K>, with K at least 1");
  static_assert((0 + ... + is_layer_range<Modifiers>) <= 1, "canon: Canon takes one InLayers");
  static_assert(forms <= 1 && forms == other_forms(settings),
                "canon: Canon takes one of SharedByHead, DynamicByHead and DynamicLowRank, with a size above 0");
  static_assert(settings.dynamic_head_size + settings.dynamic_rank == 0 || !(settings.silu || settings.bias),
                "canon: dynamic taps do not go with WithSilu or WithBias");

  using Type = std::conditional_t<refinements == 0, Plain, RefinedCanon<Plain, Modifiers...>>;
};

}  // namespace detail

/// Canon at the given sites. Unless modified, it has four taps and a residual, and no activation or bias.
template <At Sites = At::ABCD, class... Modifiers>
using Canon = typename detail::ResolveCanon<Sites, Modifiers...>::Type;

/// No Canon layer at any site.
using NoCanon = Canon<At::None>;

/// Canon whose sites and form are options. It gives the same numbers as the static type. Its taps depend on the input
/// only if those options say so.
struct DynamicCanon {
  using Slot = CanonSlot;         ///< It runs at a block's sites.
  using Options = CanonSettings;  ///< The sites and the form, chosen at run time.
  template <At>
  using Layer = detail::AnyFormLayer;

  static constexpr At required_sites = At::None;  ///< The type demands none, so a missing site is refused at run time.
  /// The options are the settings already.
  static constexpr CanonSettings settings(const Options& options) { return options; }
};

}  // namespace canon
