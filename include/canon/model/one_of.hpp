// Policies that are any one of a list, chosen by their options.
#pragma once

#include <array>
#include <canon/model/added_layer.hpp>
#include <variant>

namespace canon::detail {

/// The library's policies for one part of a block. A spec holds the options of one of them, or else a user's policy.
template <BlockPart Which, class... Policies>
struct PolicyList {
  using Spec = std::variant<typename Policies::Options..., AddedSpec>;
  using Built = std::variant<Policies..., AddedLayer>;

  static constexpr BlockPart part = Which;
  static constexpr std::size_t size = sizeof...(Policies);
  static constexpr std::array names{Policies::name...};
  static constexpr std::array recipes{recipe_of<Policies>()...};

  /// The default options of the policy at this place in the list.
  static Spec defaults(std::size_t index) { return std::array{Spec(typename Policies::Options{})...}[index]; }
};

/// Holds the policy whose options a spec holds.
template <class List>
class OneOf {
 public:
  using Options = typename List::Spec;

  Options describe() const {
    return visit([](const auto& policy) { return Options(policy.describe()); });
  }

 protected:
  /// `heads` is given for a position, and nothing for another part.
  OneOf(const Scope& scope, const Options& spec, const auto&... heads) : policy_(make<0>(scope, spec, heads...)) {}

  auto visit(const auto& f) const { return std::visit(f, policy_); }

 private:
  using Built = typename List::Built;

  template <std::size_t I>
  static Built make(const Scope& scope, const Options& spec, const auto&... heads) {
    if constexpr (I == List::size) {
      return AddedLayer(List::part, scope, PartArguments{heads...}, std::get<I>(spec));
    } else {
      if (spec.index() != I) return make<I + 1>(scope, spec, heads...);
      return Built(std::in_place_index<I>, scope, heads..., std::get<I>(spec));
    }
  }

  Built policy_;
};

template <class List>
struct AnyPosition : OneOf<List> {
  AnyPosition(const Scope& scope, const Heads& heads, const typename List::Spec& spec)
      : OneOf<List>(scope, spec, heads) {}

  op::DistanceRule rule() const {
    return this->visit([](const auto& position) { return position.rule(); });
  }
  op::Rotation rotation() const {
    return this->visit([](const auto& position) { return position.rotation(); });
  }
};

template <class List>
struct AnyMixer : OneOf<List> {
  AnyMixer(const Scope& scope, const typename List::Spec& spec) : OneOf<List>(scope, spec) {}

  Index site_width() const {
    return this->visit([](const auto& mixer) { return site_width_of(mixer); });
  }
  Index key_value_width() const {
    return this->visit([](const auto& mixer) { return key_value_width_of(mixer); });
  }
  auto operator()(auto& ctx, auto x, const AnyInnerSite& site) const {
    return this->visit([&](const auto& mixer) { return mixer(ctx, x, site); });
  }
  template <class T>
  OpenBranch<T> open_branch(auto& ctx, Tensor<T> x, const AnyInnerSite& site) const {
    return this->visit([&](const auto& mixer) { return detail::open_branch_of(mixer, ctx, x, site); });
  }
};
template <class List>
inline constexpr bool opens_branch<AnyMixer<List>> = true;

template <class List>
struct AnyMemory : OneOf<List> {
  AnyMemory(const Scope& scope, const typename List::Spec& spec) : OneOf<List>(scope, spec) {}

  explicit operator bool() const {
    return this->visit([](const auto& memory) { return static_cast<bool>(memory); });
  }
  auto operator()(auto& ctx, auto x) const {
    return this->visit([&](const auto& memory) { return memory(ctx, x); });
  }
};

/// NoChannelMixer with the members that a list needs. A block leaves the whole half out, so this is never built.
struct AbsentChannelMixer : NoChannelMixer {
  AbsentChannelMixer(const Scope& /*scope*/, Options /*options*/) {}
  static Options describe() { return {}; }
  auto operator()(auto& /*ctx*/, auto x, const auto& /*site*/) const { return x; }
};

}  // namespace canon::detail
