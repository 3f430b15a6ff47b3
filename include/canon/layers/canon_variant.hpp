// A Canon layer of the user's own, at the sites where the library's would be.
#pragma once

#include <canon/layers/canon.hpp>
#include <concepts>
#include <optional>

namespace canon {

/// What a variant of Canon is told about the site that it is built for.
struct CanonPlace {
  At site = At::A;  ///< One site.
  Index width = 0;  ///< The channels of its input, and of its output.
};

/// A policy for CanonSlot that is one layer of your own. A block builds one at each of `Options::sites`, and calls it
/// as `layer(ctx, x)`. All that it registers counts as Canon's, for canon_only and LoadOptions::add_canon.
template <class P>
concept CanonVariant = Fills<P, CanonSlot> && std::same_as<decltype(P::Options::sites), At> &&
                       std::constructible_from<P, const Scope&, CanonPlace, const typename P::Options&>;

namespace detail {

template <class P>
constexpr const char* variant_name() {
  if constexpr (Added<P>) return P::name.stored;
  return "a variant with no name";
}

inline Scope variant_scope(const Scope& scope, CanonPlace place, const char* name) {
  Scope inside = site_scope(scope, place.site, place.width);
  inside.record(form_option, name);
  return inside;
}

/// Calls a variant. Attention rotates the result in place, and the variant's backward step may need those values.
template <class T, class D>
Tensor<T> run_variant(Context<T, D>& ctx, At site, Tensor<T> x, const auto& variant) {
  const Tensor<T> y = variant(ctx, x);
  require(y.rows() == x.rows() && y.cols() == x.cols(), "a variant of Canon must return the shape of its input");
  return ctx.training() && site == At::B ? copy(ctx, y) : y;
}

/// A variant at one site. If its options leave that site out, this registers nothing and returns its input.
template <class P>
class VariantSite {
 public:
  VariantSite(const Scope& scope, At site, Index width, const typename P::Options& options) : site_(site) {
    const CanonPlace place{.site = site, .width = width};
    if (overlap(options.sites, site)) layer_.emplace(variant_scope(scope, place, variant_name<P>()), place, options);
  }

  explicit operator bool() const { return layer_.has_value(); }
  auto operator()(auto& ctx, auto x) const { return layer_ ? run_variant(ctx, site_, x, *layer_) : x; }

 private:
  At site_;
  std::optional<P> layer_;
};

/// Gives a variant the form that a block expects of the library's Canon policies.
template <class P>
struct VariantSites {
  using Options = typename P::Options;
  using Variant = P;
  template <At>
  using Layer = VariantSite<P>;

  static constexpr At required_sites = At::None;
  static Options settings(const Options& options) { return options; }
};

template <class Sites>
concept HoldsVariant = std::same_as<Sites, VariantSites<typename Sites::Variant>>;

}  // namespace detail

}  // namespace canon
