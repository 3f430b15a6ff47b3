#pragma once

#include <canon/cuda/sequences.cuh>
#include <canon/cuda/sums.cuh>
#include <canon/ops/memory.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(ngram_windows);
CANON_KERNEL(ngram_rows);
CANON_KERNEL(memory_gate_forward);
CANON_KERNEL(memory_gate_backward);
CANON_KERNEL(memory_value_backward);

template <class T>
void kernel(const Launch& launch, const op::NgramRows<T>& op) {
  const View<Token> windows = launch.arena().matrix<Token>(op.rows.cols, op.hash.window_size());
  const DeviceSequences sequences = upload(launch, op.sequences, windows.rows);
  launch.elements(ngram_windows, 1, sequences.count, [=] __device__(Index, Index i) {
    const Sequence sequence = sequences.at(i);
    op.hash.slide(op.tokens + sequence.first, windows.row_range(sequence.first, sequence.length),
                  slot_rows(op.history, sequence.slot, 1).data);
  });
  launch.elements(ngram_rows, op.rows.rows, op.rows.cols,
                  [=] __device__(Index table, Index t) { op.rows(table, t) = op.hash.row(table, windows.row(t)); });
}

template <class T>
void kernel(const Launch& launch, const op::MemoryGateForward<T>& op) {
  const Index width = op.in.value.cols;
  const float scale = 1 / std::sqrt(static_cast<float>(width));
  launch.warps(memory_gate_forward, op.gates.size(), [=] __device__(Index item) {
    const Index r = item / op.gates.cols;
    const Index first = item % op.gates.cols * width;
    const float product =
        warp_sum(width, [&](Index c) { return get(op.in.query, r, first + c) * get(op.in.key, r, first + c); });
    const float gate = op.in.open(sigmoid(product * scale + get_or(0, op.in.bias, 0, 0)));
    if (lane() == 0) op.gates(r, first / width) = gate;
    for (Index c = lane(); c < width; c += warp_size) put(op.y, r, first + c, gate * get(op.in.value, r, c));
  });
}

template <class T>
void kernel(const Launch& launch, const op::MemoryGateBackward<T>& op) {
  const Index width = op.in.value.cols;
  const float scale = 1 / std::sqrt(static_cast<float>(width));
  const View<float> dlogits = launch.arena().matrix<float>(op.gates.size(), 1);
  launch.warps(memory_gate_backward, dlogits.rows, [=] __device__(Index item) {
    const Index r = item / op.gates.cols;
    const Index first = item % op.gates.cols * width;
    const float dlogit = warp_sum(width, [&](Index c) { return get(op.dy, r, first + c) * get(op.in.value, r, c); }) *
                         op.in.slope(op.gates(r, first / width));
    if (lane() == 0) dlogits(item, 0) = dlogit;
    for (Index c = first + lane(); c < first + width; c += warp_size) {
      put(op.dquery, r, c, dlogit * scale * get(op.in.key, r, c));
      put(op.dkey, r, c, dlogit * scale * get(op.in.query, r, c));
    }
  });
  launch.elements(memory_value_backward, op.dvalue.rows, width, [=] __device__(Index r, Index c) {
    put(op.dvalue, r, c, sum_of(op.gates.cols, [&](Index i) { return op.gates(r, i) * get(op.dy, r, i * width + c); }));
  });
  add_column_sums(launch, dlogits, op.dbias);
}

}  // namespace canon::detail::gpu
