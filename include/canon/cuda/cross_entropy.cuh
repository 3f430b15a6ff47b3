#pragma once

#include <canon/cuda/sums.cuh>
#include <canon/ops/cross_entropy.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(cross_entropy_simple);

template <class T>
void kernel(const Launch& launch, const op::CrossEntropy<T>& op) {
  const Index vocab = op.logits.cols;
  const View<float> losses = launch.arena().matrix<float>(op.logits.rows, 2);
  launch.warps(cross_entropy_simple, op.logits.rows, [=] __device__(Index r) {
    const Token target = op.targets[r];
    const bool scored = target >= 0 && target < vocab;
    float top = -INFINITY;
    for (Index c = lane(); c < vocab; c += warp_size) top = fmaxf(top, get(op.logits, r, c));
    top = warp_reduce(top, Larger{});
    const auto weight = [&](Index c) { return expf(get(op.logits, r, c) - top); };
    const float total = warp_sum(vocab, weight);
    const float z = logf(total) + top;
    // The gradient may replace the logits, so the lane that will overwrite the target's is the one to read it.
    if (lane() == (scored ? target % warp_size : 0)) {
      losses(r, 0) = scored ? logf(total) + (top - get(op.logits, r, target)) : 0;
      losses(r, 1) = scored ? z * z : 0;
    }
    const float share = (1 + 2 * static_cast<float>(op.z_loss) * z) / total;
    for (Index c = lane(); c < vocab && op.dlogits; c += warp_size) {
      put(op.dlogits, r, c,
          scored ? static_cast<float>(op.weight) * (weight(c) * share - (c == target ? 1.0F : 0.0F)) : 0);
    }
  });
  for (Index c = 0; c < (op.z_loss != 0 ? 2 : 1); ++c) {
    const double weight = c == 0 ? op.weight : op.weight * op.z_loss;
    sum_terms(launch, losses.rows, c == 0 ? op.loss : op.auxiliary, true,
              [=] __device__(Index r) { return weight * losses(r, c); });
  }
}

}  // namespace canon::detail::gpu
