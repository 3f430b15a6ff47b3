#pragma once

#include <canon/cuda/sums.cuh>
#include <canon/ops/gates.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(softplus_forward);
CANON_KERNEL(softplus_backward);
CANON_KERNEL(scale_heads_forward);
CANON_KERNEL(scale_heads_backward);

/// The slope is with respect to the bias.
template <class Op>
__device__ Curve softplus_at(const Op& op, Index r, Index c) {
  const float z = static_cast<float>(op.form.inner) * get(op.x, r, c) + get_or(0, op.bias, 0, c);
  const float value = fmaxf(z, 0) + log1pf(expf(-fabsf(z)));
  const auto outer = static_cast<float>(op.form.outer);
  if (value < op.form.low) return {outer * static_cast<float>(op.form.low), 0};
  if (value > op.form.high) return {outer * static_cast<float>(op.form.high), 0};
  return {outer * value, outer * sigmoid(z)};
}

template <class T>
void kernel(const Launch& launch, const op::SoftplusForward<T>& op) {
  launch.elements(softplus_forward, op.x.rows, op.x.cols,
                  [=] __device__(Index r, Index c) { put(op.y, r, c, softplus_at(op, r, c).value); });
}

template <class T>
void kernel(const Launch& launch, const op::SoftplusBackward<T>& op) {
  const auto dz = [=] __device__(Index r, Index c) { return get(op.dy, r, c) * softplus_at(op, r, c).slope; };
  add_column_sums(launch, op.x.rows, op.dbias, dz);
  launch.elements(softplus_backward, op.x.rows, op.x.cols,
                  [=] __device__(Index r, Index c) { put(op.dx, r, c, dz(r, c) * static_cast<float>(op.form.inner)); });
}

/// A head's factor, and its slope with respect to the parameter.
template <class Op>
__device__ Curve head_factor(const Op& op, Index head) {
  const float p = get(op.parameter, 0, head);
  if (op.factor == op::Factor::Sigmoid) return activation(Activation::Sigmoid, p);
  return op.factor == op::Factor::Plain ? Curve{p, 1} : Curve{-expf(p), -expf(p)};
}

template <class T>
void kernel(const Launch& launch, const op::ScaleHeadsForward<T>& op) {
  const Index size = op.x.cols / op.parameter.cols;
  launch.elements(scale_heads_forward, op.x.rows, op.x.cols, [=] __device__(Index r, Index c) {
    put(op.y, r, c, get(op.x, r, c) * head_factor(op, c / size).value);
  });
}

template <class T>
void kernel(const Launch& launch, const op::ScaleHeadsBackward<T>& op) {
  const Index size = op.x.cols / op.parameter.cols;
  // Each head of each row is summed in pieces first, so that one wide head still keeps many threads busy.
  const Index pieces = op.dparameter ? std::min<Index>(size, warp_size) : 0;
  const View<float> terms = launch.arena().matrix<float>(op.x.rows * pieces, op.parameter.cols);
  launch.elements(scale_heads_backward, terms.rows, terms.cols, [=] __device__(Index i, Index head) {
    float total = 0;
    for (Index c = head * size + i % pieces; c < (head + 1) * size; c += pieces)
      total += get(op.dy, i / pieces, c) * get(op.x, i / pieces, c);
    terms(i, head) = total * head_factor(op, head).slope;
  });
  add_column_sums(launch, terms, op.dparameter);
  kernel(launch, op::ScaleHeadsForward<T>{op.dy, op.parameter, op.dx, op.factor});
}

}  // namespace canon::detail::gpu
