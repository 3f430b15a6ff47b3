#pragma once

#include <canon/cuda/launch.cuh>
#include <canon/cuda/master_weights.cuh>
#include <canon/ops/blend.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(blend_tensors);
CANON_KERNEL(blend_simple);

template <int V, class Name, class T>
void in_pieces(const Launch& launch, Name name, const op::Blend<T>& op) {
  const auto keep = static_cast<float>(op.keep);
  const auto share = static_cast<float>(op.share);
  const auto eps = static_cast<float>(op.eps);
  launch.pieces<V>(name, 1, op.y.cols, [=] __device__(Index, Index c) {
    const float divisor = op.squared_norm != nullptr ? sqrtf(static_cast<float>(*op.squared_norm)) + eps : 1;
    const Floats<V> x = load<V>(op.x.data + c);
    const Floats<V> before = keep != 0 ? load_unrounded<V>(op.y, op.master, c) : Floats<V>{};
    store_unrounded<V>(op.y, op.master, c,
                       make_floats<V>([&](int i) { return keep * before[i] + share / divisor * x[i]; }));
  });
}

template <class T>
void kernel(const Launch& launch, const op::Blend<T>& op) {
  allow_vectors<update_width>(op.y, op.x, op.master) ? in_pieces<update_width>(launch, blend_tensors, op)
                                                     : in_pieces<1>(launch, blend_simple, op);
}

}  // namespace canon::detail::gpu
