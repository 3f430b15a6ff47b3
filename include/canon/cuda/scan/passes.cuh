// A scan on tensor cores, in either direction: which calls it takes, its scratch, and the order of its kernels.
#pragma once

#include <canon/cuda/scan/channel_gradients.cuh>
#include <canon/cuda/scan/channel_scores.cuh>
#include <canon/cuda/scan/delta_states.cuh>
#include <canon/cuda/scan/head_gradients.cuh>
#include <canon/cuda/scan/head_scores.cuh>
#include <canon/cuda/scan/outputs.cuh>
#include <canon/cuda/scan/states.cuh>
#include <numeric>

namespace canon::detail::gpu::scan {

/// Whether the kernels take this form. What a call's addresses must allow is left to is_aligned().
template <class T>
bool fits_tensor_cores(const op::ScanForm& form, const op::ScanTensors<const T>& in) {
  return form.key_dim <= long_keys && form.key_dim % widest<T> == 0 && form.value_dim % widest<T> == 0 &&
         !(form.decay_per_channel && in.beta) && built_for_tensor_cores();
}

template <class T>
bool is_aligned(const op::ScanForm& form, const op::ScanTensors<T>& tensors) {
  return allow_vectors<widest<T>>(tensors.q, tensors.k, tensors.v, form.decay_per_channel ? tensors.g : View<T>{});
}
template <class T>
bool is_aligned(const op::ScanForward<T>& op) {
  return is_aligned(op.form, op.in) && allow_vectors<widest<T>>(op.y, op.state, op.checkpoints);
}
template <class T>
bool is_aligned(const op::ScanBackward<T>& op) {
  return is_aligned(op.form, op.in) && is_aligned(op.form, op.gradients) &&
         allow_vectors<widest<T>>(op.dy, op.checkpoints);
}

/// Sums the parts of a gradient that heads share, V channels in each thread. It does nothing if there is one part.
template <int V, class Name, class T>
void fold_heads(const Launch& launch, Name name, const ByHead<T>& gradient, const ByHead<T>& parts) {
  const int count = gradient.sharing / parts.sharing;
  if (count == 1) return;
  launch.pieces<V>(name, gradient.all.rows, gradient.all.cols, [=] __device__(Index r, Index c) {
    const T* first = &parts.all(r, c / parts.size * count * parts.size + c % parts.size);
    Floats<V> sums{};
    for (int part = 0; part < count; ++part) {
      const Floats<V> terms = load<V>(first + Index{part} * parts.size);
#pragma unroll
      for (int i = 0; i < V; ++i) sums[i] += terms[i];
    }
    store<V>(&gradient.all(r, c), sums);
  });
}

/// One call, whose keys have at most `Keys` channels.
template <class T, int Keys>
class Passes {
 public:
  Passes(const Launch& launch, const op::ScanForm& form, const op::ScanTensors<const T>& in,
         const DeviceSequences& sequences)
      : launch_(launch), form_(form), chunks_{.sequences = sequences,
                                              .heads = static_cast<int>(form.heads),
                                              .keys = static_cast<int>(form.key_dim),
                                              .values = static_cast<int>(form.value_dim),
                                              .scale = static_cast<float>(form.scale)},
        in_(by_head(in)) {
    if (!form.delta_rule && !form.decay_per_channel)
      siblings_ = std::gcd(std::gcd(in_.q.sharing, in_.k.sharing), most_siblings);
  }

  void run(const op::ScanForward<T>& op) {
    prepare(false);
    T* states = take_states();
    const ByHead<const T> errors =
        find_states({.chunks = chunks_, .states = states, .slots = op.state, .new_checkpoints = op.checkpoints});
    const ByHead<T> y = by_head(op.y, form_.value_dim);
    Outputs<T, Keys>{
        .chunks = chunks_, .prepared = prepared_, .states = states, .q = queries(), .errors = errors, .y = y}
        .queue(launch_);
  }

  void run(const op::ScanBackward<T>& op) {
    const Tensors<T> gradients = by_head(op.gradients);
    const Tensors<T> parts{.q = parts_of(gradients.q, siblings_),
                           .k = parts_of(gradients.k, siblings_),
                           .v = parts_of(gradients.v, 1),
                           .g = parts_of(gradients.g, 1),
                           .beta = gradients.beta};
    const ByHead<const T> dy = by_head(op.dy, form_.value_dim);
    prepare(true);
    T* states = take_states();
    T* dstates = take_states();
    const ByHead<const T> errors =
        find_states({.chunks = chunks_, .states = states, .old_checkpoints = op.checkpoints});
    find_state_gradients({.chunks = chunks_, .states = dstates}, dy, parts.v);
    find_gradients({.states = states, .dstates = dstates, .dy = dy, .errors = errors, .dv = parts.v.read_only()},
                   parts);
    fold_heads<widest<T>>(launch_, scan_fold_heads, gradients.q, parts.q);
    fold_heads<widest<T>>(launch_, scan_fold_heads, gradients.k, parts.k);
    fold_heads<widest<T>>(launch_, scan_fold_heads, gradients.v, parts.v);
    if (form_.decay_per_channel) {
      fold_heads<widest<T>>(launch_, scan_fold_heads, gradients.g, parts.g);
    } else {
      fold_heads<1>(launch_, scan_fold_decays, gradients.g, parts.g);
    }
  }

 private:
  template <class U>
  ByHead<U> by_head(const View<U>& view, Index size) const {
    const Index sharing = view.cols > 0 ? form_.heads * size / view.cols : 1;
    return {.all = view, .size = static_cast<int>(size), .sharing = static_cast<int>(sharing)};
  }
  template <class U>
  Tensors<U> by_head(const op::ScanTensors<U>& tensors) const {
    return {.q = by_head(tensors.q, form_.key_dim),
            .k = by_head(tensors.k, form_.key_dim),
            .v = by_head(tensors.v, form_.value_dim),
            .g = by_head(tensors.g, form_.decay_dim()),
            .beta = by_head(tensors.beta, 1)};
  }

  /// Scratch with `each` for every head of every chunk, however the rows may divide into sequences.
  template <class Record>
  Record* take_records(Index each = 1) const {
    return launch_.arena().take<Record>(chunks_.sequences.most_tiles(chunk_tokens) * form_.heads * each);
  }
  T* take_states() const { return take_records<T>(form_.key_dim * form_.value_dim); }
  ByHead<T> take_by_head(Index size, int sharing = 1) const {
    return by_head(launch_.arena().matrix<T>(chunks_.sequences.rows, form_.heads / sharing * size), size);
  }
  /// Where a kernel that sums over `summed` heads writes a gradient: to scratch, if more heads than that share it.
  ByHead<T> parts_of(const ByHead<T>& gradient, int summed) const {
    return gradient.sharing == summed ? gradient : take_by_head(gradient.size, summed);
  }

  /// Q and K as the formulas of chunks.cuh take them.
  ByHead<const T> queries() const { return form_.decay_per_channel ? prepared_.decayed_q.read_only() : in_.q; }
  ByHead<const T> keys() const { return form_.decay_per_channel ? prepared_.decayed_k.read_only() : in_.k; }

  void prepare(bool for_backward) {
    prepared_.factors = take_records<Factors>();
    prepared_.scores = take_records<Triangle<T>>();
    if (form_.decay_per_channel) {
      prepared_.decayed_q = take_by_head(form_.key_dim);
      prepared_.decayed_k = take_by_head(form_.key_dim);
      return ChannelScores<T, Keys>{.chunks = chunks_, .in = in_, .out = prepared_}.queue(launch_);
    }
    if (for_backward) prepared_.gates = take_records<Gates>();
    if (!form_.delta_rule) return head_scores<false>();
    prepared_.inverses = take_records<Triangle<T>>();
    if (for_backward) prepared_.decayed_q = take_by_head(form_.key_dim);
    head_scores<true>();
  }
  template <bool Delta>
  void head_scores() const {
    HeadScores<T, Keys, Delta>{.chunks = chunks_, .in = in_, .out = prepared_, .siblings = siblings_}.queue(launch_);
  }

  /// Returns E.
  ByHead<const T> find_states(const Walks<T>& walks) const {
    if (!form_.delta_rule) {
      queue_walks(launch_, scan_states,
                  States<T, Keys>{.walks = walks, .prepared = prepared_, .k = keys(), .v = in_.v});
      return in_.v;
    }
    const ByHead<T> errors = take_by_head(form_.value_dim);
    queue_walks(launch_, scan_delta_states,
                DeltaStates<T, Keys>{.walks = walks, .prepared = prepared_, .k = in_.k, .v = in_.v, .errors = errors});
    return errors.read_only();
  }

  void find_state_gradients(const Walks<T>& walks, const ByHead<const T>& dy, const ByHead<T>& dv) const {
    if (form_.delta_rule) {
      queue_walks(launch_, scan_delta_state_gradients,
                  DeltaStateGradients<T, Keys>{.walks = walks, .prepared = prepared_, .k = keys(), .dy = dy, .dv = dv});
    } else {
      queue_walks(launch_, scan_state_gradients,
                  StateGradients<T, Keys>{
                      .walks = walks, .prepared = prepared_, .q = queries(), .k = keys(), .dy = dy, .dv = dv});
    }
  }

  void find_gradients(const ValueSide<T>& values, const Tensors<T>& parts) const {
    if (form_.decay_per_channel) {
      ChannelGradients<T, Keys>{.chunks = chunks_, .in = in_, .values = values, .gradients = parts}.queue(launch_);
    } else if (form_.delta_rule) {
      head_gradients<true>(values, parts);
    } else {
      head_gradients<false>(values, parts);
    }
  }
  template <bool Delta>
  void head_gradients(const ValueSide<T>& values, const Tensors<T>& parts) const {
    HeadGradients<T, Keys, Delta>{.chunks = chunks_,
                                  .q = in_.q,
                                  .k = in_.k,
                                  .values = values,
                                  .gates = prepared_.gates,
                                  .gradients = parts,
                                  .siblings = siblings_}
        .queue(launch_);
  }

  const Launch& launch_;
  op::ScanForm form_;
  Chunks chunks_;
  Tensors<const T> in_;
  int siblings_ = 1;  ///< The heads that a block takes in turn.
  Prepared<T> prepared_;
};

/// Queues a forward or backward scan that fits and is aligned.
template <class T, template <class> class Op>
void run_passes(const Launch& launch, const Op<T>& op, const DeviceSequences& sequences) {
  if (op.form.key_dim <= short_keys) {
    Passes<T, short_keys>(launch, op.form, op.in, sequences).run(op);
  } else {
    Passes<T, long_keys>(launch, op.form, op.in, sequences).run(op);
  }
}

}  // namespace canon::detail::gpu::scan
