// Canon a block of rows at a time, for the fusions.
#pragma once

#include <canon/cpu/kernels/convolution.hpp>
#include <canon/cpu/kernels/tile_product.hpp>
#include <canon/ops/canon.hpp>

namespace canon::detail::inline CANON_ISA {

inline constexpr Index block_rows = Index{2} * tile_rows;

/// Some rows of one sequence.
struct RowBlock {
  Sequence sequence;
  Range rows;            ///< Counted from the start of the sequence.
  bool follows = false;  ///< This thread has just done the block_rows before them.

  Index first_row() const { return sequence.first + rows.first; }
  template <class T>
  View<T> of(View<T> view) const {
    return view.row_range(first_row(), rows.count);
  }
  template <class T>
  View<T> of(View<T> view, Range columns) const {
    return of(view).columns(columns.first, columns.count);
  }
  /// Where the next block lies in a view, from column `first`.
  template <class T>
  RowsAhead<std::remove_const_t<T>> next_in(View<T> view, Index first = 0) const {
    return {view.columns(first, view.cols - first), first_row() + block_rows};
  }
  /// With up to `count` more rows, as far as the sequence goes.
  RowBlock with_following(Index count) const {
    return {sequence, {rows.first, std::min(rows.count + count, sequence.length - rows.first)}};
  }
};

/// Calls body(block) in order for blocks that cover `rows` of a Canon operation.
void for_blocks(const auto& op, Range rows, const auto& body) {
  for (Index i = 0; i < op.sequences.count(); ++i) {
    const Sequence sequence = op.sequences.at(i, op.x.rows);
    const Index first = std::max<Index>(rows.first - sequence.first, 0);
    const Index end = std::min(rows.end() - sequence.first, sequence.length);
    for (Index t = first; t < end; t += block_rows)
      body(RowBlock{sequence, {t, std::min(block_rows, end - t)}, t > first});
  }
}

/// The backward pass for a strip of columns. A block of dx needs the gradient e of its own outputs and of the K - 1
/// after them, so a window keeps those last rows for the next block.
template <class T>
class RollingBackward {
 public:
  RollingBackward(Arena& arena, const op::CanonBackward<T>& op, Index most_cols)
      : op_(op), kept_(op.taps.rows - 1), window_(spread_matrix<T>(arena, block_rows + kept_, most_cols)),
        packed_(arena.take<T>(PackedTaps<T>::size(most_cols))) {}

  /// `dtaps` and `dbias` have all the operation's columns, and are added to.
  void start(Range columns, View<T> dtaps, View<T> dbias) {
    columns_ = columns;
    window_.cols = columns.count;
    dtaps_ = dtaps.columns(columns.first, columns.count);
    dbias_ = op_.dbias ? dbias.data + columns.first : nullptr;
    packed_.load(Convolution<T>(op_, Sequence{}, columns));
  }
  void finish() { packed_.add_gradients_to(dtaps_); }

  /// Rows whose e the caller must now write, and where.
  struct Missing {
    RowBlock block;
    View<T> e;
  };

  Missing roll(const RowBlock& block) {
    const Index needed = block.with_following(kept_).rows.count;
    const Index held = block.follows ? std::min(kept_, needed) : 0;
    assign(window_.row_range(0, held), window_.row_range(block_rows, held));
    fill(window_.row_range(needed, block.rows.count + kept_ - needed), T{0});
    return {{block.sequence, {block.rows.first + held, needed - held}}, window_.row_range(held, needed - held)};
  }

  /// For the block that was rolled to.
  void apply(View<const T> x, View<T> dx, const TilesAhead<T>& ahead) {
    apply(x, window_.row_range(0, x.rows + kept_), dx, ahead);
  }

  /// For any block, from an e that the caller holds. Rows after its last are zero.
  void apply(View<const T> x, View<const T> e, View<T> dx, const TilesAhead<T>& ahead) {
    Convolution<T> conv(op_, Sequence{}, columns_);
    conv.x = x;
    ConvolutionBackward<T>{conv, e, 0, {dx}, dtaps_}.apply({0, x.rows}, packed_, ahead);
    for (Index r = 0; r < x.rows && dbias_ != nullptr; ++r) add_scaled(dbias_, T{1}, e.row(r), x.cols);
  }

 private:
  const op::CanonBackward<T>& op_;
  Index kept_;
  View<T> window_;
  PackedTaps<T> packed_;
  Range columns_;
  View<T> dtaps_;
  T* dbias_ = nullptr;
};

}  // namespace canon::detail::inline CANON_ISA
