#pragma once

#include <canon/cuda/launch.cuh>
#include <canon/ops/activation.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(activation_forward);
CANON_KERNEL(activation_backward);
CANON_KERNEL(activation_forward_simple);
CANON_KERNEL(activation_backward_simple);

template <int V, class Name, class T>
void in_pieces(const Launch& launch, Name name, const op::ActivationForward<T>& op) {
  launch.pieces<V>(name, op.x.rows, op.x.cols, [=] __device__(Index r, Index c) {
    const Floats<V> x = load<V>(&op.x(r, c));
    const Floats<V> value = load_or<V>(1, op.value, r, c);
    store<V>(&op.y(r, c), through_curves<V>(op.function, x, [&](int i, Curve f) { return f.value * value[i]; }));
  });
}

template <class T>
void kernel(const Launch& launch, const op::ActivationForward<T>& op) {
  allow_vectors<widest<T>>(op.x, op.value, op.y) ? in_pieces<widest<T>>(launch, activation_forward, op)
                                                 : in_pieces<1>(launch, activation_forward_simple, op);
}

template <int V, class Name, class T>
void in_pieces(const Launch& launch, Name name, const op::ActivationBackward<T>& op) {
  launch.pieces<V>(name, op.x.rows, op.x.cols, [=] __device__(Index r, Index c) {
    const Floats<V> x = load<V>(&op.x(r, c));
    const Floats<V> dy = load<V>(&op.dy(r, c));
    const Floats<V> value = load_or<V>(1, op.value, r, c);
    Floats<V> dvalue;
    store<V>(&op.dx(r, c), through_curves<V>(op.function, x, [&](int i, Curve f) {
      dvalue[i] = dy[i] * f.value;
      return dy[i] * f.slope * value[i];
    }));
    if (op.dvalue) store<V>(&op.dvalue(r, c), dvalue);
  });
}

template <class T>
void kernel(const Launch& launch, const op::ActivationBackward<T>& op) {
  allow_vectors<widest<T>>(op.x, op.value, op.dy, op.dx, op.dvalue)
      ? in_pieces<widest<T>>(launch, activation_backward, op)
      : in_pieces<1>(launch, activation_backward_simple, op);
}

}  // namespace canon::detail::gpu
