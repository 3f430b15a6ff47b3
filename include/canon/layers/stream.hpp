// Passing the stream through a sublayer, and what memory that keeps.
#pragma once

#include <canon/layers/context.hpp>

namespace canon::detail {

/// A sublayer with its type erased, more cheaply than std::function would for each block type.
template <class T, class D>
struct Layer {
  const void* self;
  Tensor<T> (*run)(const void*, Context<T, D>&, const Tensor<T>&);

  Tensor<T> operator()(Context<T, D>& ctx, const Tensor<T>& x) const { return run(self, ctx, x); }
};

/// Runs `layer` on a tape of its own, calls then(tape, input, output), and releases all the memory that this took.
template <class T, class D>
void run_apart(Context<T, D> ctx, const Layer<T, D>& layer, View<T> x, const auto& then) {
  const Index mark = ctx.arena.used();
  Tape<T, D> tape(ctx.weights.device(), ctx.arena);
  ctx.tape = &tape;
  const Tensor<T> input = tape.borrow(x);
  then(tape, input, layer(ctx, input));
  ctx.arena.rewind(mark);
}

/// Returns layer(ctx, x) and keeps nothing else. The layer runs again when the backward pass reaches it.
template <class T, class D>
[[gnu::noinline]] Tensor<T> recomputed(Context<T, D>& ctx, const Layer<T, D>& layer, const Tensor<T>& x) {
  const Tensor<T> y = ctx.tensor(x.rows(), x.cols());
  run_apart(ctx, layer, x.view,
            [&](auto&, auto, const Tensor<T>& output) { ctx.run(op::Add<T>{output.view, {}, y.view}); });
  Context<T, D> again = ctx;
  again.observer = nullptr;
  again.auxiliary_loss = ctx.arena.template take<double>(1);  // It has been counted once.
  ctx.weights.device().zero(View<double>{again.auxiliary_loss, 1, 1});
  ctx.record([=](Tape<T, D>& outer) {
    const View<T> dy = outer.gradient(y);
    const View<T> dx = outer.overwrite(x);
    run_apart(again, layer, x.view, [&](Tape<T, D>& tape, const Tensor<T>& input, const Tensor<T>& output) {
      tape.lend_gradient(input, dx);
      tape.add(output, dy);
      tape.backward(outer.gradients());
    });
  });
  return y;
}

/// Applies a sublayer to the stream. Unless training, the result replaces it and all other memory is released.
template <class T, class D>
[[gnu::noinline]] Tensor<T> update_stream(Context<T, D>& ctx, const Tensor<T>& stream, Layer<T, D> layer) {
  if (ctx.training()) return ctx.recompute ? recomputed(ctx, layer, stream) : layer(ctx, stream);
  const Index mark = ctx.arena.used();
  ctx.run(op::Add<T>{.a = layer(ctx, stream).view, .y = stream.view});
  ctx.arena.rewind(mark);
  return stream;
}

}  // namespace canon::detail
