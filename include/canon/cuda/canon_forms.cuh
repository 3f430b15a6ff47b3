// Dynamic and shared taps, an element at a time. ops/canon_forms.hpp has the formulas and shapes. A thread forms each
// tap where it uses it, and neighbouring threads take neighbouring channels.
#pragma once

#include <canon/cuda/sequences.cuh>
#include <canon/cuda/sums.cuh>
#include <canon/ops/canon_forms.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(dynamic_taps_forward);
CANON_KERNEL(dynamic_taps_history);
CANON_KERNEL(dynamic_taps_backward);
CANON_KERNEL(dynamic_taps_codes);
CANON_KERNEL(dynamic_taps_sums);
CANON_KERNEL(dynamic_taps_totals);
CANON_KERNEL(share_taps_forward);
CANON_KERNEL(share_taps_backward);

template <class T>
struct TokenTaps {
  op::DynamicTaps<T> in;
  DeviceSequences sequences;
  View<const T> history{};

  /// m_j[row, c], with the residual as part of the latest tap.
  __device__ float tap(Index row, Index j, Index c) const {
    const Index taps = in.taps.rows;
    const float fixed = get(in.taps, j, c) + (j == taps - 1 && in.residual ? 1.0F : 0.0F);
    if (!in.basis) return fixed + get(in.codes, row, c / in.head_size() * taps + j);
    return fixed +
           sum_of(in.codes.cols, [&](Index r) { return get(in.codes, row, r) * get(in.basis, r * taps + j, c); });
  }
  /// Input t of a sequence, which is in the history if t is negative.
  __device__ float input(const Sequence& sequence, Index t, Index c) const {
    if (t >= 0) return get(in.x, sequence.first + t, c);
    const Index kept = in.taps.rows - 1;
    return get_or(0, slot_rows(history, sequence.slot, kept), kept + t, c);
  }
  /// What tap j of a row multiplies.
  __device__ float under_tap(const Sequence& sequence, Index row, Index j, Index c) const {
    return input(sequence, row - sequence.first - (in.taps.rows - 1 - j), c);
  }
};

template <class T>
void kernel(const Launch& launch, const op::DynamicTapsForward<T>& op) {
  const TokenTaps<T> m{.in = op.in, .sequences = upload(launch, op.in.sequences, op.y.rows), .history = op.history};
  const View<T> y = op.y;
  const View<T> histories = op.history;
  launch.elements(dynamic_taps_forward, y.rows, y.cols, [=] __device__(Index row, Index c) {
    const Sequence sequence = m.sequences.of_row(row);
    put(y, row, c,
        sum_of(m.in.taps.rows, [&](Index j) { return m.tap(row, j, c) * m.under_tap(sequence, row, j, c); }));
  });
  launch.elements(dynamic_taps_history, histories ? m.sequences.count : 0, y.cols, [=] __device__(Index i, Index c) {
    const Sequence sequence = m.sequences.at(i);
    const View<T> history = slot_rows(histories, sequence.slot, m.in.taps.rows - 1);
    // Oldest first, since a short sequence moves rows up within the history.
    for (Index r = 0; r < history.rows; ++r)
      put(history, r, c, m.input(sequence, sequence.length - history.rows + r, c));
  });
}

/// dtaps and dbasis, each summed over a few shares of the tokens first. Row i of a share is row i of the two stacked.
template <class T>
void add_tap_gradients(const Launch& launch, const TokenTaps<T>& m, View<const T> dy, View<float> dtaps,
                       View<float> dbasis) {
  const Index taps = m.in.taps.rows;
  const Index height = taps + (dbasis ? dbasis.rows : 0);
  const Index shares = std::min<Index>(ceil_div(dy.rows, 64), 32);
  const View<float> partial = launch.arena().matrix<float>(shares * height, dy.cols);
  launch.elements(dynamic_taps_sums, partial.rows, dy.cols, [=] __device__(Index index, Index c) {
    const Index i = index % height;
    float total = 0;
    for (Index row = index / height; row < dy.rows; row += shares) {
      const float code = i < taps ? 1.0F : get(m.in.codes, row, i / taps - 1);
      total += code * get(dy, row, c) * m.under_tap(m.sequences.of_row(row), row, i % taps, c);
    }
    partial(index, c) = total;
  });
  launch.elements(dynamic_taps_totals, height, dy.cols, [=] __device__(Index i, Index c) {
    const float total = sum_of(shares, [&](Index share) { return partial(share * height + i, c); });
    if (i >= taps) dbasis(i - taps, c) += total;
    if (i < taps && dtaps) dtaps(i, c) += total;
  });
}

template <class T>
void kernel(const Launch& launch, const op::DynamicTapsBackward<T>& op) {
  const TokenTaps<T> m{.in = op.in, .sequences = upload(launch, op.in.sequences, op.dy.rows)};
  const View<const T> dy = op.dy;
  const View<T> dx = op.dx;
  const View<T> dcodes = op.dcodes;
  const Index taps = op.in.taps.rows;
  // An input meets the taps of the later tokens that read it.
  launch.elements(dynamic_taps_backward, dx.rows, dx.cols, [=] __device__(Index row, Index c) {
    const Sequence sequence = m.sequences.of_row(row);
    float total = 0;
    for (Index lag = 0; lag < taps && row + lag < sequence.first + sequence.length; ++lag)
      total += m.tap(row + lag, taps - 1 - lag, c) * get(dy, row + lag, c);
    put(dx, row, c, total);
  });
  launch.warps(dynamic_taps_codes, dcodes.size(), [=] __device__(Index i) {
    const Index row = i / dcodes.cols;
    const Index code = i % dcodes.cols;
    const Sequence sequence = m.sequences.of_row(row);
    const Index size = m.in.basis ? dy.cols : m.in.head_size();
    const Index first = m.in.basis ? 0 : code / taps * size;
    float total = 0;
    for (Index c = first + lane(); c < first + size; c += warp_size) {
      const auto in_pattern = [&](Index j) {
        return get(m.in.basis, code * taps + j, c) * m.under_tap(sequence, row, j, c);
      };
      total += get(dy, row, c) * (m.in.basis ? sum_of(taps, in_pattern) : m.under_tap(sequence, row, code % taps, c));
    }
    total = lanes_reduce<warp_size>(total, Plus{});
    if (lane() == 0) put(dcodes, row, code, total);
  });
  if (op.dtaps || op.dbasis) add_tap_gradients(launch, m, dy, op.dtaps, op.dbasis);
}

template <class T>
void kernel(const Launch& launch, const op::ShareTapsForward<T>& op) {
  const Index size = op.wide.cols / op.taps.cols;
  launch.elements(share_taps_forward, op.wide.rows, op.wide.cols,
                  [=] __device__(Index j, Index c) { put(op.wide, j, c, get(op.taps, j, c / size)); });
}

template <class T>
void kernel(const Launch& launch, const op::ShareTapsBackward<T>& op) {
  const Index size = op.dwide.cols / op.dtaps.cols;
  launch.elements(share_taps_backward, op.dtaps.rows, op.dtaps.cols, [=] __device__(Index j, Index head) {
    op.dtaps(j, head) += sum_of(size, [&](Index c) { return op.dwide(j, head * size + c); });
  });
}

}  // namespace canon::detail::gpu
