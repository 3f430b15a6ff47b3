// One chunk of one head of a scan, as matrix products. GLA, Gated DeltaNet and Mamba-2 all run on it.
//
// With a_t = exp(g_t), let D[t, s] = a_(s+1) ⋯ a_t, and let S be the state that enters the chunk. Then
//
//   y_t = Sᵀ(q_t ⊙ D[t, -1]) + Σ_(s≤t) (q_t · (k_s ⊙ D[t, s])) u_s
//   S'  = diag(D[last, -1]) S + Σ_s (k_s ⊙ D[last, s]) u_sᵀ
//
// Every D is a running product of factors up to 1. None is a quotient, so no decay is too strong.
#pragma once

#include <canon/cpu/kernels/tile_product.hpp>
#include <canon/ops/scan.hpp>

namespace canon::detail::inline CANON_ISA {

inline constexpr Index chunk_length = 32;
static_assert(op::checkpoint_interval % chunk_length == 0);

template <class T>
class Chunk {
 public:
  /// What one set of queries reads from the state and from the chunk. The delta rule reads with the keys as well.
  struct Reader {
    View<T> rows;     ///< The queries.
    View<T> decayed;  ///< Each times D[t, -1].
    View<T> scores;   ///< Lower triangular.
  };

  const op::ScanForm form;
  Index length = 0;
  View<T> decay;   ///< a_t, repeated over the key channels if there is one for the head.
  View<T> before;  ///< D[t, -1]
  View<T> after;   ///< D[last, s]
  View<T> pairs;   ///< D[t, s] if there is one decay for the head, and zero above the diagonal.
  Reader query, key;
  View<T> final_keys;  ///< k_s ⊙ D[last, s]
  View<T> errors;      ///< u before it is multiplied by β.
  View<T> u;

  mutable Lookahead ahead;

  Chunk(Arena& arena, const op::ScanForm& scan) : form(scan) {
    for (View<T>* view :
         {&decay, &before, &after, &query.rows, &query.decayed, &key.rows, &key.decayed, &final_keys, &moving_}) {
      *view = spread_matrix<T>(arena, chunk_length, form.key_dim);
    }
    for (View<T>* view : {&pairs, &query.scores, &key.scores})
      *view = spread_matrix<T>(arena, chunk_length, chunk_length);
    for (View<T>* view : {&errors, &u}) *view = spread_matrix<T>(arena, chunk_length, form.value_dim);
    keys_transposed_ = spread_matrix<T>(arena, form.key_dim, chunk_length);
  }

  View<T> rows(View<T> view) const { return view.row_range(0, length); }
  View<T> square(View<T> view) const { return rows(view).columns(0, length); }

  void multiply(View<T> c, Strided<T> a, View<const T> b, Write write = Write::Overwrite) const {
    detail::multiply(c, a, b, write, &ahead);
  }

  /// c += a·b for a square `a` that is zero above its diagonal, or below it. Its zero quarter is skipped.
  void add_triangular(View<T> c, Strided<T> a, View<const T> b, bool lower) const {
    const Index cut = std::min<Index>(length, Index{3} * product_rows);
    const Index rest = length - cut;
    multiply(c.row_range(0, cut), a.block(0, cut, 0, lower ? cut : length), b, Write::Add);
    multiply(c.row_range(cut, rest), a.block(cut, rest, lower ? 0 : cut, lower ? length : rest),
             lower ? b : b.row_range(cut, rest), Write::Add);
  }

  /// Takes the next tokens, and finds what they write. `known_errors` are from an earlier call on the same tokens.
  void load_writes(const op::ScanTensors<const T>& in, View<const T> state, View<const T> known_errors = {}) {
    length = in.k.rows;

    load_decays(in.g);
    assign(rows(key.rows), in.k);
    for (Index t = 0; t < length; ++t) set_product(final_keys.row(t), key.rows.row(t), after.row(t), form.key_dim);
    if (!form.decay_per_channel) transpose_into(keys_transposed_, View<const T>(rows(key.rows)));
    if (form.delta_rule) {
      prepare(key);
      for (Index t = 0; t < length; ++t) key.scores(t, t) = 0;
      if (!known_errors) return solve_delta_rule(in, state);
    }
    assign(rows(errors), known_errors ? known_errors : in.v);
    for (Index t = 0; t < length; ++t) set_scaled(u.row(t), in.beta ? in.beta(t, 0) : 1, errors.row(t), u.cols);
  }

  /// After load_writes.
  void load_queries(View<const T> q) {
    for (Index t = 0; t < length; ++t) set_scaled(query.rows.row(t), static_cast<T>(form.scale), q.row(t), q.cols);
    prepare(query);
  }

  void read(View<T> y, View<const T> state) const {
    multiply(y, rows(query.decayed), state);
    add_triangular(y, square(query.scores), rows(u), true);
  }

  /// The two states may be the same.
  void advance(View<T> next, View<const T> state) const {
    for (Index i = 0; i < state.rows; ++i) set_scaled(next.row(i), before(length - 1, i), state.row(i), state.cols);
    multiply(next, transposed(rows(final_keys)), rows(u), Write::Add);
  }

 private:
  void load_decays(View<const T> g) {
    const Index size = form.key_dim;
    for (Index t = 0; t < length; ++t) {
      if (form.decay_per_channel) {
        exp_row(decay.row(t), g.row(t), T{0}, size);
        continue;
      }
      const T a = std::exp(g(t, 0));
      std::fill_n(decay.row(t), size, a);
      t > 0 ? set_scaled(pairs.row(t), a, pairs.row(t - 1), chunk_length) : fill(pairs.row_range(0, 1), T{0});
      pairs(t, t) = 1;
    }
    std::copy_n(decay.row(0), size, before.row(0));
    std::fill_n(after.row(length - 1), size, T{1});
    for (Index t = 1, s = length - 1; t < length; ++t, --s) {
      set_product(before.row(t), before.row(t - 1), decay.row(t), size);
      set_product(after.row(s - 1), after.row(s), decay.row(s), size);
    }
  }

  void prepare(const Reader& reader) {
    for (Index t = 0; t < length; ++t)
      set_product(reader.decayed.row(t), reader.rows.row(t), before.row(t), form.key_dim);
    if (form.decay_per_channel) return score_by_channel(reader);
    multiply(square(reader.scores), rows(reader.rows), keys_transposed_.columns(0, length));
    for (Index t = 0; t < length; ++t) set_product(reader.scores.row(t), reader.scores.row(t), pairs.row(t), length);
  }

  /// With a decay for each channel the scores are no matrix product. The keys decay a step at a time instead.
  void score_by_channel(const Reader& reader) {
    constexpr int together = 4;
    const View<T> moving = moving_;
    fill(moving, T{0});
    fill(reader.scores, T{0});
    for (Index t = 0; t < length; ++t) {
      const T* a = decay.row(t);
      const T* q = reader.rows.row(t);
      for (Index s = 0; s < t; s += together) {
        std::array<Pack<T>, together> sums{T{0}, T{0}, T{0}, T{0}};
        for_packs<T>(form.key_dim, [&](Index c, auto lanes) {
          const Pack<T> factor = load(a + c, lanes);
          const Pack<T> left = load(q + c, lanes);
          CANON_UNROLL
          for (int i = 0; i < together; ++i) {
            const Pack<T> decayed = load(moving.row(s + i) + c, lanes) * factor;
            store(moving.row(s + i) + c, decayed, lanes);
            sums[i] = mul_add(left, decayed, sums[i]);
          }
        });
        CANON_UNROLL
        for (int i = 0; i < together; ++i) reader.scores(t, s + i) = sum(sums[i]);
      }
      std::copy_n(key.rows.row(t), form.key_dim, moving.row(t));
      reader.scores(t, t) = dot(q, key.rows.row(t), form.key_dim);
    }
  }

  /// u_t = β_t (v_t - what k_t reads), by forward substitution, a few rows at a time.
  void solve_delta_rule(const op::ScanTensors<const T>& in, View<const T> state) {
    multiply(rows(errors), rows(key.decayed), state);
    for (Index first = 0; first < length; first += product_rows) {
      const Index count = std::min<Index>(product_rows, length - first);
      multiply(errors.row_range(first, count), key.scores.row_range(first, count).columns(0, first), u, Write::Add);
      for (Index t = first; t < first + count; ++t) {
        const T beta = in.beta ? in.beta(t, 0) : 1;
        for_packs<T>(u.cols, [=, scores = key.scores.row(t), v = in.v.row(t), error = errors.row(t), u = u](
                                 Index c, auto lanes) {
          Pack<T> left = load(v + c, lanes) - load(error + c, lanes);
          for (Index s = first; s < t; ++s) left = left - load(u.row(s) + c, lanes) * scores[s];
          store(error + c, left, lanes);
          store(u.row(t) + c, left * beta, lanes);
        });
      }
    }
  }

  View<T> moving_, keys_transposed_;
};

}  // namespace canon::detail::inline CANON_ISA
