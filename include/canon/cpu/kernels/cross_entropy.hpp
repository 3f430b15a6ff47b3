#pragma once

#include <canon/cpu/kernels/launch.hpp>
#include <canon/cpu/simd/math.hpp>
#include <canon/ops/cross_entropy.hpp>

namespace canon::detail::inline CANON_ISA {

template <class T>
void kernel(const Launch& launch, const op::CrossEntropy<T>& op) {
  const Index vocab = op.logits.cols;
  const View<double> losses = launch.arena().matrix<double>(op.logits.rows, 2);
  launch.for_rows(op.logits, [&](Index r) {
    const T* logits = op.logits.row(r);
    T* dlogits = op.dlogits.row(r);
    const Token target = op.targets[r];
    if (target == no_target) {
      losses(r, 0) = losses(r, 1) = 0;
      if (dlogits != nullptr) std::fill_n(dlogits, vocab, T{0});
      return;
    }
    const T target_logit = logits[target];  // Read first, since the gradient may replace it.
    const T top = row_max(logits, vocab);
    const T total = exp_row(dlogits, logits, top, vocab);
    const double z = std::log(static_cast<double>(total)) + top;
    losses(r, 0) = z - target_logit;
    losses(r, 1) = z * z;
    if (dlogits == nullptr) return;
    set_scaled(dlogits, static_cast<T>(op.weight * (1 + 2 * op.z_loss * z)) / total, dlogits, vocab);
    dlogits[target] -= static_cast<T>(op.weight);
  });
  launch.once([&] {
    const auto total = [&](Index c) {
      double sum = 0;
      for (Index r = 0; r < losses.rows; ++r) sum += losses(r, c);
      return op.weight * sum;
    };
    *op.loss += total(0);
    if (op.z_loss != 0) *op.auxiliary += op.z_loss * total(1);
  });
}

}  // namespace canon::detail::inline CANON_ISA
