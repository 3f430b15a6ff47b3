// Mamba-2: one decay for each head, with keys and queries shared by a group of heads.
#pragma once

#include <canon/layers/policy.hpp>
#include <canon/layers/token_mixers/linear_parts.hpp>

namespace canon {

/// The heads of Mamba2, its convolution, and the limits of its step size.
struct Mamba2Options {
  double expand = 2;      ///< The inner channels, over the width.
  Index heads = 0;        ///< Zero means as many as cover the inner channels.
  Index head_dim = 0;     ///< Zero means inner channels / heads, or else at most 64, or 256 from a width of 2048.
  Index state_size = 0;   ///< Zero means 64, or 128 from a width of 2048.
  Index groups = 1;       ///< Of heads that share B and C, the keys and queries. It must divide `heads`.
  bool conv = true;       ///< The short convolution b, and with it the SiLU.
  Index conv_taps = 4;    ///< How many tokens that convolution weighs, the current one included.
  bool conv_bias = true;  ///< Each of its channels has a bias.
  bool bias = false;      ///< On the input and output projections.
  double min_step = 0;    ///< A floor on the step size, after its softplus.
  double max_step = detail::unlimited;  ///< A ceiling on it, which must be positive.
  bool grouped_norm = false;  ///< The last norm takes each of the `groups` alone, and not all inner channels together.

  bool operator==(const Mamba2Options&) const = default;
  /// Calls f(key, member) for each member, as a config stores it.
  static void fields(auto& options, auto& f) {
    f("expand", options.expand);
    f("heads", options.heads);
    f("head_dim", options.head_dim);
    f("state_size", options.state_size);
    f("groups", options.groups);
    f("conv", options.conv);
    f("conv_taps", options.conv_taps);
    f("conv_bias", options.conv_bias);
    f("bias", options.bias);
    f("min_step", options.min_step);
    f("max_step", options.max_step);
    f("grouped_norm", options.grouped_norm);
  }
};

/// A selective state-space model with one decay for each head, and keys and queries that a group of heads shares.
class Mamba2 {
 public:
  using Slot = TokenMixerSlot;    ///< It mixes along the sequence.
  using Options = Mamba2Options;  ///< The heads, the convolution and the step size.
  static constexpr PolicyName name{.stored = "mamba2", .type = "canon::Mamba2"};  ///< In configs and in C++.
  /// Matrices start scaled by their fan-in, and a gated MLP defaults to twice the width.
  static constexpr Recipe recipe = detail::mamba_recipe;

  /// Registers the weights, and a state of state_size × head_dim for each head. The heads must fill the inner channels.
  [[gnu::noinline]] Mamba2(const Scope& scope, const Options& options)
      : options_(resolve(scope, options)), in_(scope, "in_proj", site_width(), scope.width, options.bias),
        a_log_(scope.vector("A_log", options_.heads, Init::log_of_uniform(1, 16))),
        step_bias_(scope.vector("dt_bias", options_.heads, Init::step_size())),
        skip_(scope.vector("D", options_.heads, Init::constant(1))),
        scan_(scope, {.heads = options_.heads, .key_dim = options_.state_size, .value_dim = options_.head_dim}),
        norm_(scope, "norm", inner()),
        out_(scope, "out_proj", scope.width, inner(), options.bias, scope.output_init(inner())) {
    scope.record("min_step", options.min_step);
    scope.record("max_step", options.max_step);
    scope.record("norm_groups", options_.grouped_norm ? options.groups : 1);
    if (!options.conv) return;
    conv_ = ShortConv(scope, {{"conv1d", conv_width()}}, options.conv_taps, Init::fan_in(options.conv_taps),
                      options.conv_bias);
  }

  /// Canon-B covers the gate and the step size too.
  Index site_width() const { return inner() + conv_width() + options_.heads; }
  /// The options with `heads`, `head_dim` and `state_size` filled in.
  const Options& describe() const { return options_; }

  /// Maps [tokens, width] to the same shape. `site` is Canon-B, before the short convolution.
  auto operator()(auto& ctx, auto input, const auto& site) const -> decltype(input) {
    return open_branch(ctx, input, site).finish(ctx);
  }
  // All of that but the last product.
  template <class T>
  detail::OpenBranch<T> open_branch(auto& ctx, Tensor<T> input, const auto& site) const {
    const auto [gate, mixed, raw_step] = site(ctx, in_(ctx, input)).split(inner(), conv_width(), options_.heads);
    const auto [x, b, c] = (conv_ ? conv_(ctx, mixed) : mixed).split(inner(), key_width(), key_width());
    const auto step = softplus(ctx, raw_step, step_bias_, {.low = options_.min_step, .high = options_.max_step});
    const auto y = scan_(ctx, c, b, x, scale_heads(ctx, step, a_log_, op::Factor::MinusExp), step);
    return {.hidden = normed(ctx, glu(ctx, gate, add(ctx, y, scale_heads(ctx, x, skip_)))), .output = &out_};
  }

 private:
  static Options resolve(const Scope& scope, Options options) {
    const bool large = detail::has_released_size(scope.width);
    const Index inner = detail::expanded(scope, "expand", scope.width, options.expand);
    const Heads heads =
        detail::resolve_heads(scope, inner, {.count = options.heads, .size = options.head_dim}, large ? 256 : 64);
    scope.expect(heads.count * heads.size == inner, heads.count, " heads of ", heads.size, " are not the ", inner,
                 " inner channels");
    scope.expect(options.groups >= 1 && heads.count % options.groups == 0, options.groups, " groups do not divide ",
                 heads.count, " heads");
    scope.expect(options.min_step <= options.max_step && options.max_step > 0, "the step size cannot run from ",
                 options.min_step, " to ", options.max_step);
    options.grouped_norm = options.grouped_norm && options.groups > 1;
    options.heads = heads.count;
    options.head_dim = heads.size;
    options.state_size = scope.check_size("state_size", detail::or_default(options.state_size, large ? 128 : 64));
    return options;
  }

  /// The groups of one norm would share their gains, so here the gains are a step of their own.
  template <class T>
  Tensor<T> normed(auto& ctx, Tensor<T> x) const {
    if (!options_.grouped_norm) return norm_(ctx, x);
    const Tensor<T> unit = rms_norm(ctx, x, {}, {.eps = norm_.norm().eps, .groups = options_.groups});
    const Tensor<T> scaled = scale_heads(ctx, unit, norm_.gain());
    const bool is_zero_centered = norm_.norm().offset != 0;
    return is_zero_centered ? add(ctx, scaled, unit) : scaled;
  }

  Index inner() const { return options_.heads * options_.head_dim; }
  Index key_width() const { return options_.groups * options_.state_size; }
  Index conv_width() const { return inner() + 2 * key_width(); }

  Options options_;
  Linear in_;
  ShortConv conv_;
  Param a_log_, step_bias_, skip_;
  Scan scan_;
  RmsNorm norm_;
  Linear out_;
};

namespace detail {
template <>
inline constexpr bool opens_branch<Mamba2> = true;
}  // namespace detail

}  // namespace canon
