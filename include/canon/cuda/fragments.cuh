// Matrices that a warp holds in its registers, and their products on tensor cores. Every side is a multiple of 16, and
// the whole warp calls each function.
#pragma once

#include <canon/cuda/tiles.cuh>

namespace canon::detail::gpu {

/// A lane's share of 16 × 16 values of 16 bits: a word from each 8 × 8 quarter, first down and then across.
using Fragment = std::array<std::uint32_t, 4>;

/// A matrix in fp32. A lane holds every eighth row, and in those two of every eight columns. Four neighbouring lanes
/// share each row.
template <int Rows, int Cols>
struct Sums {
  static constexpr int rows = Rows;
  static constexpr int cols = Cols;
  static constexpr int held_rows = Rows / 8;
  static constexpr int held_cols = Cols / 4;

  /// held[i][j] is the element at row_of(i) and col_of(j). Indices must be constants once loops are unrolled.
  std::array<std::array<float, held_cols>, held_rows> held{};

  __device__ static int row_of(int i) { return i * 8 + lane() / 4; }
  __device__ static int col_of(int j) { return j / 2 * 8 + lane() % 4 * 2 + j % 2; }

  /// Calls f(i, j) for each index of `held`.
  template <class F>
  __device__ __forceinline__ static void for_indices(F f) {
#pragma unroll
    for (int i = 0; i < held_rows; ++i) {
#pragma unroll
      for (int j = 0; j < held_cols; ++j) f(i, j);
    }
  }
  /// Calls f(row, col, value) for each of this lane's elements.
  template <class F>
  __device__ __forceinline__ void for_each(F f) {
    for_indices([&](int i, int j) { f(row_of(i), col_of(j), held[i][j]); });
  }
};

/// Combines a value over the four lanes that share a row of Sums. Each gets the result.
template <class Combine>
__device__ __forceinline__ float across_row(float value, Combine combine) {
  return lanes_reduce<4>(value, combine);
}

/// A matrix in the 16-bit type T. It is a left factor, and its transpose is a right one.
template <class T, int Rows, int Cols>
struct Fragments {
  using Scalar = T;
  static constexpr int rows = Rows;
  static constexpr int cols = Cols;

  std::array<std::array<Fragment, Cols / 16>, Rows / 16> held;
};

/// The transpose of a Tile or of Fragments, as a factor.
template <class Matrix>
struct Transposed {
  using Scalar = typename Matrix::Scalar;
  static constexpr int rows = Matrix::cols;
  static constexpr int cols = Matrix::rows;

  Matrix stored;
};

template <class Matrix>
__device__ __forceinline__ Transposed<Matrix> transposed(const Matrix& matrix) {
  return {matrix};
}

/// The 16 × 16 elements from (r, c) of a tile, whose quarters are taken first down or else first across.
template <bool Down, bool Transpose, class TileType>
__device__ __forceinline__ Fragment load_quarters(const TileType& tile, int r, int c) {
  const int second = lane() / 8 % 2 * 8;
  const int third = lane() / 16 * 8;
  return load_matrices<Transpose>(&tile(r + lane() % 8 + (Down ? second : third), c + (Down ? third : second)));
}

// The 16 × 16 elements from (r, c) of a factor, as the left or the right side of multiply_add takes them.
template <class T, int Rows, int Cols, int Stride>
__device__ __forceinline__ Fragment left_fragment(const Tile<T, Rows, Cols, Stride>& a, int r, int c) {
  return load_quarters<true, false>(a, r, c);
}
template <class T, int Rows, int Cols, int Stride>
__device__ __forceinline__ Fragment left_fragment(const Transposed<Tile<T, Rows, Cols, Stride>>& a, int r, int c) {
  return load_quarters<false, true>(a.stored, c, r);
}
template <class T, int Rows, int Cols>
__device__ __forceinline__ Fragment left_fragment(const Fragments<T, Rows, Cols>& a, int r, int c) {
  return a.held[r / 16][c / 16];
}
template <class T, int Rows, int Cols, int Stride>
__device__ __forceinline__ Fragment right_fragment(const Tile<T, Rows, Cols, Stride>& b, int r, int c) {
  return load_quarters<true, true>(b, r, c);
}
template <class T, int Rows, int Cols, int Stride>
__device__ __forceinline__ Fragment right_fragment(const Transposed<Tile<T, Rows, Cols, Stride>>& b, int r, int c) {
  return load_quarters<false, false>(b.stored, c, r);
}
template <class T, int Rows, int Cols>
__device__ __forceinline__ Fragment right_fragment(const Transposed<Fragments<T, Rows, Cols>>& b, int r, int c) {
  const Fragment& words = b.stored.held[c / 16][r / 16];
  return {words[0], words[2], words[1], words[3]};
}

/// sums += a · b
template <int Rows, int Cols, class Left, class Right>
__device__ __forceinline__ void add_product(Sums<Rows, Cols>& sums, const Left& a, const Right& b) {
  static_assert(Left::rows == Rows && Left::cols == Right::rows && Right::cols == Cols);
#pragma unroll
  for (int k = 0; k < Left::cols; k += 16) {
    std::array<Fragment, Rows / 16> left;
#pragma unroll
    for (int i = 0; i < Rows / 16; ++i) left[i] = left_fragment(a, i * 16, k);
#pragma unroll
    for (int j = 0; j < Cols / 16; ++j) {
      const Fragment right = right_fragment(b, k, j * 16);
#pragma unroll
      for (int i = 0; i < Rows / 16; ++i) {
        auto& upper = sums.held[2 * i];
        auto& lower = sums.held[2 * i + 1];
#pragma unroll
        for (int n = 0; n < 4; n += 2) {
          const int at = 4 * j + n;
          multiply_add<typename Left::Scalar>(upper[at], upper[at + 1], lower[at], lower[at + 1], left[i], right[n],
                                              right[n + 1]);
        }
      }
    }
  }
}

/// Sums as a factor.
template <class T, int Rows, int Cols>
__device__ __forceinline__ Fragments<T, Rows, Cols> rounded(const Sums<Rows, Cols>& sums) {
  Fragments<T, Rows, Cols> result;
  Sums<Rows, Cols>::for_indices([&](int i, int j) {
    if (j % 2 == 0) result.held[i / 2][j / 4][i % 2 + j % 4] = narrow_pair<T>(sums.held[i][j], sums.held[i][j + 1]);
  });
  return result;
}

/// A tile, or its transpose, in registers.
template <class Matrix>
__device__ __forceinline__ Fragments<typename Matrix::Scalar, Matrix::rows, Matrix::cols> in_registers(
    const Matrix& matrix) {
  Fragments<typename Matrix::Scalar, Matrix::rows, Matrix::cols> result;
#pragma unroll
  for (int i = 0; i < Matrix::rows / 16; ++i) {
#pragma unroll
    for (int j = 0; j < Matrix::cols / 16; ++j) result.held[i][j] = left_fragment(matrix, i * 16, j * 16);
  }
  return result;
}

/// The values of a factor, in fp32.
template <class T, int Rows, int Cols>
__device__ __forceinline__ Sums<Rows, Cols> widened(const Fragments<T, Rows, Cols>& factor) {
  Sums<Rows, Cols> result;
  Sums<Rows, Cols>::for_indices([&](int i, int j) {
    result.held[i][j] = widen_pair<T>(factor.held[i / 2][j / 4][i % 2 + j % 4 / 2 * 2])[j % 2];
  });
  return result;
}

/// Rounds sums into a tile of a 16-bit type. Other lanes may read them after a barrier.
template <class T, int Rows, int Cols, int Stride>
__device__ __forceinline__ void store(const Tile<T, Rows, Cols, Stride>& tile, const Sums<Rows, Cols>& sums) {
  Sums<Rows, Cols>::for_indices([&](int i, int j) {
    if (j % 2 == 0) store<2>(&tile(sums.row_of(i), sums.col_of(j)), {sums.held[i][j], sums.held[i][j + 1]});
  });
}

}  // namespace canon::detail::gpu
