#pragma once

#include <canon/cuda/launch.cuh>
#include <canon/ops/blend.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(blend_simple);

template <class T>
void kernel(const Launch& launch, const op::Blend<T>& op) {
  const auto keep = static_cast<float>(op.keep);
  const auto share = static_cast<float>(op.share);
  const auto eps = static_cast<float>(op.eps);
  launch.elements(blend_simple, 1, op.y.cols, [=] __device__(Index, Index i) {
    const float divisor = op.squared_norm != nullptr ? sqrtf(static_cast<float>(*op.squared_norm)) + eps : 1;
    const float before = keep != 0 ? unrounded(op.y, op.master, i) : 0;
    put_unrounded(op.y, op.master, i, keep * before + share / divisor * op.x(0, i));
  });
}

}  // namespace canon::detail::gpu
