// RMS normalisation of any size and alignment, with a warp for each group of channels.
#pragma once

#include <canon/cuda/sums.cuh>
#include <canon/ops/norm.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(norm_forward_simple);
CANON_KERNEL(norm_backward_simple);

/// Group `i` of a matrix, counting along its rows.
template <class T>
__device__ T* group_of(const View<T>& view, Index groups, Index i) {
  return view.row(i / groups) + i % groups * (view.cols / groups);
}

template <class Op>
__device__ float gain_at(const Op& op, Index c) {
  return get_or(1, op.gain, 0, c) + static_cast<float>(op.norm.offset);
}

/// 1 / √(mean(x²) + eps), by one warp.
template <class T>
__device__ float inverse_rms(const T* x, Index size, double eps) {
  const float squares = warp_sum(size, [&](Index c) { return widen(x[c]) * widen(x[c]); });
  return 1 / sqrtf(squares / static_cast<float>(size) + static_cast<float>(eps));
}

template <class T>
void normalize_simply(const Launch& launch, const op::NormForward<T>& op) {
  const Index groups = op.norm.groups;
  const Index size = op.x.cols / groups;
  launch.warps(norm_forward_simple, op.x.rows * groups, [=] __device__(Index i) {
    const T* x = group_of(op.x, groups, i);
    T* y = group_of(op.y, groups, i);
    const float factor = inverse_rms(x, size, op.norm.eps) * static_cast<float>(op.norm.scale);
    for (Index c = lane(); c < size; c += warp_size) y[c] = narrow<T>(widen(x[c]) * factor * gain_at(op, c));
  });
}

template <class T>
void normalize_simply(const Launch& launch, const op::NormBackward<T>& op) {
  const Index groups = op.norm.groups;
  const Index size = op.x.cols / groups;
  auto* factors = launch.arena().take<float>(op.x.rows * groups);
  launch.warps(norm_backward_simple, op.x.rows * groups, [=] __device__(Index i) {
    const T* x = group_of(op.x, groups, i);
    const T* dy = group_of(op.dy, groups, i);
    T* dx = group_of(op.dx, groups, i);
    const auto incoming = [&](Index c) { return widen(dy[c]) * gain_at(op, c); };
    const float inverse = inverse_rms(x, size, op.norm.eps);
    const float factor = inverse * static_cast<float>(op.norm.scale);
    const float shrink = warp_sum(size, [&](Index c) { return incoming(c) * widen(x[c]); }) * inverse * inverse /
                         static_cast<float>(size);
    for (Index c = lane(); c < size; c += warp_size) {
      dx[c] = narrow<T>((incoming(c) - widen(x[c]) * shrink) * factor + (op.add_to_dx ? widen(dx[c]) : 0));
    }
    if (lane() == 0) factors[i] = factor;
  });
  add_column_sums(launch, op.x.rows * groups, op.dgain, [=] __device__(Index i, Index c) {
    return widen(group_of(op.dy, groups, i)[c]) * widen(group_of(op.x, groups, i)[c]) * factors[i];
  });
}

}  // namespace canon::detail::gpu
