#pragma once

#include <canon/cuda/sums.cuh>
#include <canon/ops/adamw.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(adamw_simple);

template <class T>
void kernel(const Launch& launch, const op::SumOfSquares<T>& op) {
  sum_terms(launch, op.x.cols, op.sum, op.add, [=] __device__(Index i) { return op.x.data[i] * op.x.data[i]; });
}

template <class T>
void kernel(const Launch& launch, const op::AdamWStep<T>& op) {
  const auto step = static_cast<double>(op.step);
  const auto keep = static_cast<float>(1 - op.rate * op.weight_decay);
  const auto rate = static_cast<float>(op.rate / (1 - std::pow(op.beta1, step)));
  const auto unbias = static_cast<float>(1 / (1 - std::pow(op.beta2, step)));
  const auto mean_share = static_cast<float>(1 - op.beta1);
  const auto variance_share = static_cast<float>(1 - op.beta2);
  const auto clip = static_cast<float>(op.clip);
  const auto eps = static_cast<float>(op.eps);
  launch.elements(adamw_simple, 1, op.weights.cols, [=] __device__(Index, Index i) {
    const double squared_norm = *op.squared_norm;
    if (!(squared_norm < INFINITY)) return;
    const float norm = sqrtf(static_cast<float>(squared_norm));
    const float g = op.gradient(0, i) * (clip > 0 && norm > clip ? clip / norm : 1);
    const float m = op.mean(0, i) += (g - op.mean(0, i)) * mean_share;
    const float v = op.variance(0, i) += (g * g - op.variance(0, i)) * variance_share;
    const float weight = unrounded(op.weights, op.master, i);
    put_unrounded(op.weights, op.master, i, weight * keep - rate * m / (sqrtf(v * unbias) + eps));
  });
}

}  // namespace canon::detail::gpu
