// Canon whose taps are shared by a head, or depend on the input.
#pragma once

#include <canon/layers/canon_layer.hpp>
#include <canon/layers/linear.hpp>

namespace canon::detail {

/// Copies each head's taps to its channels, and runs the plain convolution.
template <class T, class D>
[[gnu::noinline]] Tensor<T> conv_with_shared_taps(Context<T, D>& ctx, const Conv& layer, Tensor<T> x) {
  const Tensor<T> y = ctx.tensor(x.rows(), x.cols());
  const op::CanonForward<T> forward = layer.forward(ctx, x.view, y.view);
  const View<T> wide = ctx.arena.template matrix<T>(forward.taps.rows, x.cols());
  ctx.run(op::ShareTapsForward<T>{.taps = forward.taps, .wide = wide});
  run_with_wide_taps(ctx, layer, x, y, forward, wide, [](auto& tape, auto dwide, auto dtaps) {
    tape.run(op::ShareTapsBackward<T>{.dwide = dwide, .dtaps = dtaps});
  });
  return y;
}

/// op::DynamicTaps says what `codes` and `basis` are.
template <class T, class D>
[[gnu::noinline]] Tensor<T> conv_with_dynamic_taps(Context<T, D>& ctx, const Conv& layer, Tensor<T> x, Tensor<T> codes,
                                                   Param basis) {
  const Tensor<T> y = ctx.tensor(x.rows(), x.cols());
  const op::DynamicTaps<T> in{.x = x.view,
                              .taps = ctx.weights[layer.taps],
                              .codes = codes.view,
                              .basis = ctx.weights[basis],
                              .residual = layer.options.residual,
                              .sequences = ctx.sequences};
  ctx.run(op::DynamicTapsForward<T>{.in = in, .y = y.view, .history = ctx.state(layer.history)});
  ctx.record([=](Tape<T, D>& tape) {
    tape.run(op::DynamicTapsBackward<T>{.in = in,
                                        .dy = tape.gradient(y),
                                        .dx = tape.overwrite(x),
                                        .dcodes = tape.overwrite(codes),
                                        .dtaps = tape.gradient(layer.taps),
                                        .dbasis = tape.gradient(basis)});
  });
  return y;
}

/// The Canon layer in any form that CanonSettings has. A type whose form is the plain one uses CanonLayer, and so
/// compiles no other kernel.
class AnyFormLayer : public CanonLayer {
 public:
  [[gnu::noinline]] AnyFormLayer(const Scope& scope, At site, Index width, const CanonSettings& settings)
      : CanonLayer(scope, site, width, settings), follows_norm_(overlap(site, At::AC)),
        is_shared_(settings.shared_head_size > 1) {
    if (!*this) return;
    const Scope inside = site_scope(scope, site, width);
    inside.expect(other_forms(settings) <= 1, "set only one of shared_head_size, dynamic_head_size and dynamic_rank");
    if (settings.dynamic_head_size == 0 && settings.dynamic_rank == 0) return;
    inside.expect(!settings.silu && !settings.bias, "dynamic taps have no silu and no bias");
    // Either form starts with no correction, as plain Canon.
    if (settings.dynamic_rank == 0) {
      const Index heads = heads_of(inside, width, "dynamic_head_size", settings.dynamic_head_size);
      codes_ = Linear::readout(inside, "head_proj", heads * settings.taps, scope.width, Init::constant(0));
      return;
    }
    const Index rank = inside.check_size("dynamic_rank", settings.dynamic_rank, max_repeats);
    codes_ = Linear::readout(inside, "code_proj", rank, scope.width, Init::fan_in(scope.width));
    basis_ = inside.param(Role::PerChannel, "basis", width, rank * settings.taps, Init::constant(0));
    inside.count({.flops = static_cast<double>(2 * rank * settings.taps * width)});
  }

  const Conv* fusable() const { return is_shared_ || codes_ ? nullptr : CanonLayer::fusable(); }

  template <class T, class D>
  Tensor<T> operator()(Context<T, D>& ctx, Tensor<T> x) const {
    const Conv* layer = CanonLayer::fusable();
    if (codes_) return conv_with_dynamic_taps(ctx, *layer, x, codes_(ctx, follows_norm_ ? x : ctx.mixer_input), basis_);
    if (layer != nullptr && is_shared_) return conv_with_shared_taps(ctx, *layer, x);
    return CanonLayer::operator()(ctx, x);
  }

 private:
  bool follows_norm_, is_shared_;
  Linear codes_;
  Param basis_;
};

}  // namespace canon::detail
