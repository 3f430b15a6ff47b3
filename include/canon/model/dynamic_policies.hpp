// Policies that choose among the library's own by their options.
#pragma once

#include <canon/model/spec.hpp>
#include <variant>

namespace canon::detail {

/// Holds the policy whose options a variant holds.
template <class Spec, class... Policies>
class OneOf {
 public:
  using Options = Spec;

  Spec describe() const {
    return visit([](const auto& policy) { return Spec(policy.describe()); });
  }

 protected:
  explicit OneOf(const Spec& spec, const auto&... arguments) : policy_(make<Policies...>(spec, arguments...)) {}

  auto visit(const auto& f) const { return std::visit(f, policy_); }

 private:
  template <class First, class... Rest>
  static std::variant<Policies...> make(const Spec& spec, const auto&... arguments) {
    if constexpr (sizeof...(Rest) > 0) {
      if (!std::holds_alternative<typename First::Options>(spec)) return make<Rest...>(spec, arguments...);
    }
    return First(arguments..., std::get<typename First::Options>(spec));
  }

  std::variant<Policies...> policy_;
};

struct AnyPosition : OneOf<PositionSpec, Rope, Nope, Alibi, HardAlibi> {
  AnyPosition(const Scope& scope, const Heads& heads, const PositionSpec& spec) : OneOf(spec, scope, heads) {}

  op::DistanceRule rule() const {
    return visit([](const auto& position) { return position.rule(); });
  }
  op::Rotation rotation() const {
    return visit([](const auto& position) { return position.rotation(); });
  }
};

template <class Spec, class... Mixers>
struct AnyMixer : OneOf<Spec, Mixers...> {
  AnyMixer(const Scope& scope, const Spec& spec) : OneOf<Spec, Mixers...>(spec, scope) {}

  Index site_width() const {
    return this->visit([](const auto& mixer) { return site_width_of(mixer); });
  }
  auto operator()(auto& ctx, auto x, const auto& site) const {
    return this->visit([&](const auto& mixer) { return mixer(ctx, x, site); });
  }
};

struct AnyMemory : OneOf<MemorySpec, NoMemory, Engram, Bigram, PleNgrammer> {
  AnyMemory(const Scope& scope, const MemorySpec& spec) : OneOf(spec, scope) {}

  explicit operator bool() const {
    return visit([](const auto& memory) { return static_cast<bool>(memory); });
  }
  auto operator()(auto& ctx, auto x) const {
    return visit([&](const auto& memory) { return memory(ctx, x); });
  }
};

class AnyResidual {
 public:
  using Options = ResidualSpec;

  AnyResidual(const Scope& scope, const ResidualSpec& spec) : scheme_(make(scope, spec)) {
    if (spec.sandwich) norm_ = sandwich_norm(scope);
  }

  Index streams() const {
    return std::visit([](const auto& scheme) { return streams_of(scheme); }, scheme_);
  }
  ResidualSpec describe() const {
    ResidualSpec spec = std::visit([](const auto& scheme) { return scheme.describe(); }, scheme_);
    spec.sandwich = static_cast<bool>(norm_);
    return spec;
  }

  auto expand(auto& ctx, auto x) const { return repeated(ctx, x, streams()); }
  auto collapse(auto& ctx, auto x) const { return mean_of(ctx, x, streams()); }

  auto operator()(auto& ctx, auto x, const auto& branch) const {
    const auto normed = [&](decltype(x) input) { return norm_ ? norm_(ctx, branch(input)) : branch(input); };
    return std::visit([&](const auto& scheme) { return scheme(ctx, x, normed); }, scheme_);
  }

 private:
  using Scheme = std::variant<Residual, GatedResidual, ReZero, NoResidual, AnyHyperConnections>;

  static Scheme make(const Scope& scope, const ResidualSpec& spec) {
    using enum ResidualSpec::Kind;
    if (spec.kind == Plain) return Residual(scope, {});
    if (spec.kind == Gated) return GatedResidual(scope, {});
    if (spec.kind == ReZero) return canon::ReZero(scope, {});
    if (spec.kind == None) return NoResidual(scope, {});
    return AnyHyperConnections(scope, {spec.streams, spec.kind == Mhc});
  }

  Scheme scheme_;
  RmsNorm norm_;
};

}  // namespace canon::detail
