// The library's Canon layer at one site.
#pragma once

#include <canon/layers/canon_settings.hpp>
#include <canon/layers/functions.hpp>
#include <canon/layers/policy.hpp>

namespace canon::detail {

/// Each site records under this option whose layer it holds, since a variant's tensors may look like the library's.
inline constexpr const char* form_option = "canon_form";
inline constexpr const char* library_form = "canon";

/// Where the layer at a site registers its tensors. `width` is zero if the mixer has no such site.
inline Scope site_scope(const Scope& scope, At site, Index width) {
  scope.expect(width > 0, "this mixer has no place for Canon-", to_string(site));
  return canon_scope(scope, "canon" + to_string(site));
}

/// Fixed taps for each channel. If the settings leave the site out, it registers nothing and returns its input.
class CanonLayer {
 public:
  [[gnu::noinline]] CanonLayer(const Scope& scope, At site, Index width, const CanonSettings& settings) {
    if (!overlap(settings.sites, site)) return;
    const auto [first, end, step] = settings.layers;
    scope.expect(first >= 0 && first < scope.layers && (end == 0 || end > first) && step >= 1,
                 "Canon's layers have first ", first, ", end ", end, " and step ", step, ", which takes none of ",
                 scope.layers, " layers");
    if (!settings.layers.has(scope.layer)) return;
    const Scope inside = site_scope(scope, site, width);
    const Index taps = scope.check_size("the number of Canon taps", settings.taps, max_repeats);
    const auto param = [&](Role role, const char* name, Index size, Index depth, Init init) {
      return inside.param({.role = role,
                           .depth = depth,
                           .slices = {Slice{.name = name, .size = size, .init = init}},
                           .frozen = settings.frozen});
    };
    const Index columns = heads_of(inside, width, "shared_head_size", or_default(settings.shared_head_size, 1));
    conv_.taps = param(Role::Taps, "weight", columns, taps, initial_taps(settings.start.of(site), taps));
    conv_.history = inside.state(taps - 1, width);
    conv_.options = {.residual = settings.residual, .silu = settings.silu};
    if (settings.bias) conv_.options.bias = param(Role::Vector, "bias", width, 1, Init::constant(0));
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

 protected:
  /// How many heads of `size` channels a site has. `option` names the size in an error.
  static Index heads_of(const Scope& inside, Index width, const char* option, Index size) {
    inside.expect(size >= 1 && width % size == 0, option, " is ", size, ", which does not divide the site's ", width,
                  " channels");
    return width / size;
  }

 private:
  detail::Conv conv_;
};

/// A site that the type leaves out.
struct EmptySite {
  EmptySite() = default;
  EmptySite(const Scope&, At, Index, const CanonSettings&) {}
  explicit operator bool() const { return false; }
  auto operator()(auto&, auto x) const { return x; }
};

}  // namespace canon::detail
