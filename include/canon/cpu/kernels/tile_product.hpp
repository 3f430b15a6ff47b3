// Products of matrices that are already in cache. They neither pack nor allocate.
//
// These are written by hand because Eigen's product allocates its packing buffers, cannot read 16-bit weights, and
// repacks on every call, which is most of the time for the small tiles of attention and the scans.
#pragma once

#include <canon/core/arena.hpp>
#include <canon/cpu/kernels/lookahead.hpp>
#include <canon/cpu/kernels/packing.hpp>
#include <canon/cpu/products.hpp>
#include <canon/cpu/simd/math.hpp>

namespace canon::detail::inline CANON_ISA {

/// A register tile is this many rows by this many packs.
inline constexpr int product_rows = 6;
inline constexpr int product_packs = vector_registers / 8;
template <class T>
inline constexpr Index product_cols = product_packs * Pack<T>::size;

/// A tile fetches one line ahead in this many steps, which is about every 50 cycles.
inline constexpr Index steps_per_fetch = 16 / product_packs;

/// A right factor whose columns come in panels of product_cols, `step` elements apart.
template <class T>
struct Panels {
  const T* data;
  Index stride, step;
};

template <class T>
Strided<std::remove_const_t<T>> transposed(View<T> view) {
  Strided<std::remove_const_t<T>> result(view);
  std::swap(result.rows, result.cols);
  std::swap(result.row_step, result.col_step);
  return result;
}

template <class T>
View<T> spread_matrix(Arena& arena, Index rows, Index cols) {
  return arena.matrix<T>(rows, spread_stride<T>(cols)).columns(0, cols);
}

template <class T, bool Bf16Pairs, int Rows, int Packs, class Lanes>
[[gnu::noinline]] void register_tile(const T* a, Index row_step, Index col_step, Index depth, const T* b,
                                     Index b_stride, T* c, Index c_stride, Write write, Lanes lanes, Lookahead* ahead) {
  std::array<std::array<Pack<T>, Packs>, Rows> sums;
  CANON_UNROLL
  for (int r = 0; r < Rows; ++r) {
    CANON_UNROLL
    for (int p = 0; p < Packs; ++p) {
      if (p * Pack<T>::size % line_size<T> == 0) __builtin_prefetch(c + r * c_stride + p * Pack<T>::size);
      sums[r][p] = T{0};
    }
  }
  for (Index k = 0; k < depth; ++k, a += col_step, b += b_stride) {
    if (k % steps_per_fetch == 0 && ahead != nullptr) ahead->fetch_one();
    std::array<Pack<T>, Packs> right;
    CANON_UNROLL
    for (int p = 0; p < Packs; ++p) right[p] = load(b + p * Pack<T>::size, lanes);
    CANON_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Pack<T> left(a[r * row_step]);
      CANON_UNROLL
      for (int p = 0; p < Packs; ++p) {
        if constexpr (Bf16Pairs) {
          sums[r][p] = mul_add_bf16(left, right[p], sums[r][p]);
        } else {
          sums[r][p] = mul_add(left, right[p], sums[r][p]);
        }
      }
    }
  }
  CANON_UNROLL
  for (int r = 0; r < Rows; ++r) {
    CANON_UNROLL
    for (int p = 0; p < Packs; ++p) {
      T* to = c + r * c_stride + p * Pack<T>::size;
      store(to, write == Write::Add ? load(to, lanes) + sums[r][p] : sums[r][p], lanes);
    }
  }
}

/// c = a·b or c += a·b. With Bf16Pairs, each lane of both factors is a pair of bf16.
template <bool Bf16Pairs = false, class T>
[[gnu::noinline]] void multiply_panels(View<T> c, const Strided<T>& a, const Panels<T>& b, Write write,
                                       Lookahead* ahead) {
  for (Index r = 0, height = 0; r < c.rows; r += height) {
    // Two tiles of four rows keep more products in flight than one of six and one of two.
    const Index left = c.rows - r;
    height =
        left > product_rows && left < Index{2} * product_rows ? (left + 1) / 2 : std::min<Index>(left, product_rows);
    with_constant<product_rows>(height, [&](auto rows) {
      const auto tile = [&]<class Lanes>(auto packs, const T* from, Index col, Lanes lanes) {
        register_tile<T, Bf16Pairs, decltype(rows)::value, packs, Lanes>(a.data + r * a.row_step, a.row_step,
                                                                         a.col_step, a.cols, from, b.stride,
                                                                         c.row(r) + col, c.stride, write, lanes, ahead);
      };
      Index offset = 0;
      Index col = 0;
      for (; col + product_cols<T> <= c.cols; col += product_cols<T>, offset += b.step) {
        tile(std::integral_constant<int, product_packs>{}, b.data + offset, col, Whole{});
      }
      const Index packs = (c.cols - col) / Pack<T>::size;
      if (packs > 0)
        with_constant<product_packs - 1>(packs, [&](auto count) { tile(count, b.data + offset, col, Whole{}); });
      const Index done = packs * Pack<T>::size;
      if (col + done < c.cols) {
        tile(std::integral_constant<int, 1>{}, b.data + offset + done, col + done, Part{c.cols - col - done});
      }
    });
  }
}

/// c = a·b or c += a·b
template <class T>
void multiply(View<T> c, std::type_identity_t<Strided<T>> a, std::type_identity_t<View<const T>> b,
              Write write = Write::Overwrite, Lookahead* ahead = nullptr) {
  // A panel of b at a time, which then stays in the level-1 cache beside a.
  for (Index col = 0; col < c.cols; col += product_cols<T>) {
    multiply_panels(c.columns(col, std::min(product_cols<T>, c.cols - col)), a, {b.data + col, b.stride, 0}, write,
                    ahead);
  }
}

}  // namespace canon::detail::inline CANON_ISA
