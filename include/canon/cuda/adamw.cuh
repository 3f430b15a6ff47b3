#pragma once

#include <canon/cuda/master_weights.cuh>
#include <canon/cuda/sums.cuh>
#include <canon/ops/adamw.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(sum_of_squares);
CANON_KERNEL(sum_of_squares_simple);
CANON_KERNEL(adamw_step);
CANON_KERNEL(adamw_simple);

template <int V>
struct SquaresOf {
  const float* values;

  __device__ double operator()(Index piece) const {
    const Floats<V> x = load<V>(values + piece * V);
    return sum_unrolled<V>([&](int i) { return x[i] * x[i]; });
  }
};

template <class T>
void kernel(const Launch& launch, const op::SumOfSquares<T>& op) {
  launch.either(
      allow_vectors<update_width>(op.x),
      [&] {
        sum_terms(launch, sum_of_squares, op.x.cols / update_width, op.sum, op.add, SquaresOf<update_width>{op.x.data});
      },
      [&] { sum_terms(launch, sum_of_squares_simple, op.x.cols, op.sum, op.add, SquaresOf<1>{op.x.data}); });
}

template <int V, class Name, class T>
void in_pieces(const Launch& launch, Name name, const op::AdamWStep<T>& op) {
  const auto step = static_cast<double>(op.step);
  const auto keep = static_cast<float>(1 - op.rate * op.weight_decay);
  const auto rate = static_cast<float>(op.rate / (1 - std::pow(op.beta1, step)));
  const auto unbias = static_cast<float>(1 / (1 - std::pow(op.beta2, step)));
  const auto mean_share = static_cast<float>(1 - op.beta1);
  const auto variance_share = static_cast<float>(1 - op.beta2);
  const auto clip = static_cast<float>(op.clip);
  const auto eps = static_cast<float>(op.eps);
  launch.pieces<V>(name, 1, op.weights.cols, [=] __device__(Index, Index c) {
    const double squared_norm = *op.squared_norm;
    const Floats<V> gradient = load<V>(op.gradient.data + c);
    Floats<V> mean = load<V>(op.mean.data + c);
    Floats<V> variance = load<V>(op.variance.data + c);
    Floats<V> weights = load_unrounded<V>(op.weights, op.master, c);
    if (!(squared_norm < INFINITY)) return;
    const float norm = sqrtf(static_cast<float>(squared_norm));
#pragma unroll
    for (int i = 0; i < V; ++i) {
      const float g = gradient[i] * (clip > 0 && norm > clip ? clip / norm : 1);
      mean[i] += (g - mean[i]) * mean_share;
      variance[i] += (g * g - variance[i]) * variance_share;
      weights[i] = weights[i] * keep - rate * mean[i] / (sqrtf(variance[i] * unbias) + eps);
    }
    store<V>(op.mean.data + c, mean);
    store<V>(op.variance.data + c, variance);
    store_unrounded<V>(op.weights, op.master, c, weights);
  });
}

template <class T>
void kernel(const Launch& launch, const op::AdamWStep<T>& op) {
  allow_vectors<update_width>(op.weights, op.gradient, op.mean, op.variance, op.master)
      ? in_pieces<update_width>(launch, adamw_step, op)
      : in_pieces<1>(launch, adamw_simple, op);
}

}  // namespace canon::detail::gpu
