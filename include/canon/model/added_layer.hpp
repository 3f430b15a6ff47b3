// The user's policies as parts of a DynamicModel.
#pragma once

#include <canon/model/added_entry.hpp>
#include <optional>

namespace canon::detail {

struct AnyInnerSite;

/// `site` is null unless the policy is a mixer.
template <class T, class D>
using AddedRunner = Tensor<T> (*)(const void* policy, Context<T, D>&, Tensor<T> x, const AnyInnerSite* site);

/// A policy of the user's own, with its type erased. It has the members of every part, and a block calls those of one.
class AddedLayer {
 public:
  AddedLayer(BlockPart part, const Scope& scope, const PartArguments& arguments, const AddedSpec& spec)
      : spec_(spec), object_(entry_of(spec, part).build(scope, arguments, spec)) {}

  const AddedSpec& describe() const { return spec_; }
  Index site_width() const { return object_.site_widths.inner; }
  Index key_value_width() const { return object_.site_widths.key_value; }
  explicit operator bool() const { return object_.is_active; }
  op::DistanceRule rule() const { return object_.rule; }
  op::Rotation rotation() const { return object_.rotation; }

  template <class T, class D>
  Tensor<T> operator()(Context<T, D>& ctx, Tensor<T> x) const {
    return runner<T, D>()(object_.policy.get(), ctx, x, nullptr);
  }
  template <class T, class D>
  Tensor<T> operator()(Context<T, D>& ctx, Tensor<T> x, const AnyInnerSite& site) const {
    return runner<T, D>()(object_.policy.get(), ctx, x, &site);
  }

 private:
  template <class T, class D>
  AddedRunner<T, D> runner() const {
    for (const AddedEntry::Runner& runner : spec_.entry->runners) {
      if (runner.target == target_number<T, D>) return reinterpret_cast<AddedRunner<T, D>>(runner.run);
    }
    if (spec_.entry->runners.empty())
      fail(spec_.name, " can run in a DynamicModel only through a Registry; give the model registry.resolve(spec)");
    fail(spec_.name,
         " was not added to the Registry for this scalar and device; list them, as in add<P, RunsOn<double, Cpu>>()");
  }

  AddedSpec spec_;
  AddedObject object_;
};

/// What a block's spec has for its Canon sites.
struct AnyCanon {
  CanonSettings settings;
  std::optional<AddedSpec> variant;
};

/// The sites that a variant's options name.
inline At sites_of(const AddedSpec& variant) {
  for (const auto* options : {&variant.options, &entry_of(variant, BlockPart::Canon).defaults}) {
    const auto found = std::ranges::find(*options, "sites", &AddedOption::key);
    if (found != options->end()) return member_from<At>(*found, variant.name);
  }
  fail(variant.name, ": fields() must give the member `sites` the key \"sites\"");
}

/// A site that holds the library's Canon layer, a variant, or nothing.
class AnySite {
 public:
  AnySite(const Scope& scope, At site, Index width, const AnyCanon& canon)
      : site_(site), library_(scope, site, width, canon.settings) {
    if (!canon.variant || !overlap(sites_of(*canon.variant), site)) return;
    const CanonPlace place{.site = site, .width = width};
    variant_ =
        std::make_shared<const AddedLayer>(BlockPart::Canon, variant_scope(scope, place, canon.variant->name.c_str()),
                                           PartArguments{.place = place}, *canon.variant);
  }

  explicit operator bool() const { return library_ || variant_; }
  const Conv* fusable() const { return library_.fusable(); }

  template <class T, class D>
  Tensor<T> operator()(Context<T, D>& ctx, Tensor<T> x) const {
    return variant_ ? run_variant(ctx, site_, x, *variant_) : library_(ctx, x);
  }

 private:
  At site_;
  AnyFormLayer library_;
  std::shared_ptr<const AddedLayer> variant_;
};

struct AnyInnerSite : WithKeyValueSites<AnySite> {
  using WithKeyValueSites::WithKeyValueSites;
};

template <class P, class T, class D>
Tensor<T> run_added(const void* erased, Context<T, D>& ctx, Tensor<T> x, [[maybe_unused]] const AnyInnerSite* site) {
  const P& policy = *static_cast<const P*>(erased);
  if constexpr (Mixer<P>) {
    return policy(ctx, x, *site);
  } else {
    return policy(ctx, x);
  }
}

}  // namespace canon::detail
