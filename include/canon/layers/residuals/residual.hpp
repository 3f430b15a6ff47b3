// How a sublayer's output joins a single stream. Each sublayer has its own instance of a residual policy.
#pragma once

#include <array>
#include <canon/layers/linear.hpp>
#include <canon/layers/policy.hpp>

namespace canon {

/// The library's residual schemes as plain data.
struct ResidualSpec {
  /// Plain is Residual, Gated is GatedResidual, None is NoResidual and Hyper is HyperConnections. ReZero and Mhc are
  /// the policies of those names.
  enum class Kind : std::uint8_t { Plain, Gated, ReZero, None, Mhc, Hyper };

  Kind kind = Kind::Plain;  ///< A config stores it as "type".
  bool sandwich = false;    ///< The scheme is inside a Sandwich.
  Index streams = 4;        ///< Only Mhc and Hyper have more than one.

  bool operator==(const ResidualSpec&) const = default;
  /// Calls f(key, member) for each member, as a config stores it.
  static void fields(auto& options, auto& f) {
    f("type", options.kind);
    f("sandwich", options.sandwich);
    f("streams", options.streams);
  }
};

/// The spellings of ResidualSpec::Kind.
template <>
inline constexpr std::array stored_names<ResidualSpec::Kind>{"plain", "gated", "rezero", "none", "mhc", "hyper"};

namespace detail {

inline void record_scheme(const Scope& scope, ResidualSpec::Kind kind) { scope.record("residual", stored_name(kind)); }

template <ResidualSpec::Kind Which>
struct OneStream {
  using Slot = ResidualSlot;  ///< It joins a sublayer's output to the stream.
  /// There is nothing to choose.
  struct Options {};

  /// Called before the first block and after the last, for schemes that carry several streams.
  static auto expand(auto&, auto x) { return x; }
  /// Returns x, since one stream needs no merging after the last block.
  static auto collapse(auto&, auto x) { return x; }

  /// The scheme as plain data.
  static ResidualSpec describe() { return {Which}; }
};

template <ResidualSpec::Kind Which, op::Factor How>
class ScaledResidual : public OneStream<Which> {
 public:
  ScaledResidual(const Scope& scope, typename OneStream<Which>::Options)
      : scale_(scope.vector("residual.scale", 1, Init::constant(0))) {
    record_scheme(scope, Which);
  }

  auto operator()(auto& ctx, auto x, const auto& branch) const -> decltype(x) {
    return add(ctx, x, scale_heads(ctx, branch(x), scale_, How));
  }

 private:
  Param scale_;
};

inline RmsNorm sandwich_norm(const Scope& scope) { return {scope, "residual.norm", scope.width}; }

/// How many streams lie side by side between the blocks.
template <class Scheme>
Index streams_of(const Scheme& scheme) {
  if constexpr (requires { scheme.streams(); }) return scheme.streams();
  return 1;
}

}  // namespace detail

/// x + branch(x)
struct Residual : detail::OneStream<ResidualSpec::Kind::Plain> {
  /// It has no weights.
  Residual(const Scope& scope, Options) { detail::record_scheme(scope, describe().kind); }
  /// Calls `branch` once, and adds its output to x.
  auto operator()(auto& ctx, auto x, const auto& branch) const -> decltype(x) {
    return detail::add_branch(ctx, x, branch(x));
  }
};

/// x + σ(g) · branch(x), with a scalar g that starts at 0.
using GatedResidual = detail::ScaledResidual<ResidualSpec::Kind::Gated, op::Factor::Sigmoid>;

/// x + α · branch(x), with a scalar α that starts at 0.
using ReZero = detail::ScaledResidual<ResidualSpec::Kind::ReZero, op::Factor::Plain>;

/// branch(x) alone.
struct NoResidual : detail::OneStream<ResidualSpec::Kind::None> {
  /// It has no weights.
  NoResidual(const Scope& scope, Options) { detail::record_scheme(scope, describe().kind); }
  /// The output of `branch` replaces x.
  auto operator()(auto&, auto x, const auto& branch) const -> decltype(x) { return branch(x); }
};

/// Another scheme, with a second norm at the end of the branch.
template <Fills<ResidualSlot> Scheme = Residual>
class Sandwich : public Scheme {
 public:
  /// Registers the scheme's weights, and the gain of one RMS norm.
  Sandwich(const Scope& scope, const typename Scheme::Options& options)
      : Scheme(scope, options), norm_(detail::sandwich_norm(scope)) {}

  /// That of the scheme, with `sandwich` set.
  ResidualSpec describe() const
    requires requires(const Scheme& inner) { inner.describe(); }
  {
    ResidualSpec spec = Scheme::describe();
    spec.sandwich = true;
    return spec;
  }

  /// Runs the scheme with norm(branch(x)) as its branch.
  auto operator()(auto& ctx, auto x, const auto& branch) const -> decltype(x) {
    return Scheme::operator()(ctx, x, [&](auto input) { return norm_(ctx, branch(input)); });
  }

 private:
  RmsNorm norm_;
};

}  // namespace canon
