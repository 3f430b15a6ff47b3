// The backward pass through one Chunk.
#pragma once

#include <canon/cpu/kernels/scan_chunk.hpp>

namespace canon::detail::inline CANON_ISA {

template <class T>
class ChunkBackward {
 public:
  ChunkBackward(Arena& arena, const op::ScanForm& form) : keys_(form.key_dim), values_(form.value_dim) {
    for (View<T>* view : {&dq_, &dk_, &dlog_, &advance_terms_, &to_query_, &to_key_})
      *view = spread_matrix<T>(arena, chunk_length, keys_);
    for (View<T>* view : {&dy_, &du_}) *view = spread_matrix<T>(arena, chunk_length, values_);
    dscores_ = spread_matrix<T>(arena, chunk_length, chunk_length);
    state_transposed_ = spread_matrix<T>(arena, values_, keys_);
    u_transposed_ = spread_matrix<T>(arena, values_, chunk_length);
    running_ = arena.take<T>(keys_);
  }

  /// `chunk` is loaded with `in` and `state`. Adds to `gradients`, and turns `dstate` from the gradient of the state
  /// after the chunk into that of the state before it.
  void run(const Chunk<T>& chunk, const op::ScanTensors<const T>& in, View<const T> state, View<const T> dy,
           View<T> dstate, const op::ScanTensors<T>& gradients) {
    const Index length = chunk.length;

    assign(chunk.rows(dy_), dy);
    transpose_into(u_transposed_, View<const T>(chunk.rows(chunk.u)));
    through_advance(chunk, state, dstate);

    transpose_into(state_transposed_, state);
    chunk.add_triangular(chunk.rows(du_), transposed(chunk.square(chunk.query.scores)), chunk.rows(dy_), false);
    fill(chunk.rows(dq_), T{0});
    through_reader(chunk, chunk.query, dq_, dstate);
    for (Index t = 0; t < length; ++t) {
      // A token's own key has not decayed. Keeping it out of dlog_ spares a difference of large, equal terms.
      // y_t holds (q_t · k_t) u_t, so this is the gradient of q_t · k_t.
      const T dscore = dot(dy_.row(t), chunk.u.row(t), values_);
      add_scaled(dq_.row(t), dscore, chunk.key.rows.row(t), keys_);
      add_scaled(dk_.row(t), dscore, chunk.query.rows.row(t), keys_);
    }

    through_writes(chunk, in, gradients);
    if (chunk.form.delta_rule) through_reader(chunk, chunk.key, dk_, dstate);

    std::fill_n(running_, keys_, T{0});
    for (Index t = length - 1; t >= 0; --t) {
      add_scaled(gradients.q.row(t), static_cast<T>(chunk.form.scale), dq_.row(t), keys_);
      add_scaled(gradients.k.row(t), T{1}, dk_.row(t), keys_);
      add_scaled(running_, T{1}, dlog_.row(t), keys_);
      add_decay_gradient(gradients.g, t, running_);
    }
    add_advance_terms(chunk, gradients.g);
  }

 private:
  static constexpr int together = 8;
  static_assert(chunk_length % together == 0);

  void add_decay_gradient(View<T> dg, Index t, const T* by_channel) const {
    if (dg.cols == keys_) return add_scaled(dg.row(t), T{1}, by_channel, keys_);
    Pack<T> total(0);
    for_packs<T>(keys_, [&](Index c, auto lanes) { total = total + load(by_channel + c, lanes); });
    dg(t, 0) += sum(total);
  }

  /// Starts du_, dk_ and dlog_, and decays dstate. dlog_[t] is the gradient of g_0 + ⋯ + g_t.
  void through_advance(const Chunk<T>& chunk, View<const T> state, View<T> dstate) {
    const Index last = chunk.length - 1;
    chunk.multiply(chunk.rows(du_), chunk.rows(chunk.final_keys), dstate);
    transpose_into(state_transposed_, View<const T>(dstate));
    chunk.multiply(chunk.rows(dk_), chunk.rows(chunk.u), state_transposed_);
    for (Index s = 0; s <= last; ++s) {
      // Only the decays after s touch its key, so this waits for add_advance_terms, which sums from the front.
      set_product(advance_terms_.row(s), dk_.row(s), chunk.final_keys.row(s), keys_);
      set_product(dk_.row(s), dk_.row(s), chunk.after.row(s), keys_);
    }
    fill(chunk.rows(dlog_), T{0});
    for (Index i = 0; i < keys_; ++i) {
      set_scaled(dstate.row(i), chunk.before(last, i), dstate.row(i), values_);
      dlog_(last, i) = dot(dstate.row(i), state.row(i), values_);
    }
  }

  void add_advance_terms(const Chunk<T>& chunk, View<T> dg) {
    std::fill_n(running_, keys_, T{0});
    for (Index t = 1; t < chunk.length; ++t) {
      add_scaled(running_, T{1}, advance_terms_.row(t - 1), keys_);
      add_decay_gradient(dg, t, running_);
    }
  }

  /// Given in dy_ the gradient of what `reader` read from the state and from earlier tokens, adds that of its
  /// queries to `dquery`, and its shares to dk_, dlog_ and dstate.
  void through_reader(const Chunk<T>& chunk, const typename Chunk<T>::Reader& reader, View<T> dquery, View<T> dstate) {
    const View<T> dy = chunk.rows(dy_);
    const View<T> to_query = chunk.rows(to_query_);
    const View<T> dscores = chunk.square(dscores_);
    chunk.multiply(dstate, transposed(chunk.rows(reader.decayed)), dy, Write::Add);
    chunk.multiply(to_query, dy, state_transposed_);
    for (Index t = 0; t < chunk.length; ++t) set_product(to_query.row(t), to_query.row(t), chunk.before.row(t), keys_);
    chunk.multiply(dscores, dy, u_transposed_.columns(0, chunk.length));
    if (chunk.form.decay_per_channel) {
      through_scores_by_channel(chunk, reader.rows);
    } else {
      for (Index t = 0; t < chunk.length; ++t) {
        set_product(dscores.row(t), dscores.row(t), chunk.pairs.row(t), chunk.length);
        dscores(t, t) = 0;
      }
      chunk.add_triangular(to_query, dscores, chunk.rows(chunk.key.rows), true);
      chunk.multiply(chunk.rows(to_key_), transposed(dscores), chunk.rows(reader.rows));
    }
    for (Index t = 0; t < chunk.length; ++t) {
      for_packs<T>(keys_, [q = reader.rows.row(t), k = chunk.key.rows.row(t), dq = dquery.row(t), dk = dk_.row(t),
                           dlog = dlog_.row(t), to_q = to_query.row(t), to_k = to_key_.row(t)](Index c, auto lanes) {
        const Pack<T> for_query = load(to_q + c, lanes);
        const Pack<T> for_key = load(to_k + c, lanes);
        add_to(dq + c, for_query, lanes);
        add_to(dk + c, for_key, lanes);
        add_to(dlog + c, load(q + c, lanes) * for_query - load(k + c, lanes) * for_key, lanes);
      });
    }
  }

  /// Adds to to_query_ and sets to_key_. Both are sums with running decays, so Horner's rule gives them.
  void through_scores_by_channel(const Chunk<T>& chunk, View<T> queries) {
    const Index last = chunk.length - 1;
    // The rule runs for whole groups of tokens, and the sums of those past the end are dropped.
    fill(dscores_.row_range(chunk.length, chunk_length - chunk.length), T{0});
    for (Index first = 0; first <= last; first += together) {
      for_packs<T>(
          keys_, [&, first, last, decay = chunk.decay, keys = chunk.key.rows, dscores = dscores_](Index c, auto lanes) {
            std::array<Pack<T>, together> sums;
            const auto step = [&](Index from, Index to, const T* row, const T* a, const T* weights, Index weight_step) {
              const Pack<T> term = load(row + c, lanes);
              const Pack<T> factor = load(a + c, lanes);
              CANON_UNROLL
              for (int i = 0; i < together; ++i) {
                if (i >= from && i < to) sums[i] = mul_add(term, Pack<T>(weights[i * weight_step]), sums[i]) * factor;
              }
            };
            sums.fill(T{0});
            for (Index s = 0; s < first; ++s)
              step(0, together, keys.row(s), decay.row(s + 1), &dscores(first, s), dscores.stride);
            CANON_UNROLL
            for (int i = 1; i < together; ++i) {
              const Index s = first + i - 1;
              if (s < last) step(i, together, keys.row(s), decay.row(s + 1), &dscores(first, s), dscores.stride);
            }
            CANON_UNROLL
            for (int i = 0; i < together; ++i) {
              if (first + i <= last) add_to(&to_query_(first + i, c), sums[i], lanes);
            }
            sums.fill(T{0});
            for (Index t = last; t >= first + together; --t)
              step(0, together, queries.row(t), decay.row(t), &dscores(t, first), 1);
            CANON_UNROLL
            for (int i = together - 1; i > 0; --i) {
              const Index t = first + i;
              if (t <= last) step(0, i, queries.row(t), decay.row(t), &dscores(t, first), 1);
            }
            CANON_UNROLL
            for (int i = 0; i < together; ++i) store(&to_key_(first + i, c), sums[i], lanes);
          });
    }
  }

  /// From du_ to the gradients of v and β. For the delta rule it leaves in dy_ the gradient of what the keys read.
  void through_writes(const Chunk<T>& chunk, const op::ScanTensors<const T>& in, const op::ScanTensors<T>& gradients) {
    for (Index end = chunk.length; end > 0; end -= product_rows) {
      const Index first = std::max<Index>(end - product_rows, 0);
      if (chunk.form.delta_rule && end < chunk.length) {
        const Index later = chunk.length - end;
        chunk.multiply(du_.row_range(first, end - first),
                       transposed(chunk.key.scores.row_range(end, later).columns(first, end - first)),
                       dy_.row_range(end, later), Write::Add);
      }
      for (Index t = end - 1; t >= first; --t) {
        const T beta = in.beta ? in.beta(t, 0) : 1;
        if (in.beta) gradients.beta(t, 0) += dot(du_.row(t), chunk.errors.row(t), values_);
        add_scaled(gradients.v.row(t), beta, du_.row(t), values_);
        if (!chunk.form.delta_rule) continue;
        set_scaled(dy_.row(t), -beta, du_.row(t), values_);
        for (Index s = first; s < t; ++s) add_scaled(du_.row(s), chunk.key.scores(t, s), dy_.row(t), values_);
      }
    }
  }

  Index keys_, values_;
  View<T> dq_, dk_, dlog_, advance_terms_, to_query_, to_key_, dy_, du_, dscores_, state_transposed_, u_transposed_;
  T* running_;
};

}  // namespace canon::detail::inline CANON_ISA
