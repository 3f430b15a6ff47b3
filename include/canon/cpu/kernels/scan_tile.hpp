// The register tile of the chunked scans. Unlike multiply(), it lets a caller scale and add between products while the
// sums stay in registers. The scans pad their matrices to whole tiles, so there is one shape and there are no tails.
#pragma once

#include <canon/cpu/kernels/launch.hpp>
#include <canon/cpu/kernels/scan_prefetch.hpp>
#include <canon/cpu/kernels/tile_product.hpp>

// Goes before a function that loops over tiles. With all its calls inlined, a tile stays in registers.
#define CANON_TILE_LOOP [[gnu::noinline, gnu::flatten]]

namespace canon::detail::inline CANON_ISA {

/// A matrix as seen from a tile: get(r, p) is pack p of the tile's row r, which may also lie above or below the tile.
template <class T>
struct Patch {
  T* corner;
  Index row_step, pack_step;

  CANON_INLINE Pack<T> get(Index r, int p) const { return load(corner + r * row_step + p * pack_step); }
  CANON_INLINE void put(Index r, int p, Pack<T> value) const { store(corner + r * row_step + p * pack_step, value); }
  CANON_INLINE void add(Index r, int p, Pack<T> value) const { put(r, p, get(r, p) + value); }
};

template <class T>
struct ScanTile {
  static constexpr int rows = vector_registers / 4;
  static constexpr int packs = 2;
  static constexpr Index cols = packs * Pack<T>::size;
  static constexpr Index square = std::max<Index>(rows, cols);  ///< The side of the smallest square of whole tiles.

  Index row, col;  ///< Of its first element.
  std::array<std::array<Pack<T>, packs>, rows> sums;

  /// Starts at zero.
  CANON_INLINE ScanTile(Index first_row, Index first_col) : row(first_row), col(first_col) { clear(); }

  /// Calls f(value, r, p) for each pack, from the first row to the last.
  CANON_INLINE void for_each(auto f) {
    CANON_UNROLL
    for (int r = 0; r < rows; ++r) {
      CANON_UNROLL
      for (int p = 0; p < packs; ++p) f(sums[r][p], r, p);
    }
  }

  CANON_INLINE Patch<T> in(View<T> view) const {
    return {.corner = &view(row, col), .row_step = view.stride, .pack_step = Pack<T>::size};
  }
  /// For a matrix of decays or their gradients. If it is one pack wide, that pack stands for all columns.
  CANON_INLINE Patch<T> in_decays(View<T> view) const {
    return view.cols == Pack<T>::size ? Patch<T>{.corner = view.row(row), .row_step = view.stride, .pack_step = 0}
                                      : in(view);
  }

  CANON_INLINE void clear() {
    for_each([](Pack<T>& value, int, int) { value = T{0}; });
  }
  CANON_INLINE void get(Patch<T> from) {
    for_each([from](Pack<T>& value, int r, int p) { value = from.get(r, p); });
  }
  CANON_INLINE void put(Patch<T> to) {
    for_each([to](Pack<T>& value, int r, int p) { to.put(r, p, value); });
  }
  CANON_INLINE void scale(Patch<T> by) {
    for_each([by](Pack<T>& value, int r, int p) { value = value * by.get(r, p); });
  }

  /// Adds `term` times weights[r · step] to each row r.
  CANON_INLINE void add_outer(const T* weights, Index step, const std::array<Pack<T>, packs>& term) {
    for_each([&](Pack<T>& value, int r, int p) { value = mul_add(Pack<T>(weights[r * step]), term[p], value); });
  }

  /// Adds the tile's part of a·b, for the columns of `a` and the rows of `b` in `depth`. It may read up to
  /// three more of each, from the padding.
  CANON_INLINE void add_product(const Strided<T> a, const View<T> b, Range depth, LineQueue& lines) {
    constexpr int steps = 4;
    const T* left = a.data + row * a.row_step + depth.first * a.col_step;
    const T* right = b.data + depth.first * b.stride + col;
    for (Index k = 0; k < depth.count; k += steps) {
      lines.fetch_some();
      CANON_UNROLL
      for (int i = 0; i < steps; ++i, left += a.col_step, right += b.stride) {
        add_outer(left, a.row_step, {load(right), load(right + Pack<T>::size)});
      }
    }
  }
};

/// Scratch that holds whole tiles, also when it is transposed.
template <class T>
View<T> tiled_matrix(Arena& arena, Index rows, Index cols) {
  return spread_matrix<T>(arena, round_up(rows, ScanTile<T>::square), round_up(cols, ScanTile<T>::square));
}

/// Calls body(tile, lines) for the tiles of a matrix, a column of them at a time.
template <class T>
CANON_INLINE void for_tiles(View<T> matrix, LineQueue& queue, auto body) {
  LineQueue lines = queue;  // A copy stays in registers.
  for (Index col = 0; col < matrix.cols; col += ScanTile<T>::cols) {
    for (Index row = 0; row < matrix.rows; row += ScanTile<T>::rows) {
      ScanTile<T> tile(row, col);
      body(tile, lines);
    }
  }
  queue = lines;
}

/// c = a·b, where `depth` is the number of columns of `a` that count.
template <class T>
CANON_TILE_LOOP void multiply_tiles(const View<T> c, const View<T> a, const View<T> b, Index depth, LineQueue& ahead) {
  for_tiles(c, ahead, [&](ScanTile<T>& tile, LineQueue& lines) {
    tile.add_product(a, b, {.first = 0, .count = depth}, lines);
    tile.put(tile.in(c));
  });
}

/// to = fromᵀ, for matrices of whole tiles.
template <class T>
CANON_TILE_LOOP void transpose_tiles(const View<T> to, const View<T> from) {
  constexpr Index size = Pack<T>::size;
  for (Index r = 0; r < from.rows; r += size) {
    for (Index c = 0; c < from.cols; c += size) {
      std::array<Pack<T>, size> square;
      CANON_UNROLL
      for (Index i = 0; i < size; ++i) square[i] = load(&from(r + i, c));
      transpose(square);
      CANON_UNROLL
      for (Index i = 0; i < size; ++i) store(&to(c + i, r), square[i]);
    }
  }
}

/// Calls f(r, c, value) for each pack of `padded`, with the values of `from` and zeros where that has none.
template <class T>
CANON_INLINE void for_padded_packs(const View<T> padded, const std::type_identity_t<View<const T>> from, auto f) {
  const Index filled = round_up(from.cols, Pack<T>::size);
  for (Index r = 0; r < padded.rows; ++r) {
    if (r < from.rows)
      for_packs<T>(from.cols, [=, row = from.row(r)](Index c, auto lanes) { f(r, c, load(row + c, lanes)); });
    for (Index c = r < from.rows ? filled : 0; c < padded.cols; c += Pack<T>::size) f(r, c, Pack<T>(0));
  }
}

/// to = from, with zeros in the rows and columns that `from` lacks.
template <class T>
[[gnu::noinline]] void copy_padded(const View<T> to, const std::type_identity_t<View<const T>> from) {
  for_padded_packs(to, from, [to](Index r, Index c, Pack<T> value) { store(&to(r, c), value); });
}

}  // namespace canon::detail::inline CANON_ISA
