#pragma once

#include <canon/cuda/sums.cuh>
#include <canon/cuda/teams.cuh>
#include <canon/ops/cross_entropy.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(cross_entropy_rows);
CANON_KERNEL(cross_entropy_simple);
CANON_KERNEL(cross_entropy_sums);

/// A block takes a row. It writes the row's loss and its squared log-sum-exp to `losses`, and then its gradient:
///
///   dlogits = weight · (softmax(logits) · (1 + 2 · z_loss · log-sum-exp) - onehot(target))
template <int V, class Name, class T>
void in_pieces(const Launch& launch, Name name, const op::CrossEntropy<T>& op, View<float> losses) {
  using Block = Team<256>;
  const Index vocab = op.logits.cols;
  const auto weight = static_cast<float>(op.weight);
  const auto z_loss = static_cast<float>(op.z_loss);
  launch.tiles<Shape<Block::threads, 4>>(name, op.logits.rows, Block::shared_bytes, [=] __device__(int r) {
    const Token target = op.targets[r];
    const bool scored = target >= 0 && target < vocab;
    // The gradient may replace the logits, so this is read before the barriers.
    const float chosen = scored && thread() == 0 ? get(op.logits, r, target) : 0;
    float top = std::numeric_limits<float>::lowest();
    float total = 0;
#pragma unroll 4
    for (Index c = Index{thread()} * V; c < vocab; c += Index{Block::threads} * V) {
      const Floats<V> x = load<V>(&op.logits(r, c));
      float best = top;
#pragma unroll
      for (int i = 0; i < V; ++i) best = fmaxf(best, x[i]);
      total = total * fast_exp(top - best) + sum_unrolled<V>([&](int i) { return fast_exp(x[i] - best); });
      top = best;
    }
    const float row_top = Block{}.reduce<1>({top}, Larger{})[0];
    total = Block{}.reduce<1>({total * fast_exp(top - row_top)}, Plus{})[0];
    const float z = logf(total) + row_top;
    if (thread() == 0) store<2>(losses.row(r), {scored ? logf(total) + (row_top - chosen) : 0, scored ? z * z : 0});
    if (!op.dlogits) return;
    const float share = (1 + 2 * z_loss * z) / total;
    for (Index c = Index{thread()} * V; c < vocab; c += Index{Block::threads} * V) {
      const Floats<V> x = load<V>(&op.logits(r, c));
      store<V>(&op.dlogits(r, c), make_floats<V>([&](int i) {
        return scored ? weight * (fast_exp(x[i] - row_top) * share - (c + i == target ? 1.0F : 0.0F)) : 0;
      }));
    }
  });
}

template <class T>
void kernel(const Launch& launch, const op::CrossEntropy<T>& op) {
  const View<float> losses = launch.arena().matrix<float>(op.logits.rows, 2);
  allow_vectors<widest<T>>(op.logits, op.dlogits) ? in_pieces<widest<T>>(launch, cross_entropy_rows, op, losses)
                                                  : in_pieces<1>(launch, cross_entropy_simple, op, losses);
  for (Index c = 0; c < (op.z_loss != 0 ? 2 : 1); ++c) {
    const double weight = c == 0 ? op.weight : op.weight * op.z_loss;
    sum_terms(launch, cross_entropy_sums, losses.rows, c == 0 ? op.loss : op.auxiliary, true,
              [=] __device__(Index r) { return weight * losses(r, c); });
  }
}

}  // namespace canon::detail::gpu
