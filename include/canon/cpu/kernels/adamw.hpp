#pragma once

#include <canon/core/finite.hpp>
#include <canon/cpu/kernels/launch.hpp>
#include <canon/cpu/simd/math.hpp>
#include <canon/ops/adamw.hpp>

namespace canon::detail::inline CANON_ISA {

template <class T>
void kernel(const Launch& launch, const op::SumOfSquares<T>& op) {
  constexpr Index block = 4096;  // Summed in T. The blocks are summed in double.
  const Index parts = launch.parts_for(op.x.cols);
  auto* sums = launch.arena().take<double>(parts);
  launch.for_each(parts, [&](Index i) {
    const Range columns = part_of(op.x.cols, i, parts, block);
    double total = 0;
    for (Index c = columns.first; c < columns.end(); c += block) {
      total += dot(op.x.data + c, op.x.data + c, std::min(block, columns.end() - c));
    }
    sums[i] = total;
  });
  launch.once([&] {
    if (!op.add) *op.sum = 0;
    for (Index i = 0; i < parts; ++i) *op.sum += sums[i];
  });
}

template <class T>
void kernel(const Launch& launch, const op::AdamWStep<T>& op) {
  launch.for_columns(op.weights, [&](Range columns) {
    const double norm = std::sqrt(*op.squared_norm);
    if (!is_finite(norm)) return;
    const auto step = static_cast<double>(op.step);
    const auto as_pack = [](double value) { return Pack<T>(static_cast<T>(value)); };
    const Pack<T> clip = as_pack(op.clip > 0 && norm > op.clip ? op.clip / norm : 1);
    const Pack<T> keep = as_pack(1 - op.rate * op.weight_decay);
    const Pack<T> rate = as_pack(op.rate / (1 - std::pow(op.beta1, step)));
    const Pack<T> unbias = as_pack(1 / (1 - std::pow(op.beta2, step)));
    const Pack<T> mean_share = as_pack(1 - op.beta1);
    const Pack<T> variance_share = as_pack(1 - op.beta2);
    const Pack<T> eps = as_pack(op.eps);
    T* weights = op.weights.data + columns.first;
    T* mean = op.mean.data + columns.first;
    T* variance = op.variance.data + columns.first;
    for_packs<T>(columns.count, [=, gradient = op.gradient.data + columns.first](Index c, auto lanes) {
      const Pack<T> g = load(gradient + c, lanes) * clip;
      const Pack<T> m = mul_add(g - load(mean + c, lanes), mean_share, load(mean + c, lanes));
      const Pack<T> v = mul_add(g * g - load(variance + c, lanes), variance_share, load(variance + c, lanes));
      store(mean + c, m, lanes);
      store(variance + c, v, lanes);
      store(weights + c, load(weights + c, lanes) * keep - rate * m / (sqrt(v * unbias) + eps), lanes);
    });
  });
}

}  // namespace canon::detail::inline CANON_ISA
