// Mamba-1: every entry of the state has a decay of its own.
#pragma once

#include <canon/layers/policy.hpp>
#include <canon/layers/token_mixers/linear_parts.hpp>

namespace canon {

/// The sizes of Mamba1, and its convolution.
struct Mamba1Options {
  Index inner = 0;        ///< Channels. Zero means twice the width.
  Index state_size = 16;  ///< Entries of state for each inner channel.
  Index step_rank = 0;    ///< Zero means width / 16, rounded up.
  bool conv = true;       ///< The short convolution b. The SiLU after it stays either way.
  Index conv_taps = 4;    ///< How many tokens that convolution weighs, the current one included.
  bool conv_bias = true;  ///< Each of its channels has a bias.
  bool bias = false;      ///< On the input and output projections.

  bool operator==(const Mamba1Options&) const = default;
  /// Calls f(key, member) for each member, as a config stores it.
  static void fields(auto& options, auto& f) {
    f("inner", options.inner);
    f("state_size", options.state_size);
    f("step_rank", options.step_rank);
    f("conv", options.conv);
    f("conv_taps", options.conv_taps);
    f("conv_bias", options.conv_bias);
    f("bias", options.bias);
  }
};

/// A selective state-space model in which every entry of the state has a decay of its own.
class Mamba1 {
 public:
  using Slot = TokenMixerSlot;                                                    ///< It mixes along the sequence.
  using Options = Mamba1Options;                                                  ///< The sizes and the convolution.
  static constexpr PolicyName name{.stored = "mamba1", .type = "canon::Mamba1"};  ///< In configs and in C++.
  /// Matrices start scaled by their fan-in, and a gated MLP defaults to twice the width.
  static constexpr Recipe recipe = detail::mamba_recipe;

  /// Registers the weights, and a state of state_size × inner.
  [[gnu::noinline]] Mamba1(const Scope& scope, const Options& options) : options_(options) {
    const Index inner = options_.inner = scope.check_size("inner", detail::or_default(options.inner, 2 * scope.width));
    const Index rank = options_.step_rank =
        scope.check_size("step_rank", detail::or_default(options.step_rank, detail::ceil_div(scope.width, 16)));
    const Index size = scope.check_size("state_size", options.state_size);
    in_ = Linear(scope, "in_proj", 2 * inner, scope.width, options.bias);
    if (options.conv) {
      conv_ =
          ShortConv(scope, {{"conv1d", inner}}, options.conv_taps, Init::fan_in(options.conv_taps), options.conv_bias);
    }
    select_ = Linear(scope, "x_proj", rank + 2 * size, inner);
    step_ = Linear(scope, "dt_proj", inner, rank);
    step_bias_ = scope.vector("dt_proj.bias", inner, Init::step_size());
    a_log_ = scope.param(Role::PerChannel, "A_log", inner, size, Init::log_of_row());
    skip_ = scope.vector("D", inner, Init::constant(1));
    out_ = Linear(scope, "out_proj", scope.width, inner, options.bias, scope.output_init(inner));
    state_ = scope.recurrent_state(size, inner);
    scope.count({.flops = static_cast<double>(6 * size * inner)});
  }

  /// No published Mamba-1 has Canon-B. It goes where Mamba-2 has it, on the whole input projection.
  Index site_width() const { return 2 * options_.inner; }
  /// The options with `inner` and `step_rank` filled in.
  const Options& describe() const { return options_; }

  /// Maps [tokens, width] to the same shape. `site` is Canon-B, before the short convolution.
  auto operator()(auto& ctx, auto input, const auto& site) const -> decltype(input) {
    return open_branch(ctx, input, site).finish(ctx);
  }
  // All of that but the last product.
  template <class T>
  detail::OpenBranch<T> open_branch(auto& ctx, Tensor<T> input, const auto& site) const {
    const auto [raw, gate] = site(ctx, in_(ctx, input)).split(options_.inner, options_.inner);
    const auto x = conv_(ctx, raw);
    const auto [low_rank_step, b, c] =
        select_(ctx, x).split(options_.step_rank, options_.state_size, options_.state_size);
    const auto y = scan(ctx, x, softplus(ctx, step_(ctx, low_rank_step), step_bias_), b, c);
    return {.hidden = glu(ctx, gate, add(ctx, y, scale_heads(ctx, x, skip_))), .output = &out_};
  }

 private:
  template <class T, class D>
  [[gnu::noinline]] Tensor<T> scan(Context<T, D>& ctx, Tensor<T> x, Tensor<T> step, Tensor<T> b, Tensor<T> c) const {
    const Tensor<T> y = ctx.tensor(x.rows(), x.cols());
    const Index checkpoints = op::first_checkpoint(ctx.sequences.count(), x.rows());
    const detail::op::SelectiveScanForward<T> op{{x.view, step.view, b.view, c.view},
                                                 ctx.weights[a_log_],
                                                 y.view,
                                                 ctx.sequences,
                                                 ctx.recurrent_state(state_),
                                                 ctx.template saved<Accum<T>>(checkpoints * b.cols(), x.cols())};
    ctx.run(op);
    ctx.record([=, a_log = a_log_](Tape<T, D>& tape) {
      tape.run(detail::op::SelectiveScanBackward<T>{
          op.in,
          op.a_log,
          tape.gradient(y),
          op.sequences,
          op.checkpoints,
          {tape.overwrite(x), tape.overwrite(step), tape.overwrite(b), tape.overwrite(c)},
          tape.gradient(a_log)});
    });
    return y;
  }

  Options options_;
  Linear in_, select_, step_, out_;
  ShortConv conv_;
  Param step_bias_, a_log_, skip_;
  State state_;
};

namespace detail {
template <>
inline constexpr bool opens_branch<Mamba1> = true;
}  // namespace detail

}  // namespace canon
