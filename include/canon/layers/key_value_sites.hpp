// Canon-K and Canon-V, which reach attention as part of its inner site.
#pragma once

#include <canon/layers/policy.hpp>
#include <canon/layers/sites.hpp>

namespace canon::detail {

/// The channels of a mixer's sites. Each is zero if it has no such site.
struct InnerWidths {
  Index inner = 0;
  Index key_value = 0;
};

/// Canon-B with K and V beside it. As Canon-D, it has neither.
template <class Inner, class Key = Inner, class Value = Inner>
struct WithKeyValueSites : Inner {
  Key key;
  Value value;

  WithKeyValueSites(const Scope& scope, At site, InnerWidths widths, const auto& canon)
      : Inner(scope, site, widths.inner, canon), key(scope, site == At::B ? At::K : At::None, widths.key_value, canon),
        value(scope, site == At::B ? At::V : At::None, widths.key_value, canon) {}

  bool has_key_or_value() const { return static_cast<bool>(key) || static_cast<bool>(value); }
};

template <class Site>
concept CarriesKeyValueSites = requires(const Site& site) { site.has_key_or_value(); };

template <class M>
concept HasKeyValueSites = requires(const M& mixer) { mixer.key_value_width(); };

/// Zero if the mixer has no site.
template <class M>
Index site_width_of(const M& mixer) {
  if constexpr (HasSite<M>) return mixer.site_width();
  return 0;
}
template <class M>
Index key_value_width_of(const M& mixer) {
  if constexpr (HasKeyValueSites<M>) return mixer.key_value_width();
  return 0;
}

/// What a mixer's inner site is built from.
template <class Site, class M>
auto widths_for(const M& mixer) {
  if constexpr (CarriesKeyValueSites<Site>) {
    return InnerWidths{.inner = site_width_of(mixer), .key_value = key_value_width_of(mixer)};
  } else {
    return site_width_of(mixer);
  }
}

}  // namespace canon::detail
