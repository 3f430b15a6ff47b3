#pragma once

#include <canon/cuda/launch.cuh>
#include <canon/ops/activation.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(activation_forward_simple);
CANON_KERNEL(activation_backward_simple);

template <class T>
void kernel(const Launch& launch, const op::ActivationForward<T>& op) {
  launch.elements(activation_forward_simple, op.x.rows, op.x.cols, [=] __device__(Index r, Index c) {
    put(op.y, r, c, activation(op.function, get(op.x, r, c)).value * get_or(1, op.value, r, c));
  });
}

template <class T>
void kernel(const Launch& launch, const op::ActivationBackward<T>& op) {
  launch.elements(activation_backward_simple, op.x.rows, op.x.cols, [=] __device__(Index r, Index c) {
    const Curve f = activation(op.function, get(op.x, r, c));
    const float dy = get(op.dy, r, c);
    put(op.dx, r, c, dy * f.slope * get_or(1, op.value, r, c));
    if (op.dvalue) put(op.dvalue, r, c, dy * f.value);
  });
}

}  // namespace canon::detail::gpu
