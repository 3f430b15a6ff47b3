// Weighted sums of the streams that lie side by side in a tensor.
#pragma once

#include <canon/layers/context.hpp>
#include <canon/ops/streams.hpp>

namespace canon::detail {

/// Weights for each token. They stay off the tape, since they keep the accumulator's precision.
template <class T>
struct StreamWeights {
  View<Accum<T>> values{}, gradient{};
};

/// As op::StreamMix, from `x` to `outputs` streams.
template <class T>
struct Mixture {
  Tensor<T> x;
  Index width, outputs;
  double uniform = 1;
  StreamWeights<T> weights{};
  Tensor<T> extra{};
  StreamWeights<T> extra_weights{};
};

template <class T, class D>
[[gnu::noinline]] Tensor<T> mix_streams(Context<T, D>& ctx, const Mixture<T>& mix) {
  const op::StreamMix<T> in{mix.x.view, mix.width, mix.weights.values, mix.extra.view, mix.extra_weights.values,
                            mix.uniform};
  const Tensor<T> y = ctx.tensor(mix.x.rows(), mix.outputs * mix.width);
  ctx.run(op::MixStreamsForward<T>{in, y.view});
  ctx.record([=](Tape<T, D>& tape) {
    const auto dx = tape.accumulate(mix.x);
    tape.run(op::MixStreamsBackward<T>{in, tape.gradient(y), dx.view, mix.weights.gradient, tape.overwrite(mix.extra),
                                       mix.extra_weights.gradient, dx.add});
  });
  return y;
}

template <class T, class D>
Tensor<T> scaled(Context<T, D>& ctx, Tensor<T> x, double factor) {
  return mix_streams(ctx, Mixture<T>{x, x.cols(), 1, factor});
}

template <class T, class D>
Tensor<T> repeated(Context<T, D>& ctx, Tensor<T> x, Index streams) {
  return streams == 1 ? x : mix_streams(ctx, Mixture<T>{x, x.cols(), streams});
}

template <class T, class D>
Tensor<T> mean_of(Context<T, D>& ctx, Tensor<T> x, Index streams) {
  return streams == 1 ? x : mix_streams(ctx, Mixture<T>{x, x.cols() / streams, 1, 1 / static_cast<double>(streams)});
}

}  // namespace canon::detail
