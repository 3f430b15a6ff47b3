// The backward pass through one Chunk. States and their gradients are transposed here, with a row for each value
// channel. Most products can then read them as they lie, and a decay or a sum for each key channel is a pack.
#pragma once

#include <canon/cpu/kernels/scan_chunk.hpp>

namespace canon::detail::inline CANON_ISA {

template <class T>
class ChunkBackward {
 public:
  // The results, padded like the chunk's matrices.
  View<T> dq;  ///< Of q times the form's scale.
  View<T> dk;
  View<T> du;
  View<T> dlog;  ///< Of g. With one decay for the head, each row is one pack whose lanes add up to it.

  ChunkBackward(Arena& arena, const Chunk<T>& chunk) : chunk_(chunk) {
    const op::ScanForm& form = chunk.form;
    for (View<T>* view : {&dq, &dk}) *view = tiled_matrix<T>(arena, chunk_length, form.key_dim);
    for (View<T>* view : {&du, &dy_, &dread_}) *view = tiled_matrix<T>(arena, chunk_length, form.value_dim);
    for (View<T>* view : {&dlog, &from_front_}) *view = Chunk<T>::decay_matrix(arena, form, chunk_length + 1);
    dscores_ = tiled_matrix<T>(arena, chunk_length, chunk_length);
    by_value_ = tiled_matrix<T>(arena, form.value_dim, chunk_length);
  }

  /// Row t of `to` becomes Sᵀk_t, for the keys that are in the chunk's keys_transposed.
  void read_with_keys(View<T> to, View<T> state) const {
    multiply_tiles(by_value_.columns(0, round_up(chunk_.length, Tile::square)), state, chunk_.keys_transposed,
                   chunk_.form.key_dim, chunk_.ahead);
    transpose_tiles(to, by_value_);
  }

  /// Finds the state after the chunk.
  CANON_TILE_LOOP void advance(View<T> next, View<T> state) const {
    for_tiles(next, chunk_.ahead, [&](Tile& tile, LineQueue& lines) {
      const Patch<T> old = tile.in(state);
      tile.add_product(transposed(chunk_.u), chunk_.final_keys, chunk_.tokens(), lines);
      const auto decay = whole_decay(tile);
      tile.for_each([&](Pack<T>& value, int r, int p) { value = mul_add(old.get(r, p), decay[p], value); });
      tile.put(tile.in(next));
    });
  }

  /// The chunk is loaded, and `state` is the one before it. Finds the results, and turns `dstate` from the gradient
  /// of the state after the chunk into that of the state before it.
  void run(View<T> state, View<const T> dy, View<T> dstate) {
    copy_padded(chunk_.rows(dy_), dy);
    transpose_tiles(chunk_.keys_transposed, chunk_.final_keys);
    read_with_keys(du, dstate);
    through_writes();

    copy_padded(from_front_, {});
    through_final_keys(dstate);
    transpose_tiles(by_value_, chunk_.u);
    if (chunk_.form.decay_per_channel) {
      through_queries_by_channel(state);
    } else {
      copy_padded(dlog, {});
      through_reader(chunk_.query, dy_, state);
    }
    if (chunk_.form.delta_rule) {
      chunk_.decay_keys();
      through_reader(chunk_.key, dread_, state);
    }
    through_state(state, dstate);
    sum_decay_gradients();
  }

 private:
  using Tile = ScanTile<T>;
  using Reader = Chunk<T>::Reader;
  using Row = std::array<Pack<T>, Tile::packs>;

  /// D[last, -1] for the columns of a tile of the state.
  CANON_INLINE Row whole_decay(const Tile& tile) const {
    const Patch<T> before = Tile(chunk_.length - 1, tile.col).in_decays(chunk_.before);
    return {before.get(0, 0), before.get(0, 1)};
  }

  /// Completes du, which holds the share of the next state. With the delta rule, u_s also reaches what later keys
  /// read, whose gradient is dread_t = -β_t du_t. So the last rows come first.
  CANON_TILE_LOOP void through_writes() {
    const Index length = chunk_.length;
    for_tiles(chunk_.rows(du), chunk_.ahead, [&](Tile& tile, LineQueue& lines) {
      const Index first = tile.row = length - Tile::rows - tile.row;
      tile.get(tile.in(du));
      tile.add_product(transposed(chunk_.query.scores), dy_, {.first = first, .count = length - first}, lines);
      if (chunk_.form.delta_rule) {
        const Index end = first + Tile::rows;
        tile.add_product(transposed(chunk_.key.scores), dread_, {.first = end, .count = length - end}, lines);
        const View<T> scores = chunk_.key.scores.row_range(first, Tile::rows).columns(first, Tile::rows);
        const Patch<T> to_dread = tile.in(dread_);
        const T* betas = chunk_.beta.data() + first;
        CANON_UNROLL
        for (int t = Tile::rows - 1; t >= 0; --t) {
          const Row dread{tile.sums[t][0] * -betas[t], tile.sums[t][1] * -betas[t]};
          tile.for_each([&](Pack<T>& value, int s, int p) {
            if (s < t) value = mul_add(Pack<T>(scores(t, s)), dread[p], value);
            if (s == t) to_dread.put(t, p, dread[p]);
          });
        }
      }
      tile.put(tile.in(du));
    });
  }

  /// Starts dk with the share of the next state. The decays after token s touch its key, which from_front_ notes.
  CANON_TILE_LOOP void through_final_keys(View<T> dstate) {
    for_tiles(chunk_.rows(dk), chunk_.ahead, [&](Tile& tile, LineQueue& lines) {
      tile.add_product(chunk_.u, dstate, {.first = 0, .count = chunk_.form.value_dim}, lines);
      tile.scale(tile.in_decays(chunk_.after));
      const Patch<T> keys = tile.in(chunk_.key.rows);
      const Patch<T> terms = tile.in_decays(from_front_);
      tile.put(tile.in(dk));
      tile.for_each([&](Pack<T>& value, int s, int p) { terms.add(s + 1, p, value * keys.get(s, p)); });
    });
  }

  /// For one decay for the head. Given `dread`, the gradient of what `reader` read from the state and from the chunk,
  /// finds dq if the queries read, and adds to dk and dlog. by_value_ holds the transpose of u.
  CANON_TILE_LOOP void through_reader(const Reader& reader, View<T> dread, View<T> state) {
    const bool keys_read = &reader == &chunk_.key;
    chunk_.multiply_lower(dscores_, dread, by_value_, chunk_.form.value_dim);
    through_pairs(reader.scores);
    // A key reads before its own token writes.
    for (Index t = 0; t < chunk_.length && keys_read; ++t) dscores_(t, t) = 0;
    for_tiles(chunk_.rows(dk), chunk_.ahead, [&](Tile& tile, LineQueue& lines) {
      tile.add_product(dread, state, {.first = 0, .count = chunk_.form.value_dim}, lines);
      tile.scale(tile.in_decays(chunk_.before));
      const Patch<T> queries = tile.in(reader.rows);
      const Patch<T> to_dlog = tile.in_decays(dlog);
      CANON_UNROLL
      for (int t = 0; t < Tile::rows; ++t)
        to_dlog.add(t, 0, mul_add(tile.sums[t][0], queries.get(t, 0), tile.sums[t][1] * queries.get(t, 1)));
      tile.add_product(dscores_, chunk_.key.rows, {.first = 0, .count = tile.row + Tile::rows}, lines);
      if (!keys_read) {
        tile.put(tile.in(dq));
        tile.clear();
      }
      tile.add_product(transposed(dscores_), reader.rows, {.first = tile.row, .count = chunk_.length - tile.row},
                       lines);
      tile.for_each([to = tile.in(dk)](Pack<T>& value, int s, int p) { to.add(s, p, value); });
    });
  }

  /// Adds the share of each D[t, s] to dlog, and turns dscores_ into the gradient of q_t · k_s. A token's own key has
  /// not decayed, and keeping it out of dlog spares a difference of large, equal terms.
  CANON_INLINE void through_pairs(const View<T> scores) const {
    for (Index c = 0; c < chunk_.length; c += Pack<T>::size) {
      const Pack<T> s = Pack<T>::ramp(static_cast<T>(c));
      Pack<T> column_sums(0);
      for (Index t = c / Tile::square * Tile::square; t < chunk_.length; ++t) {
        const Pack<T> gradient = load(&dscores_(t, c));
        const Pack<T> share = if_less(s, static_cast<T>(t), gradient * load(&scores(t, c)), T{0});
        add_to(dlog.row(t), share, Whole{});
        column_sums = column_sums + share;
        store(&dscores_(t, c), gradient * load(&chunk_.pairs(t, c)));
      }
      std::array<T, Pack<T>::size> lanes;
      store(lanes.data(), column_sums);
      for (Index i = 0; i < Pack<T>::size; ++i) dlog(c + i, 0) -= lanes[i];
    }
  }

  /// As through_reader() for the queries, but with a decay for each channel. It starts dlog.
  CANON_TILE_LOOP void through_queries_by_channel(View<T> state) {
    chunk_.multiply_lower(dscores_, dy_, by_value_, chunk_.form.value_dim);
    for_tiles(chunk_.rows(dk), chunk_.ahead, [&](Tile& tile, LineQueue& lines) {
      tile.add_product(dy_, state, {.first = 0, .count = chunk_.form.value_dim}, lines);
      add_earlier_keys(tile);
      // The diagonal stays out of dlog, as in through_pairs().
      const T* diagonal = &dscores_(tile.row, tile.row);
      const Index diagonal_step = dscores_.stride + 1;
      const Patch<T> queries = tile.in(chunk_.query.rows);
      const Patch<T> keys = tile.in(chunk_.key.rows);
      const Patch<T> to_dlog = tile.in(dlog);
      tile.for_each([&, to = tile.in(dq)](Pack<T>& value, int t, int p) {
        to_dlog.put(t, p, value * queries.get(t, p));
        to.put(t, p, mul_add(Pack<T>(diagonal[t * diagonal_step]), keys.get(t, p), value));
      });
      tile.clear();
      add_later_queries(tile, queries);
      tile.for_each([&, to = tile.in(dk)](Pack<T>& value, int s, int p) {
        to_dlog.put(s, p, to_dlog.get(s, p) - value * keys.get(s, p));
        to.add(s, p, mul_add(Pack<T>(diagonal[s * diagonal_step]), queries.get(s, p), value));
      });
    });
  }

  /// Row t becomes row_t ⊙ D[t, -1] + Σ_(s<t) dscores[t, s] k_s ⊙ D[t, s]. All terms first decay as far as the tile,
  /// and Horner's rule then takes them through its tokens. Tokens are counted from the tile's first.
  CANON_INLINE void add_earlier_keys(Tile& tile) const {
    const Patch<T> keys = tile.in(chunk_.key.rows);
    const Patch<T> decay = tile.in(chunk_.decay);
    const View<T> dscores = dscores_.row_range(tile.row, Tile::rows).columns(tile.row, Tile::rows);
    if (tile.row > 0) {
      const Patch<T> before = tile.in(chunk_.before);
      tile.for_each([&](Pack<T>& value, int, int p) { value = value * before.get(-1, p); });
    }
    Row running{T{1}, T{1}};
    for (Index s = -1; s >= -tile.row; --s) {
      tile.add_outer(&dscores(0, s), dscores.stride, {keys.get(s, 0) * running[0], keys.get(s, 1) * running[1]});
      running = {running[0] * decay.get(s, 0), running[1] * decay.get(s, 1)};
    }
    CANON_UNROLL
    for (int s = 0; s < Tile::rows; ++s) {
      tile.for_each([&](Pack<T>& value, int t, int p) {
        if (t >= s) value = value * decay.get(s, p);
        if (t > s) value = mul_add(Pack<T>(dscores(t, s)), keys.get(s, p), value);
      });
    }
  }

  /// Row s goes from zero to Σ_(t>s) dscores[t, s] q_t ⊙ D[t, s], in the same way.
  CANON_INLINE void add_later_queries(Tile& tile, Patch<T> queries) const {
    const Patch<T> decay = tile.in(chunk_.decay);
    const View<T> dscores = dscores_.row_range(tile.row, Tile::rows).columns(tile.row, Tile::rows);
    Row running{T{1}, T{1}};
    for (Index t = Tile::rows; t < chunk_.length - tile.row; ++t) {
      running = {running[0] * decay.get(t, 0), running[1] * decay.get(t, 1)};
      tile.add_outer(dscores.row(t), 1, {queries.get(t, 0) * running[0], queries.get(t, 1) * running[1]});
    }
    CANON_UNROLL
    for (int t = Tile::rows - 1; t > 0; --t) {
      tile.for_each([&](Pack<T>& value, int s, int p) {
        if (s < t) value = mul_add(Pack<T>(dscores(t, s)), queries.get(t, p), value) * decay.get(t, p);
      });
    }
  }

  /// Takes dstate to before the chunk. All the chunk's decays touch the state, which the first row of from_front_
  /// notes.
  CANON_TILE_LOOP void through_state(View<T> state, View<T> dstate) {
    for_tiles(dstate, chunk_.ahead, [&](Tile& tile, LineQueue& lines) {
      const Patch<T> values = tile.in(state);
      const Patch<T> gradient = tile.in(dstate);
      tile.add_product(transposed(dy_), chunk_.query.decayed, chunk_.tokens(), lines);
      if (chunk_.form.delta_rule) tile.add_product(transposed(dread_), chunk_.key.decayed, chunk_.tokens(), lines);
      const Row decay = whole_decay(tile);
      Row total{T{0}, T{0}};
      tile.for_each([&](Pack<T>& value, int r, int p) {
        const Pack<T> later = gradient.get(r, p);
        total[p] = mul_add(later, values.get(r, p), total[p]);
        value = mul_add(later, decay[p], value);
      });
      tile.put(gradient);
      const Patch<T> terms = Tile(0, tile.col).in_decays(from_front_);
      for (int p = 0; p < Tile::packs; ++p) terms.add(0, p, total[p] * decay[p]);
    });
  }

  /// Until now dlog[t] was the gradient of g_0 + ⋯ + g_t, and from_front_[t] that of g_t + ⋯ + g_last.
  [[gnu::noinline]] void sum_decay_gradients() {
    const View<T> total = chunk_.rows(dlog);
    const View<T> terms = from_front_;
    for (Index c = 0; c < total.cols; c += Pack<T>::size) {
      Pack<T> running(0);
      for (Index t = total.rows - 1; t >= 0; --t) store(&total(t, c), running = running + load(&total(t, c)));
      running = T{0};
      for (Index t = 0; t < total.rows; ++t) add_to(&total(t, c), running = running + load(&terms(t, c)), Whole{});
    }
  }

  const Chunk<T>& chunk_;
  View<T> dy_, dread_, dscores_, from_front_;
  View<T> by_value_;  ///< Scratch with a row for each value channel, and a column for each token.
};

}  // namespace canon::detail::inline CANON_ISA
