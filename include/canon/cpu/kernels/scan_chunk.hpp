// One chunk of one head of a scan, as matrix products. GLA, Gated DeltaNet and Mamba-2 all run on it.
//
// With a_t = exp(g_t), let D[t, s] = a_(s+1) ⋯ a_t, and let S be the state that enters the chunk. Then
//
//   y_t = Sᵀ(q_t ⊙ D[t, -1]) + Σ_(s≤t) (q_t · (k_s ⊙ D[t, s])) u_s
//   S'  = diag(D[last, -1]) S + Σ_s (k_s ⊙ D[last, s]) u_sᵀ
//
// Every D is a running product of factors up to 1. None is a quotient, so no decay is too strong.
#pragma once

#include <canon/cpu/kernels/scan_tile.hpp>
#include <canon/ops/scan.hpp>

namespace canon::detail::inline CANON_ISA {

inline constexpr Index chunk_length = 32;
static_assert(op::checkpoint_interval % chunk_length == 0);

/// A chunk's inputs, and all that follows from them without the state. Matrices have a row for each token, and are
/// padded to whole tiles with tokens and channels that neither write nor decay.
template <class T>
class Chunk {
 public:
  using Tile = ScanTile<T>;
  static_assert(chunk_length % Tile::square == 0);

  /// What one set of queries reads from the state and from the chunk. The delta rule reads with the keys as well.
  struct Reader {
    View<T> rows;     ///< The queries.
    View<T> decayed;  ///< Each times D[t, -1].
    View<T> scores;   ///< q_t · (k_s ⊙ D[t, s]). Above the diagonal, only the squares that it crosses are zeroed.
  };

  const op::ScanForm form;
  Index length = 0;  ///< The tokens, with their padding.
  // With one decay for the head, each row of these three is one pack that repeats it.
  View<T> decay;   ///< a_t
  View<T> before;  ///< D[t, -1]
  View<T> after;   ///< D[last, s]
  Reader query, key;
  View<T> final_keys;       ///< k_s ⊙ D[last, s]
  View<T> keys_transposed;  ///< A row for each key channel. With one decay for the head, score() fills it.
  View<T> errors;           ///< u before it is multiplied by β.
  View<T> u;
  std::array<T, chunk_length> beta;

  mutable LineQueue ahead;

  Chunk(Arena& arena, const op::ScanForm& scan) : form(scan), ahead(arena) {
    for (View<T>* view : {&decay, &before, &after}) *view = decay_matrix(arena, form, chunk_length);
    for (View<T>* view : {&query.rows, &query.decayed, &key.rows, &key.decayed, &final_keys, &moving_})
      *view = tiled_matrix<T>(arena, chunk_length, form.key_dim);
    for (View<T>* view : {&pairs_, &query.scores, &key.scores})
      *view = tiled_matrix<T>(arena, chunk_length, chunk_length);
    for (View<T>* view : {&errors, &u}) *view = tiled_matrix<T>(arena, chunk_length, form.value_dim);
    keys_transposed = tiled_matrix<T>(arena, form.key_dim, chunk_length);
  }

  static View<T> decay_matrix(Arena& arena, const op::ScanForm& form, Index rows) {
    return spread_matrix<T>(arena, rows, form.decay_per_channel ? round_up(form.key_dim, Tile::square) : Pack<T>::size);
  }

  View<T> rows(View<T> view) const { return view.row_range(0, length); }
  Range tokens() const { return {.first = 0, .count = length}; }

  /// Takes the decays, keys and β of the next tokens. The other steps come after this.
  void load_keys(const op::ScanTensors<const T>& in) {
    length = round_up(in.k.rows, Tile::rows);
    load_decays(in.g);
    copy_padded(key.rows, in.k);
    apply_decays(final_keys, key.rows, after);
    for (Index t = 0; t < length; ++t) beta[t] = in.beta && t < in.beta.rows ? in.beta(t, 0) : 1;
    has_pairs_ = false;
  }

  void load_queries(View<const T> q) {
    copy_padded(rows(query.rows), q, static_cast<T>(form.scale));
    apply_decays(query.decayed, query.rows, before);
    score(query);
  }

  /// Finds u without the delta rule.
  void load_values(View<const T> v) {
    copy_padded(rows(errors), v);
    scale_errors();
  }
  /// Finds u from the errors.
  void scale_errors() {
    for (Index t = 0; t < length; ++t) set_scaled(u.row(t), beta[t], errors.row(t), u.cols);
  }

  /// Finds the scores of a reader whose rows are loaded.
  [[gnu::noinline]] void score(const Reader& reader) {
    if (form.decay_per_channel) return score_by_channel(reader);
    if (!std::exchange(has_pairs_, true)) prepare_pairs();
    multiply_lower(reader.scores, reader.rows, keys_transposed, form.key_dim);
    for (Index t = 0; t < length; ++t)
      set_product(reader.scores.row(t), reader.scores.row(t), pairs_.row(t), round_up(t + 1, Tile::square));
  }

  /// c = a·b, for the squares of tiles that lie on the diagonal of `c` or below it.
  void multiply_lower(View<T> c, View<T> a, View<T> b, Index depth) const {
    for (Index first = 0; first < length; first += Tile::square) {
      const Index count = length - first;
      multiply_tiles(c.row_range(first, count).columns(first, Tile::square), a.row_range(first, count),
                     b.columns(first, Tile::square), depth, ahead);
    }
  }

  /// Finds errors_t = v_t - Sᵀ(k_t ⊙ D[t, -1]) - Σ_(s<t) key.scores[t, s] u_s, and u, by forward substitution. It
  /// needs the keys' scores, and Sᵀk_t in u.
  CANON_TILE_LOOP void solve_delta_rule(View<const T> v) {
    copy_padded(rows(errors), v);
    for_tiles(rows(u), ahead, [&](Tile& read, LineQueue& lines) {
      const Patch<T> to_errors = read.in(errors);
      const Patch<T> to_u = read.in(u);
      const View<T> scores = key.scores.row_range(read.row, Tile::rows).columns(read.row, Tile::rows);
      const T* betas = beta.data() + read.row;
      read.get(to_u);
      read.scale(read.in_decays(before));
      read.add_product(key.scores, u, {.first = 0, .count = read.row}, lines);
      read.for_each([&](Pack<T>& value, int t, int p) {
        CANON_UNROLL
        for (int s = 0; s < t; ++s) value = mul_add(Pack<T>(scores(t, s)), read.sums[s][p], value);
        const Pack<T> error = to_errors.get(t, p) - value;
        to_errors.put(t, p, error);
        to_u.put(t, p, value = error * betas[t]);
      });
    });
  }

  /// to = from ⊙ decays
  [[gnu::noinline]] void apply_decays(const View<T> to, const View<T> from, const View<T> decays) const {
    const Index step = form.decay_per_channel ? 1 : 0;
    for (Index t = 0, count = length; t < count; ++t) {
      for (Index c = 0; c < to.cols; c += Pack<T>::size)
        store(&to(t, c), load(&from(t, c)) * load(&decays(t, c * step)));
    }
  }

 private:
  [[gnu::noinline]] void load_decays(View<const T> g) {
    const Index size = decay.cols;
    if (form.decay_per_channel) {
      copy_padded(rows(decay), g);
    } else {
      for (Index t = 0; t < length; ++t) store(decay.row(t), Pack<T>(t < g.rows ? g(t, 0) : 0));
    }
    const View<T> a = rows(decay);
    const View<T> from_start = before;
    const View<T> to_end = after;
    for (Index c = 0; c < size; c += Pack<T>::size) {
      Pack<T> running(1);
      for (Index t = 0; t < a.rows; ++t) {
        const Pack<T> factor = exp(load(&a(t, c)));
        store(&a(t, c), factor);
        store(&from_start(t, c), running = running * factor);
      }
      running = T{1};
      for (Index s = a.rows - 1; s >= 0; --s) {
        store(&to_end(s, c), running);
        running = running * load(&a(s, c));
      }
    }
  }

  /// With one decay for the head, scores are products with keys_transposed, times pairs_.
  void prepare_pairs() {
    transpose_tiles(keys_transposed, key.rows);
    for (Index c = 0; c < chunk_length; c += Pack<T>::size) {
      const Pack<T> s = Pack<T>::ramp(static_cast<T>(c));
      Pack<T> running(0);
      for (Index t = 0; t < length; ++t) {
        const Pack<T> on_diagonal = if_less(abs(s - static_cast<T>(t)), T{0.5}, T{1}, T{0});
        store(&pairs_(t, c), running = mul_add(running, load(decay.row(t)), on_diagonal));
      }
    }
  }

  /// With a decay for each channel the scores are no matrix product. The keys decay a step at a time instead.
  void score_by_channel(const Reader& reader) {
    constexpr int together = 4;
    const View<T> moving = moving_;
    copy_padded(moving, {});
    copy_padded(reader.scores, {});
    for (Index t = 0; t < length; ++t) {
      const T* a = decay.row(t);
      const T* q = reader.rows.row(t);
      for (Index s = 0; s < t; s += together) {
        std::array<Pack<T>, together> sums;
        CANON_UNROLL
        for (Pack<T>& total : sums) total = T{0};
        for (Index c = 0; c < moving.cols; c += Pack<T>::size) {
          const Pack<T> factor = load(a + c);
          const Pack<T> left = load(q + c);
          CANON_UNROLL
          for (int i = 0; i < together; ++i) {
            const Pack<T> decayed = load(moving.row(s + i) + c) * factor;
            store(moving.row(s + i) + c, decayed);
            sums[i] = mul_add(left, decayed, sums[i]);
          }
        }
        CANON_UNROLL
        for (int i = 0; i < together; ++i) reader.scores(t, s + i) = sum(sums[i]);
      }
      set_scaled(moving.row(t), T{1}, key.rows.row(t), moving.cols);
      reader.scores(t, t) = dot(q, key.rows.row(t), form.key_dim);
    }
  }

  View<T> pairs_;  ///< D[t, s] if there is one decay for the head, and zero above the diagonal.
  bool has_pairs_ = false;
  View<T> moving_;
};

}  // namespace canon::detail::inline CANON_ISA
