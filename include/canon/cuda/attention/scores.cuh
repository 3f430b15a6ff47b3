// From the dot products of queries and keys to the weights of the values.
#pragma once

#include <canon/cuda/fragments.cuh>
#include <canon/ops/attention.hpp>

namespace canon::detail::gpu {

/// The softmax's starting maximum. It is finite, so a tile with no visible key changes nothing.
inline constexpr float no_score = -3e38F;

/// The scale, span and slope of one head.
struct HeadRule {
  float scale, slope;
  Index span;

  template <class T>
  __device__ HeadRule(const op::AttentionInputs<T>& in, Index head)
      : scale(1 / sqrtf(static_cast<float>(in.head_dim))),
        slope(in.rule.alibi ? exp2f(-8 * static_cast<float>(head + 1) / static_cast<float>(in.heads())) : 0),
        span(in.rule.span(head)) {}

  __device__ Index first_key(Index position) const { return position >= span ? position - span + 1 : 0; }
  __device__ float score(float dot, Index distance) const {
    return distance >= 0 && distance < span ? dot * scale - slope * static_cast<float>(distance) : -INFINITY;
  }
};

/// The fast kernels count tokens in 32 bits, so no call or cache of theirs has this many rows.
inline constexpr int longest_distance = 1 << 29;

/// DistanceRule::span in 32 bits.
__device__ __forceinline__ int span_of(const op::DistanceRule& rule, int head) {
  return static_cast<int>(std::min(rule.span(head), 2 * Index{longest_distance}));
}

/// Which side of a tile of dot products its queries lie along.
enum class Queries : std::uint8_t { InRows, InColumns };

/// A HeadRule that works on dot products before they are scaled, so that scaling can join the softmax's subtraction.
struct DotRule {
  float scale;  ///< From a dot product to a score in base 2.
  float slope;  ///< Of the dot product.
  int span;

  template <class T>
  __device__ __forceinline__ static DotRule of(const op::AttentionInputs<T>& in, int head) {
    const HeadRule rule(in, head);
    return {.scale = rule.scale * std::numbers::log2e_v<float>,
            .slope = rule.slope * fast_reciprocal(rule.scale),
            .span = span_of(in.rule, head)};
  }

  __device__ __forceinline__ float biased(float dot, int distance) const {
    return dot - slope * static_cast<float>(distance);
  }
  __device__ __forceinline__ float masked(float dot, int distance) const {
    return static_cast<unsigned>(distance) < static_cast<unsigned>(span) ? dot : -INFINITY;
  }

  /// Biases and masks a tile whose first query is `corner` tokens after its first key. Most tiles need neither.
  template <Queries Side, int Rows, int Cols>
  __device__ __forceinline__ void apply(Sums<Rows, Cols>& dots, int corner) const {
    constexpr int sign = Side == Queries::InRows ? 1 : -1;
    constexpr int queries = Side == Queries::InRows ? Rows : Cols;
    constexpr int keys = Rows + Cols - queries;
    const auto distance = [&](int r, int c) { return corner + sign * (r - c); };
    if (slope != 0) dots.for_each([&](int r, int c, float& dot) { dot = biased(dot, distance(r, c)); });
    if (corner < keys - 1 || corner + queries > span)
      dots.for_each([&](int r, int c, float& dot) { dot = masked(dot, distance(r, c)); });
  }
};

/// A softmax in base 2 over keys that come a tile at a time, and the weighted sum of their values. For each query,
/// `values` and `total` are sums weighted by 2^(score - top), where `top` is one of the largest scores so far.
template <int Rows, int Channels>
struct RunningSoftmax {
  static constexpr int held_rows = Sums<Rows, Channels>::held_rows;
  /// How far a score may pass `top` before the sums are rescaled, which is then rare. Weights stay small for fp16.
  static constexpr float slack = 6;

  Sums<Rows, Channels> values;
  Floats<held_rows> top;
  Floats<held_rows> total{};  ///< Only this lane's share, until normalize().

  __device__ __forceinline__ RunningSoftmax() {
#pragma unroll
    for (int i = 0; i < held_rows; ++i) top[i] = no_score;
  }

  /// Turns a tile's dot products into weights, to be multiplied by its values and added to `values`.
  template <int Keys>
  __device__ __forceinline__ void weigh(Sums<Rows, Keys>& dots, float scale) {
    Floats<held_rows> best;
    dots.for_indices([&](int i, int j) { best[i] = j == 0 ? dots.held[i][j] : fmaxf(best[i], dots.held[i][j]); });
    bool outgrown = false;
#pragma unroll
    for (int i = 0; i < held_rows; ++i) outgrown |= (best[i] *= scale) > top[i] + slack;
    if (__any_sync(all_lanes, outgrown)) raise_tops(best);
    dots.for_indices([&](int i, int j) { total[i] += dots.held[i][j] = fast_exp2(dots.held[i][j] * scale - top[i]); });
  }

  /// Leaves the weighted means in `values`, and returns each row's log₂ Σ 2^score. With no key they are 0 and no_score.
  __device__ __forceinline__ Floats<held_rows> normalize() {
    Floats<held_rows> log_sums;
    Floats<held_rows> factors;
#pragma unroll
    for (int i = 0; i < held_rows; ++i) {
      const float sum = across_row(total[i], Plus{});
      factors[i] = sum == 0 ? 0 : fast_reciprocal(sum);
      log_sums[i] = sum == 0 ? no_score : top[i] + log2f(sum);
    }
    values.for_indices([&](int i, int j) { values.held[i][j] *= factors[i]; });
    return log_sums;
  }

 private:
  /// Each row goes by its own scores, so that no query changes how another's sums round.
  __device__ __forceinline__ void raise_tops(const Floats<held_rows>& lane_best) {
    Floats<held_rows> rescale;
#pragma unroll
    for (int i = 0; i < held_rows; ++i) {
      const float before = top[i];
      const float best = across_row(lane_best[i], Larger{});
      if (best > before + slack) top[i] = best;
      rescale[i] = fast_exp2(before - top[i]);
      total[i] *= rescale[i];
    }
    values.for_indices([&](int i, int j) { values.held[i][j] *= rescale[i]; });
  }
};

}  // namespace canon::detail::gpu
