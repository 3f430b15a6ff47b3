// The operations as functions of tensors. Each runs its forward kernel and records its backward one.
//
// They depend only on the scalar and the back end, and stay out of line, so one more block type costs little to
// compile. Where there is an `into`, the result goes to that tensor, or to those columns of one, instead of to a new
// one.
#pragma once

#include <canon/layers/context.hpp>
#include <canon/ops/all.hpp>
#include <utility>

namespace canon {

/// a + b, or a copy of a if b is absent.
template <class T, class D>
[[gnu::noinline]] Tensor<T> add(Context<T, D>& ctx, Tensor<T> a, Tensor<T> b, Tensor<T> into = {}) {
  const Tensor<T> y = into ? into : ctx.tensor(a.rows(), a.cols());
  ctx.run(op::Add<T>{.a = a.view, .b = b.view, .y = y.view});
  ctx.record([=](Tape<T, D>& tape) {
    tape.add(a, tape.gradient(y));
    if (b) tape.add(b, tape.gradient(y));
  });
  return y;
}

/// The same values in other memory.
template <class T, class D>
Tensor<T> copy(Context<T, D>& ctx, Tensor<T> x, Tensor<T> into = {}) {
  return add(ctx, x, {}, into);
}

namespace detail {

/// Taps, a gain or a bias, as type T. One that was registered as a matrix may be stored in 16 bits, and is widened.
template <class T, class D>
[[gnu::noinline]] View<const T> values_of(const Context<T, D>& ctx, Param param) {
  if (!param || !ctx.weights.layout()[param].is_matrix()) return ctx.weights[param];
  // Taken whatever the type, so that the workspace is the same for all of a model's weights.
  const ParamEntry& entry = ctx.weights.layout()[param];
  const View<T> wide = ctx.arena.template matrix<T>(entry.rows(), entry.cols());
  const View<Token> row_zero = ctx.arena.template matrix<Token>(1, 1);
  const std::span<const AnyView> slices = ctx.weights.slices(param);
  if (!ctx.weights.is_bound(param) || (slices.size() == 1 && slices[0].type == dtype_of<T>)) return ctx.weights[param];

  // An embedding converts from any type. Each row is looked up in a table of its own, so no index is uploaded.
  if (!ctx.arena.is_measuring()) ctx.weights.device().zero(row_zero);
  for (Index done = 0; const AnyView& slice : slices) {
    for (Index r = 0; r < slice.rows; ++r) {
      const AnyView row(slice.row(r), slice.type, 1, slice.cols);
      ctx.run(op::EmbeddingForward<T>{.tokens = row_zero.data, .table = row, .y = wide.row_range(done++, 1)});
    }
  }
  return wide;
}

template <class T, class D>
[[gnu::noinline]] Tensor<T> linear(Context<T, D>& ctx, Tensor<T> x, Param param, Param bias, View<Index> groups,
                                   Tensor<T> into) {
  const op::Weight weight{ctx.weights.slices(param), groups ? groups.cols - 1 : 1, groups.data};
  const Tensor<T> y = into ? into : ctx.tensor(x.rows(), weight.outputs());
  ctx.run(op::LinearForward<T>{.x = x.view, .weight = weight, .y = y.view, .bias = values_of(ctx, bias)});
  ctx.record([=](Tape<T, D>& tape) {
    const auto dx = tape.accumulate(x);
    tape.run(op::LinearBackward<T>{.x = x.view,
                                   .weight = weight,
                                   .dy = tape.gradient(y),
                                   .dx = dx.view,
                                   .dweight = tape.gradient(param),
                                   .dbias = tape.gradient(bias),
                                   .add_to_dx = dx.add});
  });
  if (ctx.training() && !into) ctx.tape->disown(y);
  return y;
}

/// x + branch. If the branch is fresh from a product, the sum takes its memory and shares its gradient.
template <class T, class D>
[[gnu::noinline]] Tensor<T> add_branch(Context<T, D>& ctx, Tensor<T> x, Tensor<T> branch) {
  if (!ctx.training() || !ctx.tape->may_overwrite(branch)) return add(ctx, x, branch);
  ctx.run(op::Add<T>{.a = x.view, .b = branch.view, .y = branch.view});
  ctx.record([=](Tape<T, D>& tape) { tape.add(x, tape.gradient(branch)); });
  return branch;
}

}  // namespace detail

/// x·weightᵀ + bias
template <class T, class D>
Tensor<T> linear(Context<T, D>& ctx, Tensor<T> x, Param weight, Param bias = {}, Tensor<T> into = {}) {
  return detail::linear(ctx, x, weight, bias, {}, into);
}

/// The form of a causal convolution.
struct ConvOptions {
  Param bias{};           ///< [1, C], added to the sum over the taps.
  bool residual = false;  ///< The input is added to the result.
  bool silu = false;      ///< SiLU follows the bias, and comes before the residual.
  Index dilation = 1;     ///< The taps lie this many tokens apart. It costs as much as having taps between them.
};

namespace detail {

/// The parameters and state of a convolution, and the operations that they make.
struct Conv {
  Param taps;
  State history;
  ConvOptions options;

  template <class T, class D>
  op::CanonForward<T> forward(const Context<T, D>& ctx, View<T> x, View<T> y) const {
    return {.x = x,
            .taps = values_of(ctx, taps),
            .y = y,
            .history = ctx.state(history),
            .bias = values_of(ctx, options.bias),
            .residual = options.residual,
            .silu = options.silu,
            .sequences = ctx.sequences};
  }
  template <class T, class D>
  op::CanonBackward<T> backward(const Tape<T, D>& tape, const op::CanonForward<T>& op, View<T> dy, View<T> dx) const {
    return {.x = op.x,
            .taps = op.taps,
            .dy = dy,
            .dx = dx,
            .dtaps = tape.gradient(taps),
            .bias = op.bias,
            .residual = op.residual,
            .silu = op.silu,
            .sequences = op.sequences,
            .dbias = tape.gradient(options.bias)};
  }
};

/// Runs `forward` with taps that were spread out from the layer's own. In the backward pass, fold(tape, dwide, dtaps)
/// adds their gradient to that of the layer's taps.
template <class T, class D>
void run_with_wide_taps(Context<T, D>& ctx, const Conv& layer, Tensor<T> x, Tensor<T> y, op::CanonForward<T> forward,
                        View<T> wide, auto fold) {
  const View<Accum<T>> dwide = ctx.template saved<Accum<T>>(wide.rows, wide.cols);
  forward.taps = wide;
  ctx.run(forward);
  ctx.record([=](Tape<T, D>& tape) {
    op::CanonBackward<T> backward = layer.backward(tape, forward, tape.gradient(y), tape.overwrite(x));
    const View<Accum<T>> dtaps = std::exchange(backward.dtaps, dwide);
    tape.device().zero(dwide);
    tape.run(backward);
    if (dtaps) fold(tape, dwide, dtaps);
  });
}

/// Runs a dilated convolution as a plain one, with rows of zeros between its taps.
template <class T, class D>
[[gnu::noinline]] void run_dilated(Context<T, D>& ctx, const Conv& layer, Tensor<T> x, Tensor<T> y) {
  const op::CanonForward<T> forward = layer.forward(ctx, x.view, y.view);
  const Index taps = forward.taps.rows;
  const Index dilation = layer.options.dilation;
  require(dilation >= 1 && dilation <= max_repeats, "conv: dilation is ", dilation, ", but must be from 1 to ",
          max_repeats);
  const auto rows_with_taps = [=](auto all) { return decltype(all){all.data, taps, all.cols, dilation * all.cols}; };
  const View<T> wide = ctx.arena.template matrix<T>((taps - 1) * dilation + 1, x.cols());
  if (!ctx.arena.is_measuring()) ctx.weights.device().zero(wide);
  ctx.run(op::Add<T>{.a = forward.taps, .y = rows_with_taps(wide)});
  run_with_wide_taps(ctx, layer, x, y, forward, wide, [=](auto& tape, auto dwide, auto dtaps) {
    tape.run(op::Add<Accum<T>>{.a = rows_with_taps(dwide), .b = dtaps, .y = dtaps});
  });
}

}  // namespace detail

/// A causal convolution of each channel. `taps` is [K, C], oldest first, and `history` a state of
/// [(K - 1) × dilation, C].
template <class T, class D>
[[gnu::noinline]] Tensor<T> conv(Context<T, D>& ctx, Tensor<T> x, Param taps, State history, ConvOptions options = {}) {
  const detail::Conv layer{.taps = taps, .history = history, .options = options};
  const Tensor<T> y = ctx.tensor(x.rows(), x.cols());
  if (options.dilation != 1) {
    detail::run_dilated(ctx, layer, x, y);
    return y;
  }
  const op::CanonForward<T> op = layer.forward(ctx, x.view, y.view);
  ctx.run(op);
  ctx.record([=](Tape<T, D>& tape) { tape.run(layer.backward(tape, op, tape.gradient(y), tape.overwrite(x))); });
  return y;
}

/// x / √(mean(x²) + eps) ⊙ gain, for each group of channels. `gain` may be absent.
template <class T, class D>
[[gnu::noinline]] Tensor<T> rms_norm(Context<T, D>& ctx, Tensor<T> x, Param gain, op::Norm norm, Tensor<T> into = {}) {
  const Tensor<T> y = into ? into : ctx.tensor(x.rows(), x.cols());
  const auto gains = detail::values_of(ctx, gain);
  ctx.run(op::NormForward<T>{.x = x.view, .gain = gains, .y = y.view, .norm = norm});
  ctx.record([=](Tape<T, D>& tape) {
    const auto dx = tape.accumulate(x);
    tape.run(op::NormBackward<T>{.x = x.view,
                                 .gain = gains,
                                 .dy = tape.gradient(y),
                                 .dx = dx.view,
                                 .dgain = tape.gradient(gain),
                                 .norm = norm,
                                 .add_to_dx = dx.add});
  });
  return y;
}

/// function(gate) ⊙ value, or function(gate) alone if `value` is absent.
template <class T, class D>
[[gnu::noinline]] Tensor<T> glu(Context<T, D>& ctx, Tensor<T> gate, Tensor<T> value,
                                Activation function = Activation::Silu) {
  const Tensor<T> y = ctx.tensor(gate.rows(), gate.cols());
  ctx.run(op::ActivationForward<T>{.x = gate.view, .value = value.view, .y = y.view, .function = function});
  ctx.record([=](Tape<T, D>& tape) {
    tape.run(op::ActivationBackward<T>{.x = gate.view,
                                       .value = value.view,
                                       .dy = tape.gradient(y),
                                       .dx = tape.overwrite(gate),
                                       .dvalue = tape.overwrite(value),
                                       .function = function});
  });
  return y;
}

/// function(x)
template <class T, class D>
Tensor<T> activate(Context<T, D>& ctx, Tensor<T> x, Activation function) {
  return glu(ctx, x, {}, function);
}

/// ln(1 + exp(x + bias)), in the given form. `bias` may be absent.
template <class T, class D>
[[gnu::noinline]] Tensor<T> softplus(Context<T, D>& ctx, Tensor<T> x, Param bias, op::Softplus form = {}) {
  const Tensor<T> y = ctx.tensor(x.rows(), x.cols());
  const auto biases = detail::values_of(ctx, bias);
  ctx.run(detail::op::SoftplusForward<T>{.x = x.view, .bias = biases, .y = y.view, .form = form});
  ctx.record([=](Tape<T, D>& tape) {
    tape.run(detail::op::SoftplusBackward<T>{.x = x.view,
                                             .bias = biases,
                                             .dy = tape.gradient(y),
                                             .dx = tape.overwrite(x),
                                             .dbias = tape.gradient(bias),
                                             .form = form});
  });
  return y;
}

/// Multiplies each head by a factor made from its entry in `parameter`.
template <class T, class D>
[[gnu::noinline]] Tensor<T> scale_heads(Context<T, D>& ctx, Tensor<T> x, Param parameter,
                                        op::Factor factor = op::Factor::Plain) {
  const Tensor<T> y = ctx.tensor(x.rows(), x.cols());
  const auto values = detail::values_of(ctx, parameter);
  ctx.run(detail::op::ScaleHeadsForward<T>{.x = x.view, .parameter = values, .y = y.view, .factor = factor});
  ctx.record([=](Tape<T, D>& tape) {
    tape.run(detail::op::ScaleHeadsBackward<T>{.x = x.view,
                                               .parameter = values,
                                               .dy = tape.gradient(y),
                                               .dx = tape.overwrite(x),
                                               .dparameter = tape.gradient(parameter),
                                               .factor = factor});
  });
  return y;
}

/// Rotates `x` in place, so no earlier operation may need its values for the backward pass.
template <class T, class D>
[[gnu::noinline]] void rotate(Context<T, D>& ctx, Tensor<T> x, const op::Rotation& rotation) {
  ctx.run(op::Rotate<T>{.x = x.view, .rotation = rotation, .sequences = ctx.sequences, .positions = ctx.positions()});
  ctx.record([=, sequences = ctx.sequences](Tape<T, D>& tape) {
    tape.run(op::Rotate<T>{.x = tape.gradient(x), .rotation = rotation, .sequences = sequences, .inverse = true});
  });
}

namespace detail {

/// The rows of `table` for the context's tokens. The row of `untrained` gets no gradient from this.
template <class T, class D>
[[gnu::noinline]] Tensor<T> embed(Context<T, D>& ctx, Index rows, Param table, Token untrained = -1) {
  const AnyView values = ctx.weights.slices(table).front();
  const Tensor<T> y = ctx.tensor(rows, values.cols);
  ctx.run(op::EmbeddingForward<T>{.tokens = ctx.tokens, .table = values, .y = y.view});
  ctx.record([=, tokens = ctx.tokens](Tape<T, D>& tape) {
    if (!tape.gradient(table)) return;
    tape.run(op::EmbeddingBackward<T>{
        .tokens = tokens, .dy = tape.gradient(y), .dtable = tape.gradient(table), .skipped = untrained});
  });
  return y;
}

}  // namespace detail

}  // namespace canon
