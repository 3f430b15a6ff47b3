// The innermost loops of dynamic taps in low rank. A register tile holds the taps m[i][p] of product_rows tokens i at
// product_packs lags p, for one pack of channels. They are used straight from the registers.
#pragma once

#include <canon/cpu/kernels/tile_product.hpp>

namespace canon::detail::inline CANON_ISA {

template <class T>
using TapRegisters = std::array<std::array<Pack<T>, product_packs>, product_rows>;

/// Row i is basis[0] + Σ_r codes[i, r] · basis[r], with r from 1. `codes` is [product_rows, depth], and `basis` is
/// [depth, product_cols].
template <class T>
CANON_INLINE TapRegisters<T> form_taps(const T* codes, const T* basis, Index depth) {
  TapRegisters<T> m;
  CANON_UNROLL
  for (int i = 0; i < product_rows; ++i) {
    CANON_UNROLL
    for (int p = 0; p < product_packs; ++p) m[i][p] = load(basis + p * Pack<T>::size);
  }
  for (Index r = 1; r < depth; ++r) {
    std::array<Pack<T>, product_packs> pattern;
    CANON_UNROLL
    for (int p = 0; p < product_packs; ++p) pattern[p] = load(basis + r * product_cols<T> + p * Pack<T>::size);
    CANON_UNROLL
    for (int i = 0; i < product_rows; ++i) {
      const Pack<T> code(codes[i * depth + r]);
      CANON_UNROLL
      for (int p = 0; p < product_packs; ++p) m[i][p] = mul_add(code, pattern[p], m[i][p]);
    }
  }
  return m;
}

/// Channel c onward of rows that are given by their addresses, from product_packs - 1 before a tile's first token.
template <class T>
class TapWindow {
 public:
  CANON_INLINE TapWindow(const T* const* rows, Index c, auto lanes) {
    CANON_UNROLL
    for (int i = -before; i < product_rows; ++i) packs_[before + i] = load(rows[i] + c, lanes);
  }
  CANON_INLINE Pack<T> operator[](int token) const { return packs_[before + token]; }

 private:
  static constexpr int before = product_packs - 1;
  std::array<Pack<T>, before + product_rows> packs_;
};

/// y[t] += Σ_p m[t][p] ⊙ x[t - p], for the tile that starts at token `first`. `x` and `y` list rows.
template <class T>
struct ForwardTile {
  const T* const* x;
  T* const* y;
  Index channel;
  bool overwrites;

  CANON_INLINE void operator()(Index first, const TapRegisters<T>& m, auto lanes) const {
    const TapWindow<T> inputs(x + first, channel, lanes);
    CANON_UNROLL
    for (int i = 0; i < product_rows; ++i) {
      Pack<T> total = m[i][0] * inputs[i];
      CANON_UNROLL
      for (int p = 1; p < product_packs; ++p) total = mul_add(m[i][p], inputs[i - p], total);
      T* to = y[first + i] + channel;
      store(to, overwrites ? total : total + load(to, lanes), lanes);
    }
  }
};

/// dx[t - p] += m[t][p] ⊙ dy[t] and g[t][p] = dy[t] ⊙ x[t - p], likewise.
template <class T>
struct BackwardTile {
  const T* const* x;
  const T* const* dy;
  T* const* dx;
  T* g;  ///< [tokens, product_cols]
  Index channel;
  bool overwrites;  ///< Only dx of the tile's own tokens, and not that of earlier ones.

  CANON_INLINE void operator()(Index first, const TapRegisters<T>& m, auto lanes) const {
    std::array<Pack<T>, product_rows> incoming;
    CANON_UNROLL
    for (int i = 0; i < product_rows; ++i) incoming[i] = load(dy[first + i] + channel, lanes);
    CANON_UNROLL
    for (int row = 1 - product_packs; row < product_rows; ++row) {
      T* to = dx[first + row] + channel;
      Pack<T> total = row >= 0 && overwrites ? Pack<T>(0) : load(to, lanes);
      CANON_UNROLL
      for (int p = 0; p < product_packs; ++p) {
        if (row + p >= 0 && row + p < product_rows) total = mul_add(m[row + p][p], incoming[row + p], total);
      }
      store(to, total, lanes);
    }
    const TapWindow<T> inputs(x + first, channel, lanes);
    CANON_UNROLL
    for (int i = 0; i < product_rows; ++i) {
      CANON_UNROLL
      for (int p = 0; p < product_packs; ++p)
        store(g + (first + i) * product_cols<T> + p * Pack<T>::size, incoming[i] * inputs[i - p]);
    }
  }
};

/// A tile of dcodes is one pack wide, so it needs more rows than product_rows to keep the multipliers busy.
inline constexpr int code_tile_rows = 2 * product_rows;

/// dcodes += g · patterns, for code_tile_rows rows of g and one pack of codes. `patterns` is [product_cols, that pack].
template <class T>
[[gnu::noinline]] void add_code_tile(T* dcodes, Index stride, const T* g, const T* patterns) {
  std::array<Pack<T>, code_tile_rows> sums;
  CANON_UNROLL
  for (int i = 0; i < code_tile_rows; ++i) sums[i] = load(dcodes + i * stride);
  for (Index c = 0; c < product_cols<T>; ++c) {
    const Pack<T> pattern = load(patterns + c * Pack<T>::size);
    CANON_UNROLL
    for (int i = 0; i < code_tile_rows; ++i) sums[i] = mul_add(Pack<T>(g[i * product_cols<T> + c]), pattern, sums[i]);
  }
  CANON_UNROLL
  for (int i = 0; i < code_tile_rows; ++i) store(dcodes + i * stride, sums[i]);
}

}  // namespace canon::detail::inline CANON_ISA
