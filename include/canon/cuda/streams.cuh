#pragma once

#include <canon/cuda/norm.cuh>
#include <canon/ops/sinkhorn.hpp>
#include <canon/ops/streams.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(mix_streams_forward);
CANON_KERNEL(mix_streams_backward);
CANON_KERNEL(mix_weights_backward);
CANON_KERNEL(stream_maps_forward);
CANON_KERNEL(sinkhorn_forward);
CANON_KERNEL(stream_maps_backward);
CANON_KERNEL(stream_norm_backward);

template <class T>
void kernel(const Launch& launch, const op::MixStreamsForward<T>& op) {
  const op::StreamMix<T> in = op.in;
  const View<T> y = op.y;
  launch.elements(mix_streams_forward, y.rows, y.cols, [=] __device__(Index r, Index column) {
    const Index i = column / in.width;
    const Index c = column % in.width;
    const float mixed =
        sum_of(in.inputs(), [&](Index j) { return in.weight(r, i, j) * get(in.x, r, j * in.width + c); });
    put(y, r, column, in.extra ? mixed + in.extra_weights(r, i) * get(in.extra, r, c) : mixed);
  });
}

template <class T>
void kernel(const Launch& launch, const op::MixStreamsBackward<T>& op) {
  const Index width = op.in.width;
  const Index inputs = op.in.inputs();
  const Index outputs = op.dy.cols / width;
  const Index sources = inputs + (op.in.extra ? 1 : 0);  // The extra input is the last.
  launch.elements(mix_streams_backward, op.dy.rows, sources * width, [=] __device__(Index r, Index column) {
    const Index j = column / width;
    const Index c = column % width;
    const float total = sum_of(outputs, [&](Index i) {
      return (j < inputs ? op.in.weight(r, i, j) : op.in.extra_weights(r, i)) * get(op.dy, r, i * width + c);
    });
    if (j == inputs) return put(op.dextra, r, c, total);
    put(op.dx, r, column, op.add_to_dx ? get(op.dx, r, column) + total : total);
  });
  if (!op.dweights && !op.in.extra) return;
  launch.warps(mix_weights_backward, op.dy.rows * outputs, [=] __device__(Index item) {
    const Index r = item / outputs;
    const Index i = item % outputs;
    for (Index j = op.dweights ? 0 : inputs; j < sources; ++j) {
      const T* source = j < inputs ? &op.in.x(r, j * width) : op.in.extra.row(r);
      const float along = warp_sum(width, [&](Index c) { return get(op.dy, r, i * width + c) * widen(source[c]); });
      if (lane() == 0) (j < inputs ? op.dweights(r, i * inputs + j) : op.dextra_weights(r, i)) = along;
    }
  });
}

/// What the maps' gradient needs besides them.
struct MapTrace {
  float* inverses;
  View<float> sums;
};

template <class T>
MapTrace compute_maps(const Launch& launch, const op::StreamMapInputs<T>& in, View<float> maps) {
  const Index n = in.form.streams;
  auto* inverses = launch.arena().take<float>(maps.rows);
  const View<float> sums = launch.arena().matrix<float>(maps.rows, sinkhorn::passes * n);
  launch.warps(stream_maps_forward, maps.rows, [=] __device__(Index r) {
    const float inverse = inverse_rms(in.x.row(r), in.x.cols, in.form.eps);
    if (lane() == 0) inverses[r] = inverse;
    for (Index i = lane(); i < maps.cols; i += warp_size) {
      const Index map = in.form.map_of(i);
      const float logit = get(in.projected, r, i) * inverse * get(in.scales, 0, map) + get(in.bias, 0, i);
      maps(r, i) = in.form.constrained && map < 2 ? sigmoid(logit) * static_cast<float>(map + 1) : logit;
    }
  });
  launch.elements(sinkhorn_forward, 1, in.form.constrained ? maps.rows : 0, [=] __device__(Index, Index r) {
    float* matrix = &maps(r, 2 * n);
    float top = matrix[0];
    for (Index i = 1; i < n * n; ++i) top = fmaxf(top, matrix[i]);
    for (Index i = 0; i < n * n; ++i) matrix[i] = expf(matrix[i] - top);
    sinkhorn::forward(matrix, n, sums.row(r));
  });
  return {inverses, sums};
}

template <class T>
void kernel(const Launch& launch, const op::StreamMapsForward<T>& op) {
  compute_maps(launch, op.in, op.maps);
}

template <class T>
void kernel(const Launch& launch, const op::StreamMapsBackward<T>& op) {
  const Index rows = op.dx.rows;
  const Index n = op.in.form.streams;
  const View<float> maps = launch.arena().matrix<float>(rows, op.dmaps.cols);
  const View<float> dlogits = launch.arena().matrix<float>(rows, maps.cols);
  const View<float> dscales = launch.arena().matrix<float>(rows, 3);
  auto* shrink = launch.arena().take<float>(rows);
  const MapTrace trace = compute_maps(launch, op.in, maps);
  launch.elements(stream_maps_backward, 1, rows, [=] __device__(Index, Index r) {
    const bool constrained = op.in.form.constrained;
    for (Index i = 0; i < maps.cols; ++i) {
      const float slope = constrained && i < 2 * n ? maps(r, i) * (1 - maps(r, i) * (i < n ? 1.0F : 0.5F)) : 1;
      dlogits(r, i) = op.dmaps(r, i) * slope;
    }
    if (constrained) sinkhorn::backward(&maps(r, 2 * n), n, trace.sums.row(r), &dlogits(r, 2 * n));
    const float inverse = trace.inverses[r];
    for (Index map = 0; map < 3; ++map) dscales(r, map) = 0;
    for (Index i = 0; i < maps.cols; ++i) {
      const Index map = op.in.form.map_of(i);
      put(op.dprojected, r, i, dlogits(r, i) * get(op.in.scales, 0, map) * inverse);
      dscales(r, map) += dlogits(r, i) * get(op.in.projected, r, i) * inverse;
    }
    const float along = sum_of(3, [&](Index map) { return dscales(r, map) * get(op.in.scales, 0, map); });
    shrink[r] = along * inverse * inverse / static_cast<float>(op.dx.cols);
  });
  launch.elements(stream_norm_backward, rows, op.dx.cols, [=] __device__(Index r, Index c) {
    put(op.dx, r, c, get(op.dx, r, c) - shrink[r] * get(op.in.x, r, c));
  });
  add_column_sums(launch, dlogits, op.dbias);
  add_column_sums(launch, dscales, op.dscales);
}

}  // namespace canon::detail::gpu
