// Decoding's second kernel, which merges the results of the splits and appends to the caches.
#pragma once

#include <canon/cuda/attention/cache.cuh>
#include <canon/cuda/attention/scores.cuh>

namespace canon::detail::gpu {

CANON_KERNEL(attention_merge);

/// Four channels of a softmax's weighted mean over all keys, from its means over parts of them.
class MergedMeans {
 public:
  /// `log_sum` is the part's log₂ Σ 2^score.
  __device__ __forceinline__ void add(const Floats<4>& means, float log_sum) {
    const float best = fmaxf(top_, log_sum);
    const float rescale = fast_exp2(top_ - best);
    const float weight = fast_exp2(log_sum - best);
    top_ = best;
    total_ = total_ * rescale + weight;
#pragma unroll
    for (int i = 0; i < 4; ++i) sums_[i] = sums_[i] * rescale + weight * means[i];
  }
  __device__ __forceinline__ Floats<4> means() const {
    const float factor = fast_reciprocal(total_);
    return {sums_[0] * factor, sums_[1] * factor, sums_[2] * factor, sums_[3] * factor};
  }
  __device__ __forceinline__ float log_sum() const { return top_ + log2f(total_); }

 private:
  Floats<4> sums_{};
  float top_ = no_score;
  float total_ = 0;
};

/// One head's y of one token by one warp. A row of `parts` has one split's means, and then its log_sum.
template <class T>
__device__ __forceinline__ void merge_splits(const ForwardCall<T>& call, const View<float>& parts, int row, int head) {
  const int c = lane() * 4;
  if (c >= call.head_dim) return;
  // Loading several splits before merging any hides the latency of all but one.
  constexpr int batch = 8;
  MergedMeans merged;
  for (int first = 0; first < parts.rows; first += batch) {
    std::array<Floats<4>, batch> means{};
    Floats<batch> log_sums;
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      const bool present = first + i < parts.rows;
      if (present) means[i] = load<4>(&parts(first + i, c));
      log_sums[i] = present ? parts(first + i, call.head_dim) : -INFINITY;
    }
#pragma unroll
    for (int i = 0; i < batch; ++i) merged.add(means[i], log_sums[i]);
  }
  store<4>(&call.op.y(row, head * call.head_dim + c), merged.means());
  if (c == 0 && call.op.log_sum_exp) call.op.log_sum_exp(row, head) = merged.log_sum() * std::numbers::ln2_v<float>;
}

/// A block has two warps, so that the append does not wait for the merge.
template <class T>
void merge_and_append(const Launch& launch, const ForwardCall<T>& call, View<float> partials, int splits) {
  launch.tiles<Shape<2 * warp_size, 8>>(attention_merge, call.op.y.rows * call.heads, 0, [=] __device__(int block) {
    const int row = block / call.heads;
    const int head = block % call.heads;
    if (warp() == 0) merge_splits(call, partials.row_range(Index{block} * splits, splits), row, head);
    if (warp() == 1 && head < call.kv_heads) append_row(call, row, head * call.head_dim, (head + 1) * call.head_dim);
  });
}

}  // namespace canon::detail::gpu
