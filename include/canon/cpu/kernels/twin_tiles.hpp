// The loops of the Canon operation on bf16 and fp16. A tile is `tile_rows` rows of a twin, and sums in float.
//
// Tiles reach their rows through pointers. A row that does not exist points to zeros, or to scratch if it is written,
// so the same loops serve the start and the end of a sequence.
#pragma once

#include <canon/cpu/kernels/convolution.hpp>
#include <canon/cpu/simd/sixteen_bits.hpp>

namespace canon::detail::inline CANON_ISA {

/// Some columns of a sequence, from row 0, and of the history that comes before it.
template <class T>
struct PaddedRows {
  View<T> rows{}, before{};
  T* outside = nullptr;  ///< Stands for every other row.

  T* operator[](Index t) const {
    if (t >= 0) return t < rows.rows ? rows.row(t) : outside;
    return before.rows + t >= 0 ? before.row(before.rows + t) : outside;
  }
  /// Sets `to` to the rows from `first` on.
  void list(std::span<T*> to, Index first) const {
    for (T*& row : to) row = (*this)[first++];
  }
  std::array<T*, tile_rows> tile(Index first) const {
    std::array<T*, tile_rows> to;
    list(to, first);
    return to;
  }
};

/// Pack 0 or 1 of the twin at column c.
template <class Lanes>
struct TwinPack {
  Index c;
  int pack;
  Lanes lanes;

  CANON_INLINE Pack<float> of(const auto* row) const { return load_from_twin(row + c, pack, lanes); }

  /// Of each of the first `Count` rows.
  template <int Count = tile_rows>
  CANON_INLINE std::array<Pack<float>, Count> of_each(const auto* const* rows) const {
    std::array<Pack<float>, Count> column;
    CANON_UNROLL
    for (int r = 0; r < Count; ++r) column[r] = of(rows[r]);
    return column;
  }
};

/// The taps and the bias of some columns in float, or their gradients. They lie in the order that tiles take them.
template <SixteenBits T>
class TwinTaps {
 public:
  TwinTaps(Arena& arena, Index taps, Index most_cols)
      : taps_(taps), values_(arena.take<float>((taps + 1) * round_up(most_cols, twin_size))) {}

  Index count() const { return taps_; }
  /// Tap j of a pack. The bias counts as the tap after the last.
  CANON_INLINE float* at(const auto& place, Index j) const {
    return values_ + place.c * (taps_ + 1) + (place.pack * (taps_ + 1) + j) * Pack<float>::size;
  }

  void load(const Convolution<T>& conv) const {
    for (Index j = 0; j <= taps_; ++j) {
      const T* row = j < taps_ ? conv.taps.row(j) : conv.bias.data;
      const float skip = j == taps_ - 1 ? conv.skip : 0;
      for_twins(conv.taps.cols, [&](Index c, auto lanes) {
        for (const int pack : {0, 1}) {
          const TwinPack<decltype(lanes)> place{.c = c, .pack = pack, .lanes = lanes};
          store(at(place, j), (row != nullptr ? place.of(row) : Pack<float>(0)) + skip);
        }
      });
    }
  }
  void clear(Index cols) const { std::fill_n(values_, (taps_ + 1) * round_up(cols, twin_size), 0.0F); }

  /// Adds tap j to a row of a gradient.
  void add_to(float* row, Index cols, Index j) const {
    for (Index c = 0; c < cols; c += twin_size) {
      const float* first = at(TwinPack<Whole>{.c = c, .pack = 0, .lanes = {}}, j);
      const float* second = at(TwinPack<Whole>{.c = c, .pack = 1, .lanes = {}}, j);
      const std::array<float, twin_size> ordered = in_order<T>(first, second);
      add_scaled(row + c, 1.0F, ordered.data(), std::min(twin_size, cols - c));
    }
  }

 private:
  Index taps_;
  float* values_;
};

/// One pack of each row of a tile.
using TileColumn = std::array<Pack<float>, tile_rows>;

/// Writes a tile's rows, taking column(place, group) for each TwinPack. `group` is a constant that divides K, and is
/// the number of taps that share their loads.
template <class Out, class T>
CANON_INLINE void write_tiles(const std::array<Out*, tile_rows> out, Index cols, Index taps, Index row,
                              const TilesAhead<T> ahead, const auto column) {
  const auto write = [=]<class Lanes>(Index c, Lanes lanes, auto group) {
    const TileColumn first = column(TwinPack<Lanes>{.c = c, .pack = 0, .lanes = lanes}, group);
    const TileColumn second = column(TwinPack<Lanes>{.c = c, .pack = 1, .lanes = lanes}, group);
    ahead.fetch(row, c);
    CANON_UNROLL
    for (int r = 0; r < tile_rows; ++r) store_twin(out[r] + c, first[r], second[r], lanes);
  };
  Index c = 0;
  for (; taps % 4 == 0 && c + twin_size <= cols; c += twin_size) write(c, Whole{}, std::integral_constant<int, 4>{});
  for_twins(cols - c, [=](Index rest, auto lanes) { write(c + rest, lanes, std::integral_constant<int, 1>{}); });
}

/// u for a tile. `x` lists its rows, after the K - 1 before them.
template <int Group, class T>
CANON_INLINE TileColumn convolved_column(const TwinTaps<T>& taps, const T* const* x, const auto place) {
  TileColumn u;
  u.fill(load(taps.at(place, taps.count())));
  for (Index j = 0; j < taps.count(); j += Group) {
    const auto window = place.template of_each<tile_rows + Group - 1>(x + j);
    CANON_UNROLL
    for (int i = 0; i < Group; ++i) {
      const Pack<float> w = load(taps.at(place, j + i));
      CANON_UNROLL
      for (int r = 0; r < tile_rows; ++r) u[r] = mul_add(w, window[r + i], u[r]);
    }
  }
  return u;
}

/// Returns dx plus what the convolution gives a tile of inputs `x`, and adds their share to `gradients`. `e` lists the
/// gradients of u for the tile's rows and the K - 1 after them.
template <int Group, class T>
CANON_INLINE TileColumn gradient_column(const TwinTaps<T>& taps, const TwinTaps<T>& gradients, const auto* const* e,
                                        const TileColumn& x, TileColumn dx, const auto place) {
  for (Index lag = 0; lag < taps.count(); lag += Group) {
    const auto window = place.template of_each<tile_rows + Group - 1>(e + lag);
    CANON_UNROLL
    for (int i = 0; i < Group; ++i) {
      const Index j = taps.count() - 1 - (lag + i);
      const Pack<float> w = load(taps.at(place, j));
      Pack<float> dw = load(gradients.at(place, j));
      CANON_UNROLL
      for (int r = 0; r < tile_rows; ++r) {
        dx[r] = mul_add(w, window[r + i], dx[r]);
        dw = mul_add(x[r], window[r + i], dw);
      }
      store(gradients.at(place, j), dw);
    }
  }
  return dx;
}

}  // namespace canon::detail::inline CANON_ISA
