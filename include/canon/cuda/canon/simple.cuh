// Canon with any number of taps and any alignment, an element at a time. Also the gradients that involve a history.
#pragma once

#include <canon/cuda/sequences.cuh>
#include <canon/cuda/sums.cuh>
#include <canon/ops/canon.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(canon_forward_simple);
CANON_KERNEL(canon_history_simple);
CANON_KERNEL(canon_silu_gradient_simple);
CANON_KERNEL(canon_backward_simple);
CANON_KERNEL(canon_history_taps_backward);
CANON_KERNEL(canon_history_backward);

/// The weight of the input `lag` tokens back. Without an activation, the residual is part of the latest tap.
template <class Op>
__device__ float tap_at(const Op& op, Index lag, Index c) {
  return get(op.taps, op.taps.rows - 1 - lag, c) + (lag == 0 && op.residual && !op.silu ? 1.0F : 0.0F);
}

/// Input t of a sequence, which is in the history if t is negative.
template <class Op>
__device__ float input_at(const Op& op, const Sequence& sequence, Index t, Index c) {
  if (t >= 0) return get(op.x, sequence.first + t, c);
  const Index kept = op.taps.rows - 1;
  return get_or(0, slot_rows(op.history, sequence.slot, kept), kept + t, c);
}

template <class Op>
__device__ float convolution_at(const Op& op, const Sequence& sequence, Index row, Index c) {
  float u = get_or(0, op.bias, 0, c);
  for (Index lag = op.taps.rows - 1; lag >= 0; --lag)
    u += tap_at(op, lag, c) * input_at(op, sequence, row - sequence.first - lag, c);
  return u;
}

template <class T>
void convolve_simply(const Launch& launch, const op::CanonForward<T>& op) {
  const DeviceSequences sequences = upload(launch, op.sequences, op.x.rows);
  launch.elements(canon_forward_simple, op.x.rows, op.x.cols, [=] __device__(Index row, Index c) {
    const float u = convolution_at(op, sequences.of_row(row), row, c);
    put(op.y, row, c, op.silu ? silu(u).value + (op.residual ? get(op.x, row, c) : 0) : u);
  });
  launch.elements(canon_history_simple, op.history ? sequences.count : 0, op.x.cols, [=] __device__(Index i, Index c) {
    const Sequence sequence = sequences.at(i);
    const View<T> history = slot_rows(op.history, sequence.slot, op.taps.rows - 1);
    // Oldest first, since a short sequence moves rows up within the history.
    for (Index r = 0; r < history.rows; ++r)
      put(history, r, c, input_at(op, sequence, sequence.length - history.rows + r, c));
  });
}

/// The gradient that input t of a sequence gets from the convolution, given e. It is in the history if t is negative.
template <class T>
__device__ float input_gradient(const op::CanonBackward<T>& op, const View<const T>& e, const Sequence& sequence,
                                Index t, Index c) {
  return sum_of(op.taps.rows, [&](Index lag) {
    return t + lag >= 0 && t + lag < sequence.length ? tap_at(op, lag, c) * get(e, sequence.first + t + lag, c) : 0;
  });
}

/// What the histories add to the backward pass.
template <class T>
void history_backward(const Launch& launch, const op::CanonBackward<T>& op, View<const T> e) {
  const DeviceSequences sequences = upload(launch, op.sequences, op.x.rows);
  const Index kept = op.taps.rows - 1;
  launch.elements(canon_history_taps_backward, op.history && op.dtaps ? kept : 0, op.x.cols,
                  [=] __device__(Index j, Index c) {
                    op.dtaps(j, c) += sum_of(sequences.count, [&](Index i) {
                      const Sequence sequence = sequences.at(i);
                      const View<const T> history = slot_rows(op.history, sequence.slot, kept);
                      return sum_of(history ? kept - j : 0, [&](Index t) {
                        return t < sequence.length ? get(e, sequence.first + t, c) * get(history, t + j, c) : 0;
                      });
                    });
                  });
  // The final history is the last inputs, some of which may be older history.
  launch.elements(canon_history_backward, op.dhistory ? sequences.count : 0, op.x.cols,
                  [=] __device__(Index i, Index c) {
                    const Sequence sequence = sequences.at(i);
                    const View<T> dhistory = slot_rows(op.dhistory, sequence.slot, kept);
                    for (Index r = 0; r < dhistory.rows; ++r) {
                      const Index row = sequence.first + sequence.length - kept + r;
                      if (row >= sequence.first) put(op.dx, row, c, get(op.dx, row, c) + get(dhistory, r, c));
                    }
                    for (Index r = dhistory.rows - 1; r >= 0; --r) {
                      put(dhistory, r, c,
                          input_gradient(op, e, sequence, r - kept, c) +
                              (r >= sequence.length ? get(dhistory, r - sequence.length, c) : 0));
                    }
                  });
}

template <class T>
void convolve_backward_simply(const Launch& launch, const op::CanonBackward<T>& op) {
  const DeviceSequences sequences = upload(launch, op.sequences, op.x.rows);
  const View<T> through_silu = launch.arena().matrix<T>(op.silu ? op.x.rows : 0, op.x.cols);
  launch.elements(canon_silu_gradient_simple, through_silu.rows, op.x.cols, [=] __device__(Index row, Index c) {
    put(through_silu, row, c, get(op.dy, row, c) * silu(convolution_at(op, sequences.of_row(row), row, c)).slope);
  });
  const View<const T> e = op.silu ? View<const T>(through_silu) : op.dy;
  launch.elements(canon_backward_simple, op.x.rows, op.x.cols, [=] __device__(Index row, Index c) {
    const Sequence sequence = sequences.of_row(row);
    put(op.dx, row, c,
        input_gradient(op, e, sequence, row - sequence.first, c) + (op.silu && op.residual ? get(op.dy, row, c) : 0));
  });
  for (Index lag = 0; lag < op.dtaps.rows; ++lag) {
    add_column_sums(launch, op.x.rows, op.dtaps.row_range(op.dtaps.rows - 1 - lag, 1),
                    [=] __device__(Index row, Index c) {
                      return row - lag >= sequences.of_row(row).first ? get(e, row, c) * get(op.x, row - lag, c) : 0;
                    });
  }
  add_column_sums(launch, op.x.rows, op.dbias, [=] __device__(Index row, Index c) { return get(e, row, c); });
  if (op.history || op.dhistory) history_backward(launch, op, e);
}

}  // namespace canon::detail::gpu
