// Canon along the rows of x, which is [sequences × C, tokens]. cpu/kernels/channels_first.hpp has the formulas.
// Neighbouring threads take neighbouring tokens, so the taps' shifted loads share their cache lines.
#pragma once

#include <canon/cuda/sums.cuh>
#include <canon/ops/channels_first.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(channels_first_forward);
CANON_KERNEL(channels_first_slopes);
CANON_KERNEL(channels_first_backward);
CANON_KERNEL(channels_first_sums);
CANON_KERNEL(channels_first_totals);

/// u at token t of a row.
template <class Op>
__device__ float convolution_along(const Op& op, Index row, Index t) {
  const Index channel = row % op.taps.rows;
  const Index kept = op.taps.cols - 1;
  float u = get_or(0, op.bias, 0, channel);
  for (Index j = t < kept ? kept - t : 0; j <= kept; ++j) u += get(op.taps, channel, j) * get(op.x, row, t - kept + j);
  return u;
}

template <class T>
void kernel(const Launch& launch, const op::ChannelsFirstForward<T>& op) {
  launch.elements(channels_first_forward, op.x.rows, op.x.cols, [=] __device__(Index row, Index t) {
    const float u = convolution_along(op, row, t);
    put(op.y, row, t, (op.silu ? silu(u).value : u) + (op.residual ? get(op.x, row, t) : 0));
  });
}

/// e, the gradient of u.
template <class T>
struct Slopes {
  View<const T> dy;
  View<float> through_silu;
  bool silu;

  __device__ float operator()(Index row, Index t) const { return silu ? through_silu(row, t) : get(dy, row, t); }
};

template <class T>
void kernel(const Launch& launch, const op::ChannelsFirstBackward<T>& op) {
  const Index channels = op.taps.rows;
  const Index taps = op.taps.cols;
  const Index tokens = op.x.cols;
  const View<float> through_silu = launch.arena().matrix<float>(op.silu ? op.x.rows : 0, tokens);
  launch.elements(channels_first_slopes, through_silu.rows, tokens, [=] __device__(Index row, Index t) {
    through_silu(row, t) = get(op.dy, row, t) * silu(convolution_along(op, row, t)).slope;
  });
  const Slopes<T> e{.dy = op.dy, .through_silu = through_silu, .silu = op.silu};
  launch.elements(channels_first_backward, op.x.rows, tokens, [=] __device__(Index row, Index t) {
    const Index channel = row % channels;
    float dx = op.residual ? get(op.dy, row, t) : 0;
    for (Index lag = 0; lag < taps && t + lag < tokens; ++lag)
      dx += get(op.taps, channel, taps - 1 - lag) * e(row, t + lag);
    put(op.dx, row, t, dx);
  });
  if (!op.dtaps && !op.dbias) return;

  // Each row's share of dtaps, and then of dbias.
  const View<float> shares = launch.arena().matrix<float>(op.x.rows, taps + 1);
  launch.warps(channels_first_sums, shares.size(), [=] __device__(Index i) {
    const Index row = i / shares.cols;
    const Index j = i % shares.cols;
    const Index lag = j < taps ? taps - 1 - j : 0;
    float total = 0;
    for (Index t = lag + lane(); t < tokens; t += warp_size)
      total += e(row, t) * (j < taps ? get(op.x, row, t - lag) : 1);
    total = lanes_reduce<warp_size>(total, Plus{});
    if (lane() == 0) shares(row, j) = total;
  });
  launch.elements(channels_first_totals, channels, shares.cols, [=] __device__(Index channel, Index j) {
    const float total = sum_of(shares.rows / channels, [&](Index i) { return shares(i * channels + channel, j); });
    if (j < taps && op.dtaps) op.dtaps(channel, j) += total;
    if (j == taps && op.dbias) op.dbias(0, channel) += total;
  });
}

}  // namespace canon::detail::gpu
