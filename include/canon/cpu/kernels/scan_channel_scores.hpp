// The scores within a chunk of a scan that has a decay for each channel. With D as in scan_chunk.hpp,
//
//   scores[t, s] = Σ_c q_t[c] k_s[c] D[t, s][c]        for s ≤ t, and zero otherwise
//
// This is no matrix product. But for a block of tokens that starts at b, and any s before it, D[t, s] is
// D[t, b - 1] ⊙ D[b - 1, s]. So the block's queries decay from its start, and the earlier keys decay up to there.
#pragma once

#include <canon/cpu/kernels/scan_tile.hpp>

namespace canon::detail::inline CANON_ISA {

template <class T>
class ChannelScores {
 public:
  /// Each has a row for each token, and is padded to whole tiles.
  struct Inputs {
    View<T> queries, keys, decays;
  };

  ChannelScores(Arena& arena, Index tokens, Index channels)
      : keys_(tiled_matrix<T>(arena, tokens, channels)), queries_(spread_matrix<T>(arena, block + 1, keys_.cols)) {}

  /// `scores` has a row for each token.
  CANON_TILE_LOOP void find(const View<T> scores, const Inputs in, LineQueue& ahead) const {
    copy_padded(scores, {});
    for (Index t = 0; t < scores.rows; t += block) {
      const View<T> rows = scores.row_range(t, block);
      within_block(rows.columns(t, block), in, t);
      for (Index s = 0; s < t; s += keys_together) with_earlier_keys(rows, s, ahead);
    }
  }

 private:
  static constexpr int block = 4;
  static constexpr int keys_together = vector_registers / 8;
  static_assert(ScanTile<T>::rows % block == 0 && block % keys_together == 0);

  /// Scores the block that starts at token `first` against itself. Fills queries_, and adds its keys to keys_.
  CANON_INLINE void within_block(const View<T> scores, const Inputs& in, Index first) const {
    const View<T> keys = keys_.row_range(first, block);
    const View<T> queries = queries_;
    std::array<std::array<Pack<T>, block>, block> sums{};
    for (Index c = 0; c < keys.cols; c += Pack<T>::size) {
      std::array<Pack<T>, block> key;
      Pack<T> running(1);
      CANON_UNROLL
      for (int t = 0; t < block; ++t) {
        const Pack<T> decay = load(&in.decays(first + t, c));
        const Pack<T> query = load(&in.queries(first + t, c));
        key[t] = load(&in.keys(first + t, c));
        running = running * decay;
        store(&queries(t, c), query * running);
        CANON_UNROLL
        for (int s = 0; s <= t; ++s) {
          if (s < t) key[s] = key[s] * decay;
          sums[t][s] = mul_add(query, key[s], sums[t][s]);
        }
      }
      store(&queries(block, c), running);
      CANON_UNROLL
      for (int s = 0; s < block; ++s) store(&keys(s, c), key[s]);
    }
    CANON_UNROLL
    for (int t = 0; t < block; ++t) {
      CANON_UNROLL
      for (int s = 0; s <= t; ++s) scores(t, s) = sum(sums[t][s]);
    }
  }

  /// Scores the block against a few keys from token `first`, which then decay to its end.
  CANON_INLINE void with_earlier_keys(const View<T> scores, Index first, LineQueue& ahead) const {
    const View<T> keys = keys_.row_range(first, keys_together);
    const View<T> queries = queries_;
    std::array<std::array<Pack<T>, keys_together>, block> sums{};
    ahead.fetch_some();
    for (Index c = 0; c < keys.cols; c += Pack<T>::size) {
      std::array<Pack<T>, keys_together> key;
      CANON_UNROLL
      for (int s = 0; s < keys_together; ++s) key[s] = load(&keys(s, c));
      CANON_UNROLL
      for (int t = 0; t < block; ++t) {
        const Pack<T> query = load(&queries(t, c));
        CANON_UNROLL
        for (int s = 0; s < keys_together; ++s) sums[t][s] = mul_add(query, key[s], sums[t][s]);
      }
      const Pack<T> decay = load(&queries(block, c));
      CANON_UNROLL
      for (int s = 0; s < keys_together; ++s) store(&keys(s, c), key[s] * decay);
    }
    CANON_UNROLL
    for (int t = 0; t < block; ++t) {
      CANON_UNROLL
      for (int s = 0; s < keys_together; ++s) scores(t, first + s) = sum(sums[t][s]);
    }
  }

  View<T> keys_;     ///< Those before the block, decayed up to its start.
  View<T> queries_;  ///< The block's, decayed from its start. One more row has the decay over the whole block.
};

}  // namespace canon::detail::inline CANON_ISA
