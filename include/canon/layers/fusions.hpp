// A Canon site together with its neighbour, as one operation.
#pragma once

#include <canon/layers/canon.hpp>
#include <canon/layers/linear.hpp>

namespace canon {

namespace detail {

/// Runs a fusion that `make` builds around a scratch tensor, and returns it.
template <class T, class D>
auto run_around_scratch(Context<T, D>& ctx, Index rows, Index cols, const auto& make) {
  const Index mark = ctx.arena.used();
  const auto fusion = make(ctx.arena.template matrix<T>(rows, cols));
  ctx.run(fusion);
  ctx.arena.rewind(mark);
  return fusion;
}

template <class T, class D>
[[gnu::noinline]] Tensor<T> fused_norm_canon(Context<T, D>& ctx, const RmsNorm& norm, const Conv& conv, Tensor<T> x) {
  const Tensor<T> y = ctx.tensor(x.rows(), x.cols());
  const auto fusion = run_around_scratch(ctx, x.rows(), x.cols(), [&](View<T> normed) {
    return op::NormCanonForward<T>{{x.view, ctx.weights[norm.gain()], normed, norm.norm()},
                                   conv.forward(ctx, normed, y.view)};
  });
  ctx.record([=](Tape<T, D>& tape) {
    auto again = fusion;
    again.canon.x = again.norm.y = tape.scratch(x.rows(), x.cols());
    const View<T> dnormed = tape.scratch(x.rows(), x.cols());
    const auto dx = tape.accumulate(x);
    tape.run(op::NormCanonBackward<T>{
        again.norm,
        conv.backward(tape, again.canon, tape.gradient(y), dnormed),
        {x.view, again.norm.gain, dnormed, dx.view, tape.gradient(norm.gain()), norm.norm(), dx.add}});
  });
  return y;
}

template <class T, class D>
[[gnu::noinline]] Tensor<T> fused_canon_rotate(Context<T, D>& ctx, const Conv& conv, Tensor<T> x,
                                               const op::QkRotation& rotation) {
  const Tensor<T> y = ctx.tensor(x.rows(), x.cols());
  const op::CanonForward<T> canon = conv.forward(ctx, x.view, y.view);
  ctx.run(op::CanonRotateForward<T>{canon, rotation, ctx.positions()});
  ctx.record([=](Tape<T, D>& tape) {
    const View<T> dy = tape.gradient(y);
    tape.run(op::CanonRotateBackward<T>{dy, rotation, conv.backward(tape, canon, dy, tape.overwrite(x))});
  });
  return y;
}

template <class T, class D>
[[gnu::noinline]] Tensor<T> fused_canon_gate(Context<T, D>& ctx, const Conv& conv, Tensor<T> x, Activation function) {
  const Index half = x.cols() / 2;
  const Tensor<T> y = ctx.tensor(x.rows(), half);
  const auto fusion = run_around_scratch(ctx, x.rows(), x.cols(), [&](View<T> u) {
    return op::CanonGateForward<T>{conv.forward(ctx, x.view, u),
                                   {u.columns(0, half), u.columns(half, half), y.view, function}};
  });
  ctx.record([=](Tape<T, D>& tape) {
    op::CanonForward<T> again = fusion.canon;
    const View<T> dx = tape.overwrite(x);
    const View<T> u = again.y = dx;  // Free until the last part writes to it.
    const View<T> du = tape.scratch(x.rows(), x.cols());
    tape.run(op::CanonGateBackward<T>{again,
                                      {u.columns(0, half), u.columns(half, half), tape.gradient(y), du.columns(0, half),
                                       du.columns(half, half), function},
                                      conv.backward(tape, again, du, dx)});
  });
  return y;
}

/// A site that may hold the library's Canon layer.
template <class Site>
concept Fusable = requires(const Site& site) {
  { site.fusable() } -> std::same_as<const Conv*>;
};

template <class T, class D, class Site>
Tensor<T> norm_then_site(Context<T, D>& ctx, const RmsNorm& norm, const Site& site, Tensor<T> x) {
  if constexpr (Fusable<Site>) {
    if (const Conv* conv = site.fusable()) return detail::fused_norm_canon(ctx, norm, *conv, x);
  }
  return site(ctx, norm(ctx, x));
}

/// If the site is empty, `qkv` is rotated in place.
template <class T, class D, class Site>
Tensor<T> site_then_rotate(Context<T, D>& ctx, const Site& site, Tensor<T> qkv, const op::QkRotation& rotation) {
  if (rotation.query.heads == 0) return site(ctx, qkv);
  if constexpr (Fusable<Site>) {
    if (const Conv* conv = site.fusable()) return detail::fused_canon_rotate(ctx, *conv, qkv, rotation);
  }
  const Tensor<T> y = site(ctx, qkv);
  const Index size = rotation.query.head_dim;
  rotate(ctx, y.columns(0, rotation.query.heads * size), rotation.query);
  rotate(ctx, y.columns(rotation.first_key_column(), rotation.key_heads * size), rotation.key());
  return y;
}

/// The first half of the site's output gates the second.
template <class T, class D, class Site>
Tensor<T> site_then_gate(Context<T, D>& ctx, const Site& site, Tensor<T> x, Activation function) {
  if constexpr (Fusable<Site>) {
    if (const Conv* conv = site.fusable()) return detail::fused_canon_gate(ctx, *conv, x, function);
  }
  const auto [gate, value] = site(ctx, x).split(x.cols() / 2, x.cols() / 2);
  return glu(ctx, gate, value, function);
}

}  // namespace detail

}  // namespace canon
