// Canon as a policy: which of a block's four sites hold a Canon layer, and in what form.
#pragma once

#include <canon/layers/functions.hpp>
#include <canon/layers/policy.hpp>
#include <string>
#include <type_traits>

namespace canon {

/// A set of a block's four sites. A and C follow the two norms. B is on the token mixer's input projections, and D on
/// the channel mixer's. The sets are None, A, B, AB, C, AC, BC, ABC, D, AD, BD, ABD, CD, ACD, BCD and ABCD.
enum class At : std::uint8_t { None, A, B, AB, C, AC, BC, ABC, D, AD, BD, ABD, CD, ACD, BCD, ABCD };

/// The spellings of At.
template <>
inline constexpr std::array stored_names<At>{"",  "A",  "B",  "AB",  "C",  "AC",  "BC",  "ABC",
                                             "D", "AD", "BD", "ABD", "CD", "ACD", "BCD", "ABCD"};

/// The sites in either set.
constexpr At operator|(At a, At b) { return static_cast<At>(static_cast<unsigned>(a) | static_cast<unsigned>(b)); }
/// The sites in both sets.
constexpr At operator&(At a, At b) { return static_cast<At>(static_cast<unsigned>(a) & static_cast<unsigned>(b)); }
/// True if `sites` has all of `site`.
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

/// Where a block has the library's Canon, and in what form.
struct CanonSettings {
  At sites = At::ABCD;   ///< Those that have a Canon layer.
  Index taps = 4;        ///< How many tokens it weighs, the current one included.
  bool residual = true;  ///< The input is added to the convolution.
  bool silu = false;     ///< SiLU follows the convolution, before the residual.
  bool bias = false;     ///< Each channel of the convolution has a bias.
  bool frozen = false;   ///< The taps keep their random initial values.

  bool operator==(const CanonSettings&) const = default;
  /// Calls f(key, member) for each member, as a config stores it.
  static void fields(auto& options, auto& f) {
    f("sites", options.sites);
    f("taps", options.taps);
    f("residual", options.residual);
    f("silu", options.silu);
    f("bias", options.bias);
    f("frozen", options.frozen);
  }
};

namespace detail {

/// Each site records under this option whose layer it holds, since a variant's tensors may look like the library's.
inline constexpr const char* form_option = "canon_form";
inline constexpr const char* library_form = "canon";

/// Where the layer at a site registers its tensors. `width` is zero if the mixer has no such site.
inline Scope site_scope(const Scope& scope, At site, Index width) {
  scope.expect(width > 0, "this mixer has no place for Canon-", to_string(site));
  return canon_scope(scope, "canon" + to_string(site));
}

/// The Canon layer at one site. If the settings leave that site out, it registers nothing and returns its input.
class CanonLayer {
 public:
  [[gnu::noinline]] CanonLayer(const Scope& scope, At site, Index width, const CanonSettings& settings) {
    if (!contains(settings.sites, site)) return;
    const Scope inside = site_scope(scope, site, width);
    const Index taps = scope.check_size("the number of Canon taps", settings.taps, max_repeats);
    const auto param = [&](Role role, const char* name, Index depth, Init init) {
      return inside.param({.role = role,
                           .depth = depth,
                           .slices = {Slice{.name = name, .size = width, .init = init}},
                           .frozen = settings.frozen});
    };
    conv_.taps = param(Role::Taps, "weight", taps, Init::fan_in(taps));
    conv_.history = inside.state(taps - 1, width);
    conv_.options = {.residual = settings.residual, .silu = settings.silu};
    if (settings.bias) conv_.options.bias = param(Role::Vector, "bias", 1, Init::constant(0));
    inside.record(form_option, library_form);
    inside.record("residual", settings.residual);
    inside.record("silu", settings.silu);
    inside.count({.flops = static_cast<double>(2 * taps * width)});
  }

  explicit operator bool() const { return static_cast<bool>(conv_.taps); }
  /// What a fusion can run in this layer's place, or null if the site is empty.
  const Conv* fusable() const { return conv_.taps ? &conv_ : nullptr; }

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

/// After the sites in `Canon<...>`: this many taps in place of four. The modifiers come in any order.
template <int Count>
struct Taps {};
/// A modifier of Canon: the input is not added to the convolution.
struct WithoutResidual {};
/// A modifier of Canon: SiLU follows the convolution.
struct WithSilu {};
/// A modifier of Canon: each channel has a bias.
struct WithBias {};
/// A modifier of Canon: the taps keep their random initial values.
struct Frozen {};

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

/// No Canon layer at any site.
using NoCanon = Canon<At::None>;

/// Canon whose sites and form are options. It gives the same numbers as the static type.
struct DynamicCanon {
  using Slot = CanonSlot;         ///< It runs at the sites A to D.
  using Options = CanonSettings;  ///< The sites and the form, chosen at run time.
  template <At>
  using Layer = detail::CanonLayer;

  static constexpr At required_sites = At::None;  ///< The type demands none, so a missing site is refused at run time.
  /// The options are the settings already.
  static constexpr CanonSettings settings(const Options& options) { return options; }
};

}  // namespace canon
