// What the attention kernels share: where keys are, and the scores of one tile.
//
// A tile's rows are keys and its columns are queries. The softmax then runs down the columns, a pack of queries at a
// time, and keys and values are the left factor of every product, so they need no transposing.
#pragma once

#include <canon/core/finite.hpp>
#include <canon/cpu/kernels/dot_product.hpp>
#include <canon/cpu/kernels/launch.hpp>
#include <canon/ops/attention.hpp>

namespace canon::detail::inline CANON_ISA {

template <class T>
inline constexpr Index query_block = std::max<Index>(32, product_cols<T>);
inline constexpr Index key_block = 96;

/// How attention multiplies its tiles, unless a matrix unit does.
template <class T>
struct ExactMultiplier {
  explicit ExactMultiplier(Arena& /*arena*/) {}
  void operator()(View<T> c, const Strided<T>& a, View<const T> b, Write write, Lookahead* ahead = nullptr) const {
    multiply(c, a, b, write, ahead);
  }
};

/// The rows of the block of queries that starts at token `t`. It is empty at the end of the sequence.
template <class T>
Sequence queries_from(Sequence sequence, Index t) {
  return {sequence.first + t, std::min(query_block<T>, sequence.length - t)};
}

/// Copies a block of one head's rows to their place in `buffer`, from row `t` on. Where they lie, at the stride of all
/// heads, they crowd into a few cache sets.
template <class T>
void gather(View<T> buffer, Index t, View<const T> rows) {
  assign(buffer.row_range(t, rows.rows), rows);
}

/// A block of one head's queries, which is the unit of work and of fetching ahead.
struct HeadBlock {
  Sequence rows;
  Index head;

  /// Its part of a tensor in which `group` heads of queries share each head.
  template <class T>
  View<T> in(View<T> tensor, Index head_dim, Index group = 1) const {
    return rows.length > 0 ? head_of(tensor, rows, head / group, head_dim) : View<T>{};
  }
};

/// The block after the one at token `t`. After the last comes the first of `next_head`, unless that is past `heads`.
template <class T>
HeadBlock block_after(Sequence sequence, Index t, Index head, Index next_head, Index heads) {
  if (t + query_block<T> < sequence.length)
    return {.rows = queries_from<T>(sequence, t + query_block<T>), .head = head};
  return {.rows = queries_from<T>(sequence, next_head < heads ? 0 : sequence.length), .head = next_head};
}

/// The keys and values of one head of one sequence: `start` earlier ones in a ring, then those of this call.
template <class T>
struct KeyValues {
  View<const T> k, v;
  View<const T> cached_k{}, cached_v{};
  Index start = 0;

  /// Calls body(position, keys, values) for blocks of at most `block` that cover positions `first` up to `end`.
  void for_blocks(Index first, Index end, Index block, const auto& body) const {
    for (Index p = std::max<Index>(first, 0), count = 0; p < end; p += count) {
      const bool cached = p < start;
      const Index row = cached ? p % cached_k.rows : p - start;
      count = std::min({block, end - p, cached ? std::min(start - p, cached_k.rows - row) : block});
      body(p, (cached ? cached_k : k).row_range(row, count), (cached ? cached_v : v).row_range(row, count));
    }
  }

  /// Calls body(position, keys, values, skipped) for the tiles of `count` queries from position `first`. The first
  /// `skipped` queries come before all of the tile's keys, and are left out of it.
  void for_tiles(Index first, Index count, Index span, const auto& body) const {
    constexpr Index half = 32;
    const Index oldest = first - span + 1;
    for (Index skipped = 0; skipped < count; skipped += half) {
      for_blocks(skipped == 0 ? oldest : first + skipped, first + std::min(count, skipped + half), key_block,
                 [&](Index position, auto keys, auto values) { body(position, keys, values, skipped); });
    }
  }
};

/// The scale, span and slope of one head.
template <class T>
struct HeadRule {
  T scale;
  Index span;
  T slope;

  HeadRule(const op::AttentionInputs<T>& in, Index head)
      : scale(1 / std::sqrt(static_cast<T>(in.head_dim))), span(in.rule.span(head)),
        slope(static_cast<T>(in.rule.slope(head, in.heads()))) {}

  /// Applies the mask and the slope to a tile whose first query is `ahead` positions after its first key.
  void apply(View<T> scores, Index ahead) const {
    const Pack<T> masked(-hidden_infinity<T>());
    for (Index key = 0; key < scores.rows; ++key) {
      const Index nearest = ahead - key;
      if (slope == 0 && nearest >= 0 && nearest + scores.cols <= span) continue;
      // In columns, not distances, which could be too large for T to hold exactly.
      const auto column = [&](Index distance) {
        return static_cast<T>(std::clamp<Index>(distance - nearest, 0, scores.cols));
      };
      const Pack<T> first = column(0);
      const Pack<T> end = column(span);
      for (Index c = 0; c < scores.cols; c += Pack<T>::size) {
        const Pack<T> columns = Pack<T>::ramp(static_cast<T>(c));
        const Pack<T> score = load(&scores(key, c)) - (columns + static_cast<T>(nearest)) * slope;
        store(&scores(key, c), if_less(columns, first, masked, if_less(columns, end, score, masked)));
      }
    }
  }
};

/// Returns scale · rowsᵀ in `buffer`, with zero columns up to a whole number of packs.
template <class T>
View<T> transposed_block(View<T> buffer, View<const T> rows, T scale) {
  const View<T> block = buffer.columns(0, round_up(rows.rows, Pack<T>::size));
  transpose_into(block, rows);
  if (block.cols > rows.rows) fill(block.columns(rows.rows, block.cols - rows.rows), T{0});
  for (Index r = 0; r < block.rows && scale != 1; ++r) set_scaled(block.row(r), scale, block.row(r), block.cols);
  return block;
}

}  // namespace canon::detail::inline CANON_ISA
