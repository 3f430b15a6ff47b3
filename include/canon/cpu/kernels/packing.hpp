// Copying a block of a factor into the form and order in which a product reads it, in one pass.
//
// A reader is a matrix of `rows` × `cols` lanes. reader(r, c, lanes) loads a pack of them.
#pragma once

#include <canon/core/convert.hpp>
#include <canon/cpu/kernels/lookahead.hpp>
#include <canon/cpu/simd/bf16.hpp>

namespace canon::detail::inline CANON_ISA {

/// Reads stored values as T.
template <class T, class Stored>
struct Widened : View<const Stored> {
  Index fetch_distance = 0;  ///< Each load also fetches what lies this many bytes further.

  CANON_INLINE const Stored* place(Index r, Index c) const {
    fetch_ahead(this->row(r) + c, fetch_distance);
    return this->row(r) + c;
  }
  CANON_INLINE Pack<T> operator()(Index r, Index c, auto lanes) const { return load_as<T>(place(r, c), lanes); }
};

/// Reads part of a matrix through the table of formats, which is slow but needs no kernel.
template <class T>
struct Decoded {
  AnyView matrix;
  Index first_row, rows, first_col, cols;

  [[gnu::noinline]] Pack<T> operator()(Index r, Index c, Part lanes) const {
    std::array<T, Pack<T>::size> values{};
    decode_into(View<T>{values.data(), 1, lanes.count}, matrix, first_row + r, first_col + c);
    return load(values.data());
  }
  Pack<T> operator()(Index r, Index c, Whole) const { return (*this)(r, c, Part{Pack<T>::size}); }
};

/// Rounds what another reader gives to bf16.
template <class Reader>
struct Rounded : Reader {
  CANON_INLINE Pack<float> operator()(Index r, Index c, auto lanes) const {
    return from_bits(round_to_bf16(Reader::operator()(r, c, lanes)));
  }
};

/// Lane c is columns 2c and 2c + 1 of another reader, in bf16. An odd last column is paired with zero.
template <class Reader>
struct ColumnPairs {
  Reader values;
  Index rows = values.rows;
  Index cols = ceil_div(values.cols, 2);

  CANON_INLINE Pack<float> operator()(Index r, Index c, auto) const {
    if (2 * (c + size) > values.cols) return at_edge(r, c);
    if constexpr (std::same_as<Reader, Widened<float, Bf16>>) {
      Bits pairs;
      std::memcpy(&pairs, values.place(r, 2 * c), sizeof pairs);
      return from_bits(pairs);
    } else {
      return neighbour_pairs(values(r, 2 * c, Whole{}), values(r, 2 * c + size, Whole{}));
    }
  }

  [[gnu::noinline]] Pack<float> at_edge(Index r, Index c) const {
    const Index left = values.cols - 2 * c;
    return neighbour_pairs(values(r, 2 * c, Part{std::min(left, size)}),
                           left > size ? values(r, 2 * c + size, Part{left - size}) : Pack<float>(0));
  }

  static constexpr Index size = Pack<float>::size;
};

/// Row r is rows 2r and 2r + 1 of another reader, in bf16. An odd last row is paired with zeros.
template <class Reader>
struct RowPairs {
  Reader values;
  Index rows = ceil_div(values.rows, 2);
  Index cols = values.cols;

  CANON_INLINE Pack<float> operator()(Index r, Index c, auto lanes) const {
    return lane_pairs(values(2 * r, c, lanes), 2 * r + 1 < values.rows ? values(2 * r + 1, c, lanes) : Pack<float>(0));
  }
};

/// Copies a reader into panels of Width columns, which are `step` elements apart.
template <Index Width, class T>
[[gnu::noinline]] void copy_to_panels(T* panels, Index step, const auto from) {
  // A few rows at a time: one alone would write its panels to a single cache set.
  constexpr Index together = 8;
  for (Index first = 0; first < from.rows; first += together) {
    const Index end = std::min(first + together, from.rows);
    for_packs<T>(from.cols, [=](Index c, auto lanes) {
      T* panel = panels + c / Width * step + c % Width;
      for (Index r = first; r < end; ++r) store(panel + r * Width, from(r, c, lanes));
    });
  }
}

/// Copies a reader. The rows of `to` must have room for whole packs.
template <class T>
[[gnu::noinline]] void copy_lanes(const View<T> to, const auto from) {
  for (Index r = 0; r < from.rows; ++r)
    for_packs<T>(from.cols, [=](Index c, auto lanes) { store(to.row(r) + c, from(r, c, lanes)); });
}

/// Transposes the square of a reader at (r, c) into `to`, where an edge has cut it down to the shape of `to`.
template <class T>
[[gnu::noinline]] void transpose_edge(const View<T> to, const auto& from, Index r, Index c) {
  std::array<T, Pack<T>::size> row;
  for (Index i = 0; i < to.cols; ++i) {
    store(row.data(), from(r + i, c, Part{to.rows}));
    for (Index j = 0; j < to.rows; ++j) to(j, i) = row[j];
  }
}

/// The columns of `to` become the rows of a reader from `first_row` on. `to` has a row for each of its columns.
template <class T>
[[gnu::noinline, gnu::flatten]] void transpose_lanes(const View<T> to, const auto from, Index first_row = 0) {
  constexpr Index size = Pack<T>::size;
  for (Index r = 0; r < to.cols; r += size) {
    for (Index c = 0; c < to.rows; c += size) {
      if (r + size > to.cols || c + size > to.rows) {
        const View<T> rest = to.row_range(c, std::min(size, to.rows - c)).columns(r, std::min(size, to.cols - r));
        transpose_edge(rest, from, first_row + r, c);
        continue;
      }
      std::array<Pack<T>, size> square;
      CANON_UNROLL
      for (Index i = 0; i < size; ++i) square[i] = from(first_row + r + i, c, Whole{});
      transpose(square);
      CANON_UNROLL
      for (Index i = 0; i < size; ++i) store(to.row(c + i) + r, square[i]);
    }
  }
}

/// to = fromᵀ, widened to T. `to` may be larger; the rest of it is left alone.
template <class T, class Stored>
void transpose_into(View<T> to, View<Stored> from) {
  transpose_lanes(to.row_range(0, from.cols).columns(0, from.rows), Widened<T, std::remove_const_t<Stored>>{from});
}

}  // namespace canon::detail::inline CANON_ISA
