#pragma once

#include <canon/cuda/convolution.cuh>
#include <canon/ops/canon.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(canon_forward_simple);
CANON_KERNEL(canon_history_simple);
CANON_KERNEL(canon_backward_simple);
CANON_KERNEL(canon_history_taps_backward);
CANON_KERNEL(canon_history_backward);

template <class T>
struct WriteOutput : OnePart {
  View<T> y;
  bool silu, residual;

  template <int V>
  __device__ void finish(const Sequence& sequence, Index t, const Columns& c, std::array<Floats<V>, 1> u,
                         const std::array<Floats<V>, 1>& x) const {
    if (silu) {
#pragma unroll
      for (int i = 0; i < V; ++i) u[0][i] = u[0][i] * sigmoid(u[0][i]) + (residual ? x[0][i] : 0);
    }
    store<V>(&y(sequence.first + t, c[0]), u[0]);
  }
};

/// Writes e = dy ⊙ silu'(u).
template <class T>
struct WriteSiluGradient : OnePart {
  View<const T> dy;
  View<T> e;

  template <int V>
  __device__ void finish(const Sequence& sequence, Index t, const Columns& c, const std::array<Floats<V>, 1>& u,
                         const std::array<Floats<V>, 1>&) const {
    Floats<V> values = load<V>(&dy(sequence.first + t, c[0]));
#pragma unroll
    for (int i = 0; i < V; ++i) values[i] *= activation(Activation::Silu, u[0][i]).slope;
    store<V>(&e(sequence.first + t, c[0]), values);
  }
};

/// Any number of taps, an element at a time. It only reads `history`.
template <class T, class Epilogue>
void convolve_plainly(const Launch& launch, const op::CanonForward<T>& op, const Epilogue& epilogue) {
  const DeviceSequences sequences = upload(launch, op.sequences, op.x.rows);
  launch.elements(canon_forward_simple, op.x.rows, op.x.cols, [=] __device__(Index row, Index c) {
    const Sequence sequence = sequences.of_row(row);
    const Index t = row - sequence.first;
    float u = get_or(0, op.bias, 0, c);
    for (int lag = static_cast<int>(op.taps.rows) - 1; lag >= 0; --lag) {
      u += load_tap<1>(op, lag, c)[0] * input_at<1>(op, Stored<T>{op.x}, sequence, t - lag, c)[0];
    }
    epilogue.template finish<1>(sequence, t, {c}, {Floats<1>{u}}, {load<1>(&op.x(row, c))});
  });
}

template <int V, class T>
bool allow_vectors(const op::CanonForward<T>& op) {
  return allow_vectors<V>(op.x, op.taps, op.y, op.history, op.bias);
}
template <int V, class T>
bool allow_vectors(const op::CanonBackward<T>& op) {
  return allow_vectors<V>(op.x, op.taps, op.dy, op.dx);
}

template <class T>
void kernel(const Launch& launch, const op::CanonForward<T>& op) {
  const WriteOutput<T> output{{}, op.y, op.silu, op.residual};
  if (op.taps.rows <= max_taps && allow_vectors<widest<T>>(op))
    return convolve<widest<T>>(launch, op, Stored<T>{op.x}, output);
  convolve_plainly(launch, op, output);
  const DeviceSequences sequences = upload(launch, op.sequences, op.x.rows);
  launch.elements(canon_history_simple, op.history ? sequences.count : 0, op.x.cols,
                  [=] __device__(Index i, Index c) { update_history<1>(op, Stored<T>{op.x}, sequences.at(i), c); });
}

/// The gradient that input t of a sequence gets from the convolution, given e. It is in the history if t is negative.
template <class T>
__device__ float input_gradient(const op::CanonBackward<T>& op, const View<const T>& e, const Sequence& sequence,
                                Index t, Index c) {
  return sum_of(op.taps.rows, [&](Index lag) {
    return t + lag >= 0 && t + lag < sequence.length
               ? load_tap<1>(op, static_cast<int>(lag), c)[0] * get(e, sequence.first + t + lag, c)
               : 0;
  });
}

template <class T>
void convolve_backward_plainly(const Launch& launch, const op::CanonBackward<T>& op, View<const T> e) {
  const DeviceSequences sequences = upload(launch, op.sequences, op.x.rows);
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
void kernel(const Launch& launch, const op::CanonBackward<T>& op) {
  const bool fast = op.taps.rows <= max_taps && allow_vectors<widest<T>>(op) && allow_vectors<widest<T>>(op.bias);
  View<const T> e = op.dy;
  if (op.silu) {
    const WriteSiluGradient<T> epilogue{{}, op.dy, launch.arena().matrix<T>(op.x.rows, op.x.cols)};
    const View<T> history{const_cast<T*>(op.history.data), op.history.rows, op.history.cols, op.history.stride};
    const op::CanonForward<T> again{op.x, op.taps, epilogue.e, history, op.bias, op.residual, op.silu, op.sequences};
    fast && !history ? convolve<widest<T>>(launch, again, Stored<T>{op.x}, epilogue)
                     : convolve_plainly(launch, again, epilogue);
    e = epilogue.e;
  }
  fast ? convolve_backward<widest<T>>(launch, op, Stored<T>{op.x}, Stored<T>{e})
       : convolve_backward_plainly(launch, op, e);
  if (op.history || op.dhistory) history_backward(launch, op, e);
}

}  // namespace canon::detail::gpu
