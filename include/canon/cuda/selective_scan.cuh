#pragma once

#include <canon/cuda/sequences.cuh>
#include <canon/cuda/sums.cuh>
#include <canon/ops/selective_scan.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(selective_scan_forward);
CANON_KERNEL(selective_scan_backward);
CANON_KERNEL(selective_scan_channel_sums);
CANON_KERNEL(selective_scan_decay_sums);

/// Entry i of channel c's state after the token in `row`, given the entry before it.
template <class Op>
__device__ float selective_step(const Op& op, Index row, Index i, Index c, float before) {
  const float step = get(op.in.step, row, c);
  return expf(-expf(get(op.a_log, i, c)) * step) * before + step * get(op.in.x, row, c) * get(op.in.b, row, i);
}

/// A thread takes one channel of one sequence.
template <class T>
void kernel(const Launch& launch, const op::SelectiveScanForward<T>& op) {
  const DeviceSequences sequences = upload(launch, op.sequences, op.y.rows);
  const Index size = op.a_log.rows;
  const View<float> fresh = launch.arena().matrix<float>(sequences.count * size, op.y.cols);
  launch.elements(selective_scan_forward, sequences.count, op.y.cols, [=] __device__(Index index, Index c) {
    const Sequence sequence = sequences.at(index);
    const View<float> kept = slot_rows(op.state, sequence.slot, size);
    const View<float> state = kept ? kept : fresh.row_range(index * size, size);
    for (Index i = 0; i < size && !kept; ++i) state(i, c) = 0;
    for (Index t = 0; t < sequence.length; ++t) {
      const Index row = sequence.first + t;
      const View<float> checkpoint =
          t % op::checkpoint_interval == 0 ? checkpoint_of(op.checkpoints, size, index, sequence, t) : View<float>{};
      put(op.y, row, c, sum_of(size, [&](Index i) {
            if (checkpoint) checkpoint(i, c) = state(i, c);
            state(i, c) = selective_step(op, row, i, c, state(i, c));
            return state(i, c) * get(op.in.c, row, i);
          }));
    }
  });
}

/// The scratch of the backward pass. The first two have N rows for each sequence, and the others for each token
/// between two checkpoints of each sequence.
struct SelectiveScratch {
  View<float> dstate, da_log;
  View<float> db_terms, dc_terms;  ///< Each channel's share. dc_terms holds the states until it is their turn.
  Index span;
};

/// One channel of one sequence, from the checkpoint at token `first` to the next.
template <class T>
__device__ void selective_span_backward(const op::SelectiveScanBackward<T>& op, const SelectiveScratch& scratch,
                                        Index index, const Sequence& sequence, Index first, Index c) {
  const Index size = op.a_log.rows;
  const Index count = sequence.length - first < scratch.span ? sequence.length - first : scratch.span;
  const auto place = [&](Index t, Index i) { return (index * scratch.span + t) * size + i; };
  const auto before = [&](Index t, Index i) {
    return t > 0 ? scratch.dc_terms(place(t - 1, i), c)
                 : checkpoint_of(op.checkpoints, size, index, sequence, first)(i, c);
  };
  for (Index t = 0; t < count; ++t) {
    for (Index i = 0; i < size; ++i)
      scratch.dc_terms(place(t, i), c) = selective_step(op, sequence.first + first + t, i, c, before(t, i));
  }
  for (Index t = count - 1; t >= 0; --t) {
    const Index row = sequence.first + first + t;
    const float step = get(op.in.step, row, c);
    const float x = get(op.in.x, row, c);
    const float dy = get(op.dy, row, c);
    float dinput = 0;
    float dstep = 0;
    for (Index i = 0; i < size; ++i) {
      const float rate = -expf(get(op.a_log, i, c));
      float& carried = scratch.dstate(index * size + i, c);
      const float dstate = carried + dy * get(op.in.c, row, i);
      carried = dstate * expf(rate * step);
      const float through_decay = carried * before(t, i) * rate;
      scratch.dc_terms(place(t, i), c) *= dy;
      scratch.db_terms(place(t, i), c) = dstate * step * x;
      scratch.da_log(index * size + i, c) += through_decay * step;
      dinput += dstate * get(op.in.b, row, i);
      dstep += through_decay;
    }
    put(op.gradients.x, row, c, dinput * step);
    put(op.gradients.step, row, c, dinput * x + dstep);
  }
}

template <class T>
void kernel(const Launch& launch, const op::SelectiveScanBackward<T>& op) {
  const DeviceSequences sequences = upload(launch, op.sequences, op.dy.rows);
  const Index size = op.a_log.rows;
  const Index channels = op.dy.cols;
  const Index span = std::min(op::checkpoint_interval, sequences.longest);
  const Index terms = sequences.count * span * size;
  const SelectiveScratch scratch{
      launch.zeros<float>(sequences.count * size, channels), launch.zeros<float>(sequences.count * size, channels),
      launch.arena().matrix<float>(terms, channels), launch.arena().matrix<float>(terms, channels), span};
  for (Index first = round_up(sequences.longest, op::checkpoint_interval); first > 0;) {
    first -= op::checkpoint_interval;
    launch.elements(selective_scan_backward, sequences.count, channels, [=] __device__(Index index, Index c) {
      selective_span_backward(op, scratch, index, sequences.at(index), first, c);
    });
    launch.warps(selective_scan_channel_sums, terms, [=] __device__(Index place) {
      const Sequence sequence = sequences.at(place / size / span);
      const Index t = first + place / size % span;
      if (t >= sequence.length) return;
      const float db = warp_sum(channels, [&](Index c) { return scratch.db_terms(place, c); });
      const float dc = warp_sum(channels, [&](Index c) { return scratch.dc_terms(place, c); });
      if (lane() != 0) return;
      put(op.gradients.b, sequence.first + t, place % size, db);
      put(op.gradients.c, sequence.first + t, place % size, dc);
    });
  }
  launch.elements(selective_scan_decay_sums, op.da_log.rows, channels, [=] __device__(Index i, Index c) {
    op.da_log(i, c) += sum_of(sequences.count, [&](Index index) { return scratch.da_log(index * size + i, c); });
  });
}

}  // namespace canon::detail::gpu
