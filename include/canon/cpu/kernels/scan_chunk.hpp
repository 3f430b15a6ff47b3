// One chunk of one head of a scan, as matrix products. GLA, Gated DeltaNet and Mamba-2 all run on it.
//
// With a_t = exp(g_t), let D[t, s] = a_(s+1) ⋯ a_t, and let S be the state that enters the chunk. Then
//
//   y_t = Sᵀ(q_t ⊙ D[t, -1]) + Σ_(s≤t) (q_t · (k_s ⊙ D[t, s])) u_s
//   S'  = diag(D[last, -1]) S + Σ_s (k_s ⊙ D[last, s]) u_sᵀ
//
// Every D is a running product of factors up to 1. None is a quotient, so no decay is too strong.
#pragma once

#include <canon/cpu/kernels/scan_channel_scores.hpp>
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
  View<T> pairs;   ///< With one decay for the head, score() fills it with D[t, s], and zeros above the diagonal.
  View<T> errors;  ///< The delta rule's u before it is multiplied by β.
  View<T> u;
  std::array<T, chunk_length> beta;

  mutable LineQueue ahead;

  Chunk(Arena& arena, const op::ScanForm& scan)
      : form(scan), ahead(arena), by_channel_(arena, chunk_length, scan.key_dim) {
    for (View<T>* view : {&decay, &before, &after}) *view = decay_matrix(arena, form, chunk_length);
    for (View<T>* view : {&query.rows, &query.decayed, &key.rows, &key.decayed, &final_keys})
      *view = tiled_matrix<T>(arena, chunk_length, form.key_dim);
    for (View<T>* view : {&pairs, &query.scores, &key.scores})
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
    load_rows({.plain = key.rows, .decayed = final_keys}, in.k, 1, after);
    copy_padded(key.rows.row_range(length, chunk_length - length), {});
    load_beta(in.beta);
    has_pairs_ = false;
  }

  /// The part of load_keys() that a whole chunk with a decay for each channel needs if nothing reads from it:
  /// final_keys, D[last, -1] and β.
  [[gnu::noinline]] void load_final_keys(const op::ScanTensors<const T>& in) {
    length = chunk_length;
    T* running = before.row(length - 1);
    std::fill_n(running, before.cols, T{1});
    for (Index t = length - 1; t >= 0; --t) {
      for_padded_packs(
          final_keys.row_range(t, 1), in.k.row_range(t, 1),
          [to = final_keys.row(t), running](Index, Index c, Pack<T> k) { store(to + c, k * load(running + c)); });
      for_packs<T>(in.g.cols, [g = in.g.row(t), running](Index c, auto lanes) {
        store(running + c, load(running + c) * exp(load(g + c, lanes)));
      });
    }
    load_beta(in.beta);
  }

  void load_queries(View<const T> q) {
    load_rows({.plain = query.rows, .decayed = query.decayed}, q, static_cast<T>(form.scale), before);
    score(query);
  }

  /// u_t = β_t v_t. With the delta rule, `v` must be the errors.
  [[gnu::noinline]] void load_values(const View<const T> v) {
    for_padded_packs(rows(u), v, [to = u, betas = beta.data()](Index t, Index c, Pack<T> value) {
      store(&to(t, c), value * betas[t]);
    });
  }

  /// Finds the scores of a reader whose rows are loaded.
  [[gnu::noinline]] void score(const Reader& reader) {
    if (form.decay_per_channel)
      return by_channel_.find(rows(reader.scores), {.queries = reader.rows, .keys = key.rows, .decays = decay}, ahead);
    if (!std::exchange(has_pairs_, true)) prepare_pairs();
    multiply_lower(reader.scores, reader.rows, keys_transposed, form.key_dim);
    for (Index t = 0; t < length; ++t)
      set_product(reader.scores.row(t), reader.scores.row(t), pairs.row(t), round_up(t + 1, Tile::square));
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

  /// Finds key.decayed, which only the delta rule's backward pass needs.
  void decay_keys() const { load_rows({.plain = key.rows, .decayed = key.decayed}, rows(key.rows), 1, before); }

 private:
  struct Copies {
    View<T> plain, decayed;
  };

  void load_beta(View<const T> given) {
    for (Index t = 0; t < length; ++t) beta[t] = given && t < given.rows ? given(t, 0) : 1;
  }

  /// plain = scale · from, and decayed = plain ⊙ decays.
  [[gnu::noinline]] void load_rows(const Copies to, const View<const T> from, T scale, const View<T> decays) const {
    const Index step = form.decay_per_channel ? 1 : 0;
    for_padded_packs(rows(to.plain), from, [=](Index t, Index c, Pack<T> value) {
      const Pack<T> scaled = value * scale;
      store(&to.plain(t, c), scaled);
      store(&to.decayed(t, c), scaled * load(&decays(t, c * step)));
    });
  }

  [[gnu::noinline]] void load_decays(const View<const T> g) {
    const View<T> a = rows(decay);
    const View<T> from_start = before;
    const View<T> to_end = after;
    const auto load_pack = [=](Index t, Index c, Pack<T> log_decay) {
      const Pack<T> factor = exp(log_decay);
      store(&a(t, c), factor);
      store(&from_start(t, c), t > 0 ? load(&from_start(t - 1, c)) * factor : factor);
    };
    if (form.decay_per_channel) {
      for_padded_packs(a, g, load_pack);
    } else {
      for (Index t = 0; t < a.rows; ++t) load_pack(t, 0, t < g.rows ? g(t, 0) : 0);
    }
    for (Index c = 0; c < a.cols; c += Pack<T>::size) {
      Pack<T> running(1);
      for (Index s = a.rows - 1; s >= 0; --s) {
        store(&to_end(s, c), running);
        running = running * load(&a(s, c));
      }
    }
  }

  /// With one decay for the head, scores are products with keys_transposed, times pairs.
  void prepare_pairs() {
    transpose_tiles(keys_transposed, key.rows);
    for (Index c = 0; c < chunk_length; c += Pack<T>::size) {
      const Pack<T> s = Pack<T>::ramp(static_cast<T>(c));
      Pack<T> running(0);
      for (Index t = 0; t < length; ++t) {
        const Pack<T> on_diagonal = if_less(abs(s - static_cast<T>(t)), T{0.5}, T{1}, T{0});
        store(&pairs(t, c), running = mul_add(running, load(decay.row(t)), on_diagonal));
      }
    }
  }

  bool has_pairs_ = false;
  ChannelScores<T> by_channel_;
};

}  // namespace canon::detail::inline CANON_ISA
