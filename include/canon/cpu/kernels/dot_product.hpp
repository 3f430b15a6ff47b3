// Products with a few rows, as in decoding. They read the weights once and as they are stored.
#pragma once

#include <canon/cpu/kernels/tile_product.hpp>
#include <canon/cpu/simd/fours.hpp>

namespace canon::detail::inline CANON_ISA {

/// Up to this many rows, reading the weights once as they are is faster than packing them.
inline constexpr Index few_rows = 12;

/// A tile is the dot products of at most this many rows of x with this many rows of w.
inline constexpr int dot_rows = vector_registers / 16 + 2;
inline constexpr int dot_outputs = 4;

/// The outputs go to every `step`th column of y.
template <int Rows, int Outputs, class T, class Stored>
[[gnu::noinline]] void dot_tile(const View<const T> x, const View<const Stored> w, const View<T> y, Index step,
                                Write write, Index fetch_distance) {
  std::array<std::array<Pack<T>, dot_outputs>, Rows> sums;
  CANON_UNROLL
  for (int r = 0; r < Rows; ++r) sums[r] = {T{0}, T{0}, T{0}, T{0}};
  for_packs<T>(x.cols, [&](Index k, auto lanes) {
    std::array<Pack<T>, Rows> left;
    CANON_UNROLL
    for (int r = 0; r < Rows; ++r) left[r] = load(x.row(r) + k, lanes);
    CANON_UNROLL
    for (int o = 0; o < Outputs; ++o) {
      fetch_ahead(w.row(o) + k, fetch_distance);
      const Pack<T> right = load_as<T>(w.row(o) + k, lanes);
      CANON_UNROLL
      for (int r = 0; r < Rows; ++r) sums[r][o] = mul_add(left[r], right, sums[r][o]);
    }
  });
  CANON_UNROLL
  for (int r = 0; r < Rows; ++r) {
    const std::array<T, 4> dots = sum_each(sums[r][0], sums[r][1], sums[r][2], sums[r][3]);
    CANON_UNROLL
    for (int o = 0; o < Outputs; ++o) y(r, o * step) = (write == Write::Add ? y(r, o * step) : 0) + dots[o];
  }
}

/// y = x·wᵀ or y += x·wᵀ. A tile takes one row from each quarter of w. The processor then fetches ahead in four long
/// streams, which read 1.4 times as fast as neighbouring rows did with the best prefetch instructions.
/// For each part of w that it reads, it fetches what lies `fetch_distance` bytes further.
template <class T, class Stored>
void multiply_dots(View<T> y, View<const T> x, View<const Stored> w, Write write, Index fetch_distance = 1024) {
  const Index quarter = w.rows / dot_outputs;
  const auto tile = [&](auto outputs, Index first) {
    for (Index r = 0; r < x.rows; r += dot_rows) {
      with_constant<dot_rows>(std::min<Index>(dot_rows, x.rows - r), [&](auto rows) {
        dot_tile<rows, decltype(outputs)::value, T, Stored>(
            x.row_range(r, rows), {w.row(first), outputs, w.cols, quarter * w.stride},
            y.row_range(r, rows).columns(first, y.cols - first), quarter, write, fetch_distance);
      });
    }
  };
  for (Index o = 0; o < quarter; ++o) tile(std::integral_constant<int, dot_outputs>{}, o);
  for (Index o = dot_outputs * quarter; o < w.rows; ++o) tile(std::integral_constant<int, 1>{}, o);
}

}  // namespace canon::detail::inline CANON_ISA
