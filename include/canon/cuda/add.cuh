#pragma once

#include <canon/cuda/launch.cuh>
#include <canon/ops/add.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(add_tensors);
CANON_KERNEL(add_simple);

template <int V, class Name, class T>
void in_pieces(const Launch& launch, Name name, const op::Add<T>& op) {
  launch.pieces<V>(name, op.y.rows, op.y.cols, [=] __device__(Index r, Index c) {
    const Floats<V> a = load<V>(&op.a(r, c));
    const Floats<V> b = load_or<V>(0, op.b, r, c);
    store<V>(&op.y(r, c), make_floats<V>([&](int i) { return a[i] + b[i]; }));
  });
}

template <class T>
void kernel(const Launch& launch, const op::Add<T>& op) {
  allow_vectors<widest<T>>(op.a, op.b, op.y) ? in_pieces<widest<T>>(launch, add_tensors, op)
                                             : in_pieces<1>(launch, add_simple, op);
}

}  // namespace canon::detail::gpu
