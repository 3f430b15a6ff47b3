// The loops of the Canon operation: one pass over memory, with a window of rows in registers.
#pragma once

#include <canon/core/sequences.hpp>
#include <canon/cpu/kernels/launch.hpp>
#include <canon/cpu/kernels/lookahead.hpp>
#include <canon/cpu/kernels/streaming.hpp>
#include <canon/cpu/simd/math.hpp>

namespace canon::detail::inline CANON_ISA {

/// A tile is this many rows of one cache line. More rows than this evict each other at strides of a power of two.
inline constexpr int tile_rows = 4;

/// Rows to write.
template <class T>
struct Output {
  using Tile = std::array<std::array<Pack<T>, line_packs<T>>, tile_rows>;

  View<T> view;
  Stores stores = Stores::Cached;

  /// The column of the tile that comes after `done` of `cols`.
  Index column(Index done, Index cols) const { return stores == Stores::Falling ? cols - line_size<T> - done : done; }

  /// Absent if the stores bypass the caches.
  RowsAhead<T> ahead(Index distance) const {
    return stores == Stores::Cached ? RowsAhead<T>(view, distance) : RowsAhead<T>();
  }

  /// A line at a time: streaming stores are ten times slower when lines are left half written.
  CANON_INLINE void put(Index t, Index c, const Tile& tile) const {
    CANON_UNROLL
    for (int r = 0; r < tile_rows; ++r) {
      T* line = view.row(t + r) + c;
      if (stores != Stores::Cached) {
        CANON_UNROLL
        for (int p = 0; p < line_packs<T>; ++p) stream(line + p * Pack<T>::size, tile[r][p]);
      } else {
        CANON_UNROLL
        for (int p = 0; p < line_packs<T>; ++p) store(line + p * Pack<T>::size, tile[r][p]);
      }
    }
  }
};

/// The columns beside the tiles take one line of each row, a pattern that the processor does not fetch ahead.
template <class T>
CANON_INLINE void prefetch_below(View<T> view, Index row, Index column) {
  constexpr Index distance = 6;
  if (row + distance < view.rows) __builtin_prefetch(view.row(row + distance) + column);
}

/// What a loop over tiles fetches for later ones, a tile of each tensor for each of its own. Rows count from the first
/// that the loop is given. A tensor that is in cache, or is streamed to, is left out.
template <class T>
struct TilesAhead {
  RowsAhead<T> x{}, dy{}, output{};

  CANON_INLINE void fetch(Index row, Index line) const {
    if (x) x.template fetch<tile_rows>(row, line);
    if (dy) dy.template fetch<tile_rows>(row, line);
    if (output) output.template fetch<tile_rows>(row, line);
  }
};

/// Calls f with the number of taps as a constant if it is 2 to 4, and says whether it did.
bool with_taps(Index taps, auto f) {
  if (taps < 2 || taps > 4) return false;
  taps == 4   ? f(std::integral_constant<int, 4>{})
  : taps == 3 ? f(std::integral_constant<int, 3>{})
              : f(std::integral_constant<int, 2>{});
  return true;
}

/// Some columns of one sequence. The loops take it by value, which tells the compiler that no store changes it.
template <class T>
struct Convolution {
  View<const T> x, taps, bias, history;
  Accum<T> skip;  ///< Added to the last tap. Without an activation, that is all a residual takes.

  template <class Op>
  Convolution(const Op& op, Sequence sequence, Range columns)
      : x(op.x.row_range(sequence.first, sequence.length).columns(columns.first, columns.count)),
        taps(op.taps.columns(columns.first, columns.count)), bias(op.bias.columns(columns.first, columns.count)),
        history(slot_rows(op.history, sequence.slot, taps.rows - 1).columns(columns.first, columns.count)),
        skip(op.residual && !op.silu ? 1 : 0) {}

  /// Input row t, which is in the history if t is negative. Null stands for zeros.
  const T* input(Index t) const { return t >= 0 ? x.row(t) : history ? history.row(history.rows + t) : nullptr; }
  /// The columns that tiles cover.
  Index tiled_cols() const { return x.cols / line_size<T> * line_size<T>; }

  CANON_INLINE Pack<T> tap(Index j, Index count, Index c, auto lanes) const {
    const Pack<T> w = load(taps.row(j) + c, lanes);
    return j == count - 1 ? w + skip : w;
  }
};

/// A prologue or an epilogue that changes nothing. Each is called for the pack at row t and column c of a sequence.
struct Unchanged {
  CANON_INLINE auto operator()(Index /*t*/, Index /*c*/, auto /*lanes*/, auto value) const { return value; }
};

template <int K, class T>
[[gnu::flatten]] void convolve_tiles(const Convolution<T> conv, Range rows, const Output<T> out, Index out_first,
                                     const TilesAhead<T> ahead, const auto prologue, const auto finish) {
  const Index cols = conv.tiled_cols();
  for (Index t = rows.first; t < rows.end(); t += tile_rows) {
    for (Index done = 0; done < cols; done += line_size<T>) {
      const Index line = out.column(done, cols);
      typename Output<T>::Tile tile;
      CANON_UNROLL
      for (int p = 0; p < line_packs<T>; ++p) {
        const Index c = line + p * Pack<T>::size;
        std::array<Pack<T>, tile_rows + K - 1> window;
        CANON_UNROLL
        for (int i = 0; i < tile_rows + K - 1; ++i) {
          const Index s = t - (K - 1) + i;
          window[i] = prologue(s, c, Whole{}, load(conv.x.row(s) + c));
        }
        const Pack<T> bias = load_or(T{0}, conv.bias.data, c, Whole{});
        CANON_UNROLL
        for (int r = 0; r < tile_rows; ++r) tile[r][p] = bias;
        CANON_UNROLL
        for (int j = 0; j < K; ++j) {
          const Pack<T> w = conv.tap(j, K, c, Whole{});
          CANON_UNROLL
          for (int r = 0; r < tile_rows; ++r) tile[r][p] = mul_add(w, window[r + j], tile[r][p]);
        }
      }
      ahead.fetch(t - out_first, line);
      finish(t, line, tile);
      out.put(t - out_first, line, tile);
    }
  }
}

/// Any row with any number of taps, from column `first`. It rounds exactly as the tiles do.
template <class T>
[[gnu::noinline]] void convolve_row(const Convolution<T> conv, Index t, Index first, T* u, const auto prologue) {
  const Index taps = conv.taps.rows;
  const T* start = conv.bias.data;
  for (Index j = conv.history ? 0 : std::max<Index>(taps - 1 - t, 0); j < taps; j += 4, start = u) {
    with_constant<4>(std::min<Index>(taps - j, 4), [&](auto count) {
      std::array<const T*, count> x;
      for (int i = 0; i < count; ++i) x[i] = conv.input(t - (taps - 1) + j + i);
      for_packs<T>(conv.x.cols - first, [=](Index offset, auto lanes) {
        const Index c = first + offset;
        Pack<T> total = load_or(T{0}, start, c, lanes);
        CANON_UNROLL
        for (int i = 0; i < decltype(count)::value; ++i) {
          const Index s = t - (taps - 1) + j + i;
          const Pack<T> input = load(x[i] + c, lanes);
          total = mul_add(conv.tap(j + i, taps, c, lanes), s < 0 ? input : prologue(s, c, lanes, input), total);
        }
        store(u + c, total, lanes);
      });
    });
  }
}

/// Writes epilogue(t, c, lanes, u) for the given rows, the first of them to row 0 of `out`. The inputs are
/// prologue(t, c, lanes, x), apart from those in the history.
template <class T, class Epilogue = Unchanged, class Prologue = Unchanged>
[[gnu::noinline]] void convolve(const Convolution<T>& conv, Range rows, Output<T> out, const TilesAhead<T>& ahead,
                                const Epilogue epilogue = {}, const Prologue prologue = {}) {
  constexpr bool plain = std::same_as<Epilogue, Unchanged>;
  Range tiled{std::clamp(conv.taps.rows - 1, rows.first, rows.end())};
  with_taps(conv.taps.rows, [&](auto taps) {
    tiled.count = (rows.end() - tiled.first) / tile_rows * tile_rows;
    convolve_tiles<taps>(conv, tiled, out, rows.first, ahead, prologue,
                         [=](Index t, Index line, typename Output<T>::Tile& tile) {
                           if constexpr (!plain) {
                             CANON_UNROLL
                             for (int r = 0; r < tile_rows; ++r) {
                               CANON_UNROLL
                               for (int p = 0; p < line_packs<T>; ++p) {
                                 tile[r][p] = epilogue(t + r, line + p * Pack<T>::size, Whole{}, tile[r][p]);
                               }
                             }
                           }
                         });
  });
  for (Index t = rows.first; t < rows.end(); ++t) {
    const Index first = t >= tiled.first && t < tiled.end() ? conv.tiled_cols() : 0;
    if (first == conv.x.cols) continue;
    prefetch_below(conv.x, t, first);
    prefetch_below(out.view, t - rows.first, first);
    T* u = out.view.row(t - rows.first);
    convolve_row(conv, t, first, u, prologue);
    if constexpr (!plain) {
      for_packs<T>(conv.x.cols - first, [=](Index c, auto lanes) {
        store(u + first + c, epilogue(t, first + c, lanes, load(u + first + c, lanes)), lanes);
      });
    }
  }
}

/// The taps and their gradients for a strip of columns, interleaved line by line. As separate rows they fall in the
/// same cache sets as the tensors, which makes the backward pass take half as long again.
template <class T>
class PackedTaps {
 public:
  /// The elements that this many columns take.
  static constexpr Index size(Index cols) { return 8 * cols; }

  explicit PackedTaps(T* memory) : values_(memory) {}

  /// Zeroes the gradients. Does nothing for more than four taps, which have no tiles.
  void load(const Convolution<T>& conv) {
    taps_ = conv.taps.rows <= 4 ? conv.taps.rows : 0;
    cols_ = conv.tiled_cols();
    for_each([&](Index j, Index c) {
      store(tap(j, c), conv.tap(j, taps_, c, Whole{}));
      store(gradient(j, c), Pack<T>(0));
    });
  }

  T* tap(Index j, Index c) { return &values_[(c / line_size<T> * 8 + j) * line_size<T> + c % line_size<T>]; }
  T* gradient(Index j, Index c) { return tap(4 + j, c); }

  void add_gradients_to(View<T> dtaps) {
    for_each([&](Index j, Index c) { add_to(dtaps.row(j) + c, detail::load(gradient(j, c)), Whole{}); });
  }

 private:
  void for_each(auto f) const {
    for (Index j = 0; j < taps_; ++j) {
      for (Index c = 0; c < cols_; c += Pack<T>::size) f(j, c);
    }
  }

  T* values_;
  Index taps_ = 0, cols_ = 0;
};

/// The backward pass of a Convolution, given e, the gradient of u. Input row s reaches rows s to s + K - 1 of u, so
/// one window of e gives both dx[s] and that row's share of dtaps.
template <class T>
struct ConvolutionBackward {
  Convolution<T> conv;
  View<const T> e;  ///< Starts at row `e_first` of the sequence. Rows after its last are zero.
  Index e_first;
  Output<T> dx;
  View<T> dtaps;

  [[gnu::noinline]] void apply(Range rows, PackedTaps<T>& packed, const TilesAhead<T>& ahead) const {
    Range tiled{rows.first};
    with_taps(conv.taps.rows, [&](auto taps) {
      tiled.count =
          std::clamp<Index>(e_first + e.rows - (taps - 1) - rows.first, 0, rows.count) / tile_rows * tile_rows;
      apply_tiles<taps>(*this, tiled, packed, ahead);
      for_packs<T>(conv.x.cols - conv.tiled_cols(),
                   [&](Index c, auto lanes) { apply_column<taps>(*this, tiled, conv.tiled_cols() + c, lanes); });
    });
    for (Index s = tiled.end(); s < rows.end(); ++s) {
      std::fill_n(dx.view.row(s), conv.x.cols, T{0});
      add_row(s, dx.view.row(s));
    }
  }

  /// Adds the gradient of input row s, which may be in the history, to `to` unless that is null.
  [[gnu::noinline]] void add_row(Index s, T* to) const {
    const Index taps = conv.taps.rows;
    const Index count = conv.x.cols;
    const T* x = conv.input(s);
    for (Index t = std::max<Index>(s, 0); t < std::min(s + taps, e_first + e.rows); ++t) {
      const Index j = taps - 1 - (t - s);
      const T* row = e.row(t - e_first);
      if (dtaps && x != nullptr) add_product(dtaps.row(j), row, x, count);
      if (to == nullptr) continue;
      add_product(to, row, conv.taps.row(j), count);
      if (t == s && conv.skip != 0) add_scaled(to, conv.skip, row, count);
    }
  }

 private:
  /// One pack of the columns beside the tiles.
  template <int K>
  static void apply_column(const ConvolutionBackward self, Range rows, Index c, auto lanes) {
    std::array<Pack<T>, K> dw;
    dw.fill(T{0});
    for (Index s = rows.first; s < rows.end(); ++s) {
      prefetch_below(self.conv.x, s, c);
      prefetch_below(self.e, s - self.e_first + K, c);
      prefetch_below(self.dx.view, s, c);
      const Pack<T> x = load(&self.conv.x(s, c), lanes);
      Pack<T> total(0);
      CANON_UNROLL
      for (int lag = 0; lag < K; ++lag) {
        const Pack<T> e = load(&self.e(s - self.e_first + lag, c), lanes);
        total = mul_add(self.conv.tap(K - 1 - lag, K, c, lanes), e, total);
        dw[lag] = mul_add(x, e, dw[lag]);
      }
      store(&self.dx.view(s, c), total, lanes);
    }
    for (int lag = 0; lag < K && self.dtaps; ++lag) add_to(&self.dtaps(K - 1 - lag, c), dw[lag], lanes);
  }

  template <int K>
  static void apply_tiles(const ConvolutionBackward self, Range rows, PackedTaps<T>& packed,
                          const TilesAhead<T> ahead) {
    const Index cols = self.conv.tiled_cols();
    for (Index s = rows.first; s < rows.end(); s += tile_rows) {
      T* const first_tap = packed.tap(0, 0);
      for (Index done = 0; done < cols; done += line_size<T>) {
        const Index line = self.dx.column(done, cols);
        T* taps = first_tap + PackedTaps<T>::size(line);
        typename Output<T>::Tile tile;
        CANON_UNROLL
        for (int p = 0; p < line_packs<T>; ++p) {
          const Index c = line + p * Pack<T>::size;
          std::array<Pack<T>, tile_rows + K - 1> window;
          std::array<Pack<T>, tile_rows> x;
          CANON_UNROLL
          for (int i = 0; i < tile_rows + K - 1; ++i) window[i] = load(self.e.row(s - self.e_first + i) + c);
          CANON_UNROLL
          for (int r = 0; r < tile_rows; ++r) x[r] = load(self.conv.x.row(s + r) + c);
          CANON_UNROLL
          for (int lag = 0; lag < K; ++lag) {
            T* tap = taps + (K - 1 - lag) * line_size<T> + p * Pack<T>::size;
            const Pack<T> w = load(tap);
            Pack<T> dw = load(tap + 4 * line_size<T>);
            CANON_UNROLL
            for (int r = 0; r < tile_rows; ++r) {
              tile[r][p] = lag == 0 ? w * window[r] : mul_add(w, window[r + lag], tile[r][p]);
              dw = mul_add(x[r], window[r + lag], dw);
            }
            store(tap + 4 * line_size<T>, dw);
          }
        }
        ahead.fetch(s - rows.first, line);
        self.dx.put(s, line, tile);
      }
    }
  }
};

}  // namespace canon::detail::inline CANON_ISA
