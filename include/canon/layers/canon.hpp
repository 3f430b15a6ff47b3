// Canon as a policy: which of a block's four sites hold a Canon layer, and in what form.
#pragma once

#include <canon/layers/functions.hpp>
#include <canon/layers/policy.hpp>
#include <string>
#include <type_traits>

namespace canon {

/// A and C follow the two norms. B is on the token mixer's input projections, and D on the channel mixer's.
enum class At : std::uint8_t { None, A, B, AB, C, AC, BC, ABC, D, AD, BD, ABD, CD, ACD, BCD, ABCD };

constexpr At operator|(At a, At b) { return static_cast<At>(static_cast<unsigned>(a) | static_cast<unsigned>(b)); }
constexpr At operator&(At a, At b) { return static_cast<At>(static_cast<unsigned>(a) & static_cast<unsigned>(b)); }
constexpr bool contains(At sites, At site) { return (sites & site) == site; }

/// The letters of the sites, in order.
inline std::string to_string(At sites) {
  std::string letters;
  for (int i = 0; i < 4; ++i) {
    if (contains(sites, static_cast<At>(1 << i))) letters += static_cast<char>('A' + i);
  }
  return letters;
}

namespace detail {

/// The sites whose capital letters occur in a text.
constexpr At sites_in(std::string_view letters) {
  At sites = At::None;
  for (const char letter : letters) {
    if (letter >= 'A' && letter <= 'D') sites = sites | static_cast<At>(1 << (letter - 'A'));
  }
  return sites;
}

}  // namespace detail

struct CanonSettings {
  At sites = At::ABCD;
  Index taps = 4;
  bool residual = true;
  bool silu = false;
  bool bias = false;
  bool frozen = false;  ///< The taps keep their random initial values.

  bool operator==(const CanonSettings&) const = default;
};

namespace detail {

/// The Canon layer at one site. If the settings leave that site out, it registers nothing and returns its input.
class CanonLayer {
 public:
  [[gnu::noinline]] CanonLayer(const Scope& scope, At site, Index width, const CanonSettings& settings) {
    if (!contains(settings.sites, site)) return;
    scope.expect(width > 0, "this mixer has no place for Canon-", to_string(site));
    const Index taps = scope.check_size("the number of Canon taps", settings.taps, max_repeats);
    const Scope own = scope / ("canon" + to_string(site));
    conv_.taps = own.param({Role::Taps, taps, {{"weight", width, Init::fan_in(taps)}}, settings.frozen, true});
    conv_.history = own.state(taps - 1, width);
    conv_.options = {.residual = settings.residual, .silu = settings.silu};
    if (settings.bias)
      conv_.options.bias = own.param({Role::Vector, 1, {{"bias", width, Init::constant(0)}}, settings.frozen, true});
    own.record("residual", settings.residual);
    own.record("silu", settings.silu);
    own.count({.flops = static_cast<double>(2 * taps * width)});
  }

  explicit operator bool() const { return static_cast<bool>(conv_.taps); }
  const detail::Conv& parts() const { return conv_; }

  auto operator()(auto& ctx, auto x) const {
    return conv_.taps ? conv(ctx, x, conv_.taps, conv_.history, conv_.options) : x;
  }

 private:
  detail::Conv conv_;
};

/// A site that the type leaves out.
struct EmptySite {
  EmptySite() = default;
  EmptySite(const Scope&, At, Index, const CanonSettings&) {}
  auto operator()(auto&, auto x) const { return x; }
};

}  // namespace detail

/// What may follow the sites in `Canon<...>`, in any order.
template <int Count>
struct Taps {};
struct WithoutResidual {};
struct WithSilu {};
struct WithBias {};
struct Frozen {};

namespace detail {

template <At Sites, int TapCount, bool Residual, bool Silu, bool Bias, bool IsFrozen>
struct StaticCanon {
  using Slot = CanonSlot;
  struct Options {};
  template <At Site>
  using Layer = std::conditional_t<contains(Sites, Site), CanonLayer, EmptySite>;

  static constexpr At required_sites = Sites;
  static constexpr CanonSettings settings(Options) { return {Sites, TapCount, Residual, Silu, Bias, IsFrozen}; }
};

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

  static_assert(tap_counts + count<WithoutResidual> + count<WithSilu> + count<WithBias> + count<Frozen> ==
                    sizeof...(Modifiers),
                "canon: after its sites, Canon takes only Taps<K>, WithoutResidual, WithSilu, WithBias and Frozen");
  static_assert(tap_counts <= 1 && taps >= 1, "canon: Canon takes one Taps<K>, with K at least 1");

  using Type = StaticCanon<Sites, taps, count<WithoutResidual> == 0, count<WithSilu> != 0, count<WithBias> != 0,
                           count<Frozen> != 0>;
};

}  // namespace detail

/// Canon at the given sites. Unless modified, it has four taps and a residual, and no activation or bias.
template <At Sites = At::ABCD, class... Modifiers>
using Canon = typename detail::ResolveCanon<Sites, Modifiers...>::Type;

using NoCanon = Canon<At::None>;

/// Canon whose sites and form are options. It gives the same numbers as the static type.
struct DynamicCanon {
  using Slot = CanonSlot;
  using Options = CanonSettings;
  template <At>
  using Layer = detail::CanonLayer;

  static constexpr At required_sites = At::None;
  static constexpr CanonSettings settings(const Options& options) { return options; }
};

}  // namespace canon
