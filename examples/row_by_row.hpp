// A Canon kernel from outside the library: y[t] = x[t] + Σ_j taps[j] ⊙ x[t - (K - 1) + j].
#pragma once

#include <algorithm>
#include <canon/core/view.hpp>

/// One sequence. x and y are [tokens, C], and taps is [K, C]. `history`, [K - 1, C], holds the inputs that came before
/// x, and is left with the latest ones.
inline void row_by_row(canon::View<const float> x, canon::View<const float> taps, canon::View<float> history,
                       canon::View<float> y) {
  using canon::Index;
  const auto input = [&](Index t) { return t < 0 ? history.row(history.rows + t) : x.row(t); };
  for (Index t = 0; t < x.rows; ++t) {
    std::copy_n(x.row(t), x.cols, y.row(t));
    for (Index lag = 0; lag < taps.rows; ++lag) {
      const float* earlier = input(t - lag);
      for (Index c = 0; c < x.cols; ++c) y(t, c) += taps(taps.rows - 1 - lag, c) * earlier[c];
    }
  }
  for (Index r = 0; r < history.rows; ++r) std::copy_n(input(x.rows - history.rows + r), x.cols, history.row(r));
}
