// The backward pass of the scans in ops/scan.hpp, which always goes by chunks.
#pragma once

#include <canon/cpu/kernels/scan_chunk_backward.hpp>

namespace canon::detail::inline CANON_ISA {

/// Takes one head of one sequence at a time. From each checkpoint, last first, it recomputes the states between chunks
/// and then goes back through them.
template <class T>
class ScanBackwardPass {
 public:
  ScanBackwardPass(Arena& arena, const op::ScanBackward<T>& op)
      : op_(op), form_(op.form), chunk_(arena, form_), backward_(arena, chunk_),
        dstate_(tiled_matrix<T>(arena, form_.value_dim, form_.key_dim)) {
    for (Kept& entry : kept_) {
      entry = {.state = tiled_matrix<T>(arena, form_.value_dim, form_.key_dim),
               .errors = form_.delta_rule ? tiled_matrix<T>(arena, chunk_length, form_.value_dim) : View<T>{},
               .key_scores = form_.delta_rule ? tiled_matrix<T>(arena, chunk_length, chunk_length) : View<T>{}};
    }
  }
  ScanBackwardPass(const ScanBackwardPass&) = delete;
  ScanBackwardPass& operator=(const ScanBackwardPass&) = delete;

  void run(Index i, Sequence sequence, Index head) {
    index_ = i;
    sequence_ = sequence;
    head_ = head;
    copy_padded(dstate_, {});
    if (dstate_.size() != form_.key_dim * form_.value_dim) copy_padded(kept_[0].state, {});
    for (Index first = round_up(sequence.length, op::checkpoint_interval); first > 0;) {
      first -= op::checkpoint_interval;
      const Index last =
          std::min(first + op::checkpoint_interval, round_up(sequence.length, chunk_length)) - chunk_length;
      transpose_into(kept_[0].state, checkpoint(first));
      for (Index t = first; t < last; t += chunk_length) go_forward(t, t + chunk_length == last);
      for (Index t = last; t >= first; t -= chunk_length) go_back(t, t < last);
    }
  }

 private:
  /// What the way forward leaves for the way back. Only the delta rule needs more than the state.
  struct Kept {
    View<T> state;  ///< Before the chunk, and transposed.
    View<T> errors, key_scores;
  };

  // A chunk is named by `t`, its first token in the sequence.
  const Kept& kept(Index t) const { return kept_[t % op::checkpoint_interval / chunk_length]; }
  View<const T> checkpoint(Index t) const { return checkpoint_of(op_.checkpoints, form_, index_, sequence_, head_, t); }
  Sequence rows(Index t) const {
    return {.first = sequence_.first + t, .length = std::min(chunk_length, sequence_.length - t)};
  }
  View<const T> dy(Index t) const { return head_of(op_.dy, rows(t), head_, form_.value_dim); }
  template <class U>
  [[gnu::noinline]] op::ScanTensors<U> part(const op::ScanTensors<U>& all, Index t) const {
    return scan_head(all, form_, head_, rows(t).first, rows(t).length);
  }

  void go_forward(Index t, bool turns_next) {
    const auto next = part(op_.in, t + chunk_length);
    chunk_.ahead.expect({next.g, next.k, next.v});
    if (turns_next) chunk_.ahead.expect_also({next.q, dy(t + chunk_length)});
    if (form_.decay_per_channel) {
      const auto in = part(op_.in, t);
      chunk_.load_final_keys(in);
      chunk_.load_values(in.v);
    } else {
      load_writes(t, false);
    }
    backward_.advance(kept(t + chunk_length).state, kept(t).state);
  }

  void go_back(Index t, bool seen_before) {
    const auto out = part(op_.gradients, t);
    chunk_.ahead.expect({out.q, out.k, out.v, out.g});
    if (t > 0) {
      const bool ends_interval = t % op::checkpoint_interval == 0;
      const Index coming = t - (ends_interval ? op::checkpoint_interval : chunk_length);
      const auto next = part(op_.in, coming);
      chunk_.ahead.expect_also({next.g, next.k, next.v});
      ends_interval ? chunk_.ahead.expect_also({checkpoint(coming)}) : chunk_.ahead.expect_also({next.q, dy(coming)});
    }
    load_writes(t, seen_before);
    const auto in = part(op_.in, t);
    chunk_.load_queries(in.q);
    backward_.run(kept(t).state, dy(t), dstate_);
    write_gradients(out, form_.delta_rule ? chunk_.errors : in.v);
  }

  /// Loads a chunk as far as u. The delta rule is solved only once for each chunk.
  void load_writes(Index t, bool seen_before) {
    const auto in = part(op_.in, t);
    chunk_.errors = kept(t).errors;
    chunk_.key.scores = kept(t).key_scores;
    chunk_.load_keys(in);
    if (!form_.delta_rule) return chunk_.load_values(in.v);
    if (seen_before) return chunk_.load_values(chunk_.rows(chunk_.errors));
    chunk_.score(chunk_.key);
    backward_.read_with_keys(chunk_.u, kept(t).state);
    chunk_.solve_delta_rule(in.v);
  }

  /// `unscaled` is u before it is multiplied by β.
  [[gnu::noinline]] void write_gradients(const op::ScanTensors<T>& out, View<const T> unscaled) const {
    // Of the heads that share an input, the first overwrites its gradient and the others add to that.
    const auto writer = [&](View<T> all, Index size) {
      return head_ % (form_.heads * size / all.cols) == 0 ? set_scaled<T> : add_scaled<T>;
    };
    const auto write_q = writer(op_.gradients.q, form_.key_dim);
    const auto write_k = writer(op_.gradients.k, form_.key_dim);
    const auto write_v = writer(op_.gradients.v, form_.value_dim);
    const auto write_g = writer(op_.gradients.g, form_.decay_dim());
    for (Index t = 0; t < out.q.rows; ++t) {
      T* dlog = backward_.dlog.row(t);
      if (!form_.decay_per_channel) dlog[0] = sum(load(dlog));
      write_q(out.q.row(t), static_cast<T>(form_.scale), backward_.dq.row(t), form_.key_dim);
      write_k(out.k.row(t), 1, backward_.dk.row(t), form_.key_dim);
      write_v(out.v.row(t), chunk_.beta[t], backward_.du.row(t), form_.value_dim);
      write_g(out.g.row(t), 1, dlog, form_.decay_dim());
      if (out.beta) out.beta(t, 0) = dot(backward_.du.row(t), unscaled.row(t), form_.value_dim);
    }
  }

  const op::ScanBackward<T>& op_;
  const op::ScanForm& form_;
  Index index_ = 0;  ///< Of the sequence.
  Sequence sequence_;
  Index head_ = 0;
  Chunk<T> chunk_;
  ChunkBackward<T> backward_;
  View<T> dstate_;
  std::array<Kept, op::checkpoint_interval / chunk_length> kept_;
};

template <class T>
void kernel(const Launch& launch, const op::ScanBackward<T>& op) {
  const op::ScanForm& form = op.form;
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
