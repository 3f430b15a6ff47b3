// The token mixer of LFM2: a short convolution between two gates.
#pragma once

#include <canon/layers/decoding.hpp>
#include <canon/layers/policy.hpp>

namespace canon {

/// The defaults are LFM2's.
struct GatedShortConvOptions {
  Index conv_taps = 3;  ///< How many tokens the convolution weighs, the current one included.
  bool bias = false;    ///< On both projections and on the convolution.

  bool operator==(const GatedShortConvOptions&) const = default;
  /// Calls f(key, member) for each member, as a config stores it.
  static void fields(auto& options, auto& f) {
    f("conv_taps", options.conv_taps);
    f("bias", options.bias);
  }
};

/// out_proj(C ⊙ conv(B ⊙ x)), where in_proj gives B, C and x. It has no activation, and sees only the last few tokens.
class GatedShortConv {
 public:
  using Slot = TokenMixerSlot;            ///< It mixes along the sequence.
  using Options = GatedShortConvOptions;  ///< The taps and the biases.
  static constexpr PolicyName name{.stored = "gated_short_conv",
                                   .type = "canon::GatedShortConv"};  ///< In configs and in C++.

  /// Registers the weights, and a state of the last conv_taps - 1 rows of B ⊙ x.
  [[gnu::noinline]] GatedShortConv(const Scope& scope, const Options& options)
      : options_(options), width_(scope.width), in_(scope, "in_proj", site_width(), width_, options.bias),
        out_(scope, "out_proj", width_, width_, options.bias, scope.output_init(width_)) {
    const Index taps = scope.check_size("conv_taps", options.conv_taps, max_repeats);
    taps_ = scope.param(Role::Taps, "conv1d.weight", width_, taps, Init::fan_in(taps));
    if (options.bias) bias_ = scope.vector("conv1d.bias", width_, Init::constant(0));
    history_ = scope.state(taps - 1, width_);
    scope.count({.flops = static_cast<double>(2 * taps * width_)});
  }

  /// Canon-B covers B, C and x.
  Index site_width() const { return 3 * width_; }
  /// There are no defaults to fill in.
  const Options& describe() const { return options_; }

  /// Maps [tokens, width] to the same shape. `site` is Canon-B, before the first gate.
  auto operator()(auto& ctx, auto input, const auto& site) const -> decltype(input) {
    return open_branch(ctx, input, site).finish(ctx);
  }
  // All of that but the last product.
  template <class T>
  detail::OpenBranch<T> open_branch(auto& ctx, Tensor<T> input, const auto& site) const {
    const auto [b, c, x] = site(ctx, in_(ctx, input)).split(width_, width_, width_);
    const Tensor<T> mixed = conv(ctx, glu(ctx, b, x, Activation::Identity), taps_, history_, {.bias = bias_});
    return {.hidden = glu(ctx, c, mixed, Activation::Identity), .output = &out_};
  }

 private:
  Options options_;
  Index width_;
  Linear in_, out_;
  Param taps_, bias_;
  State history_;
};

namespace detail {
template <>
inline constexpr bool opens_branch<GatedShortConv> = true;
}  // namespace detail

}  // namespace canon
