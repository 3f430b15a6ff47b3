#pragma once

#include <canon/cpu/kernels/launch.hpp>
#include <canon/cpu/kernels/scan_chunk_backward.hpp>
#include <canon/cpu/kernels/scan_recurrence.hpp>
#include <canon/ops/scan.hpp>

namespace canon::detail::inline CANON_ISA {

/// From the benchmarks: the recurrence wins for a few tokens, and for small heads with one decay whose values fill its
/// register tile.
template <class T>
bool uses_recurrence(const op::ScanForward<T>& op, Index tokens) {
  if (op.method != op::ScanMethod::Fastest) return op.method == op::ScanMethod::Recurrent;
  const op::ScanForm& form = op.form;
  return tokens < 12 ||
         (!form.decay_per_channel && form.key_dim <= 64 && form.value_dim % (recurrence_packs * Pack<T>::size) == 0);
}

template <class T>
void kernel(const Launch& launch, const op::ScanForward<T>& op) {
  const op::ScanForm& form = op.form;
  struct Scratch {
    Chunk<T> chunk;
    View<T> state;
  };
  const auto make_scratch = [&](Arena& arena) {
    return Scratch{Chunk<T>(arena, form), spread_matrix<T>(arena, form.key_dim, form.value_dim)};
  };
  launch.for_each(op.sequences.count() * form.heads, make_scratch, [&](Index task, Scratch& scratch) {
    const Index i = task / form.heads;
    const Index head = task % form.heads;
    const Sequence sequence = op.sequences.at(i, op.y.rows);
    View<T> state = slot_rows(op.state, sequence.slot, form.state_rows()).row_range(head * form.key_dim, form.key_dim);
    if (!state) fill(state = scratch.state, T{0});
    for (Index t = 0; t < sequence.length; t += chunk_length) {
      if (t % op::checkpoint_interval == 0) assign(checkpoint_of(op.checkpoints, form, i, sequence, head, t), state);
      const Index count = std::min(chunk_length, sequence.length - t);
      const auto in = scan_head(op.in, form, head, sequence.first + t, count);
      const View<T> y = op.y.row_range(sequence.first + t, count).columns(head * form.value_dim, form.value_dim);
      if (uses_recurrence(op, count)) {
        recur(in, form, scratch.chunk.decay, state, y);
        continue;
      }
      const Sequence next{sequence.first + t + count, std::min(chunk_length, sequence.length - t - count)};
      const auto coming = scan_head(op.in, form, head, next.first, next.length);
      scratch.chunk.ahead.expect({head_of(op.y, next, head, form.value_dim), coming.q, coming.v, coming.k, coming.g});
      scratch.chunk.load_writes(in, state);
      scratch.chunk.load_queries(in.q);
      scratch.chunk.read(y, state);
      scratch.chunk.advance(state, state);
    }
  });
}

/// From each checkpoint, last first, it recomputes the states between chunks and then goes back through them.
template <class T>
class ScanBackwardPass {
 public:
  ScanBackwardPass(Arena& arena, const op::ScanBackward<T>& op)
      : op_(op), form_(op.form), chunk_(arena, form_), backward_(arena, form_),
        states_(spread_matrix<T>(arena, op::checkpoint_interval / chunk_length * form_.key_dim, form_.value_dim)),
        dstate_(spread_matrix<T>(arena, form_.key_dim, form_.value_dim)),
        errors_(arena.matrix<T>(op::checkpoint_interval, form_.value_dim)) {}

  void run(Index i, Sequence sequence, Index head) {
    fill(dstate_, T{0});
    for (Index first = round_up(sequence.length, op::checkpoint_interval); first > 0;) {
      first -= op::checkpoint_interval;
      const Index chunks = ceil_div(std::min(op::checkpoint_interval, sequence.length - first), chunk_length);
      const auto rows = [&](Index c) {
        const Index t = first + c * chunk_length;
        return Range{sequence.first + t, std::min(chunk_length, sequence.length - t)};
      };
      const auto chunk_of = [&](const auto& all, Index c) {
        return scan_head(all, form_, head, rows(c).first, rows(c).count);
      };
      assign(state(0), checkpoint_of(op_.checkpoints, form_, i, sequence, head, first));
      for (Index c = 0; c + 1 < chunks; ++c) {
        const auto next = chunk_of(op_.in, c + 1);
        chunk_.ahead.expect({next.q, next.v, next.k, next.g});
        chunk_.load_writes(chunk_of(op_.in, c), state(c));
        chunk_.advance(state(c + 1), state(c));
        assign(errors(c), chunk_.errors);
      }
      for (Index c = chunks - 1; c >= 0; --c) {
        const auto in = chunk_of(op_.in, c);
        const auto gradients = chunk_of(op_.gradients, c);
        const auto dy = head_of(op_.dy, {rows(c).first, rows(c).count}, head, form_.value_dim);
        const auto next = chunk_of(op_.in, std::max<Index>(c - 1, 0));
        chunk_.ahead.expect({next.q, next.v, next.k, next.g, gradients.g, gradients.k, gradients.q, gradients.v, dy});
        chunk_.load_writes(in, state(c), c + 1 < chunks ? errors(c) : View<T>{});
        chunk_.load_queries(in.q);
        backward_.run(chunk_, in, state(c), dy, dstate_, gradients);
      }
    }
  }

 private:
  View<T> state(Index chunk) const { return states_.row_range(chunk * form_.key_dim, form_.key_dim); }

  /// Only the delta rule's are worth keeping.
  View<T> errors(Index chunk) const {
    return form_.delta_rule ? errors_.row_range(chunk * chunk_length, chunk_length) : View<T>{};
  }

  const op::ScanBackward<T>& op_;
  const op::ScanForm& form_;
  Chunk<T> chunk_;
  ChunkBackward<T> backward_;
  View<T> states_, dstate_, errors_;
};

template <class T>
void kernel(const Launch& launch, const op::ScanBackward<T>& op) {
  const op::ScanForm& form = op.form;
  const op::ScanTensors<T>& gradients = op.gradients;
  launch.for_rows(op.dy, [&](Index r) {
    for (const View<T>& view : {gradients.q, gradients.k, gradients.v, gradients.g, gradients.beta}) {
      fill(view.row_range(r, 1), T{0});
    }
  });
  // Heads that share an input add to one gradient, so they are one task.
  const Index groups = std::min({op.in.q.cols / form.key_dim, op.in.k.cols / form.key_dim,
                                 op.in.v.cols / form.value_dim, op.in.g.cols / form.decay_dim()});
  launch.for_each(
      op.sequences.count() * groups, [&](Arena& arena) { return ScanBackwardPass<T>(arena, op); },
      [&](Index task, ScanBackwardPass<T>& pass) {
        const Range heads = part_of(form.heads, task % groups, groups);
        const Sequence sequence = op.sequences.at(task / groups, op.dy.rows);
        for (Index head = heads.first; head < heads.end(); ++head) pass.run(task / groups, sequence, head);
      });
}

}  // namespace canon::detail::inline CANON_ISA
