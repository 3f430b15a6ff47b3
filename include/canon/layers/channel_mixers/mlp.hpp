// Plain and gated MLPs, and the choice of no channel mixer.
#pragma once

#include <array>
#include <canon/layers/decoding.hpp>
#include <canon/layers/policy.hpp>
#include <vector>

namespace canon {

/// What an MLP's type fixes.
struct MlpForm {
  bool gated = true;                         ///< The activation is of a second projection, and multiplies the first.
  Activation activation = Activation::Silu;  ///< Of the gate, or of the hidden channels if there is none.

  bool operator==(const MlpForm&) const = default;
  /// Calls f(key, member) for each member, as a config stores it.
  static void fields(auto& options, auto& f) {
    f("gated", options.gated);
    f("activation", options.activation);
  }

  /// The default hidden width, as a multiple of 32. Plain and gated MLPs then have about as many weights.
  Index default_width(const Scope& scope, Index share = 1) const {
    const double width = scope.recipe.mlp_ratio * (gated ? 1 : 1.5) * static_cast<double>(scope.width);
    return detail::round_up(detail::ceil_div(static_cast<Index>(width), share), 32);
  }

  /// From the input projection, gate first, to the hidden channels.
  auto operator()(auto& ctx, auto projected, const auto& site) const {
    return gated ? detail::site_then_gate(ctx, site, projected, activation)
                 : activate(ctx, site(ctx, projected), activation);
  }

  /// The slices of the input projection.
  std::vector<Slice> inputs(const std::string& prefix, Index width) const {
    if (!gated) return {{prefix + "up_proj", width}};
    return {{prefix + "gate_proj", width}, {prefix + "up_proj", width}};
  }
};

/// What an MLP's type leaves to run time.
struct MlpOptions {
  /// Hidden channels. Zero means 8/3 of the model's width if gated and 4 times it if not. After a linear token
  /// mixer, which is larger than attention, it means 2 and 3 times.
  Index width = 0;
  bool bias = false;  ///< On every projection.

  bool operator==(const MlpOptions&) const = default;
  /// Calls f(key, member) for each member, as a config stores it.
  static void fields(auto& options, auto& f) {
    f("width", options.width);
    f("bias", options.bias);
  }
};

/// An MLP's form and options together.
struct MlpSpec {
  MlpForm form{};        ///< What the type fixes.
  MlpOptions options{};  ///< What is chosen at run time.

  bool operator==(const MlpSpec&) const = default;
  /// Calls f(key, member) for each member of both parts, as a config stores it.
  static void fields(auto& spec, auto& f) {
    MlpForm::fields(spec.form, f);
    MlpOptions::fields(spec.options, f);
  }
};

namespace detail {

inline void record_form(const Scope& scope, const MlpForm& form) {
  scope.record("activation", stored_name(form.activation));
}

class AnyMlp {
 public:
  using Slot = ChannelMixerSlot;
  using Options = MlpSpec;
  static constexpr PolicyName name{.stored = "mlp", .type = "canon::Mlp"};  ///< In configs and in C++.

  [[gnu::noinline]] AnyMlp(const Scope& scope, const MlpSpec& spec) : spec_(spec) {
    const Index width = spec_.options.width =
        scope.check_size("width", or_default(spec.options.width, spec.form.default_width(scope)));
    up_ = Linear(scope, spec.form.inputs("", width), scope.width, spec.options.bias);
    down_ = Linear(scope, "down_proj", scope.width, width, spec.options.bias, scope.output_init(width));
    record_form(scope, spec.form);
  }

  Index site_width() const { return (spec_.form.gated ? 2 : 1) * spec_.options.width; }
  const MlpSpec& describe() const { return spec_; }

  auto operator()(auto& ctx, auto x, const auto& site) const -> decltype(x) {
    return open_branch(ctx, x, site).finish(ctx);
  }
  // All of that but the last product.
  template <class T>
  detail::OpenBranch<T> open_branch(auto& ctx, Tensor<T> x, const auto& site) const {
    return {.hidden = spec_.form(ctx, up_(ctx, x), site), .output = &down_};
  }

 private:
  MlpSpec spec_;
  Linear up_, down_;
};

template <bool Gated, Activation Function>
struct StaticMlp : AnyMlp {
  using Options = MlpOptions;
  static constexpr MlpForm form{Gated, Function};

  StaticMlp(const Scope& scope, const Options& options) : AnyMlp(scope, {form, options}) {}
};

template <>
inline constexpr bool opens_branch<AnyMlp> = true;
template <bool Gated, Activation Function>
inline constexpr bool opens_branch<StaticMlp<Gated, Function>> = true;

}  // namespace detail

/// down(f(up(x)))
template <Activation Function = Activation::Silu>
using Mlp = detail::StaticMlp<false, Function>;

/// down(f(gate(x)) ⊙ up(x))
template <Activation Function = Activation::Silu>
using GatedMlp = detail::StaticMlp<true, Function>;

using SwiGlu = GatedMlp<Activation::Silu>;  ///< The gated MLP of Llama, with SiLU.
using GeGlu = GatedMlp<Activation::Gelu>;   ///< A gated MLP with GELU.

/// Leaves out the second half of the block, and with it Canon-C and Canon-D.
struct NoChannelMixer {
  using Slot = ChannelMixerSlot;  ///< It takes the place of an MLP.
  static constexpr PolicyName name{.stored = "none", .type = "canon::NoChannelMixer"};  ///< In configs and in C++.
  /// There is nothing to choose.
  struct Options {
    bool operator==(const Options&) const = default;
  };
};

}  // namespace canon
