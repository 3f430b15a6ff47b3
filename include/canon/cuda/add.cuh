#pragma once

#include <canon/cuda/launch.cuh>
#include <canon/ops/add.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(add_simple);

template <class T>
void kernel(const Launch& launch, const op::Add<T>& op) {
  launch.elements(add_simple, op.y.rows, op.y.cols,
                  [=] __device__(Index r, Index c) { put(op.y, r, c, get(op.a, r, c) + get_or(0, op.b, r, c)); });
}

}  // namespace canon::detail::gpu
