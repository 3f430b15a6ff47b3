// The residual scheme that a ResidualSpec names.
#pragma once

#include <canon/layers/residuals/hyper_connections.hpp>
#include <variant>

namespace canon::detail {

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

  /// As for any other scheme, in sublayer.hpp.
  friend bool is_plain_sum(const AnyResidual& any) {
    return std::holds_alternative<Residual>(any.scheme_) && !any.norm_;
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
