// Matrices of a fixed size in shared memory, and their copies from and to global memory.
#pragma once

#include <canon/cuda/block.cuh>

namespace canon::detail::gpu {

/// Rows are padded by 16 bytes, so the eight rows that ldmatrix reads together lie in different banks.
template <class T, int Rows, int Cols, int Stride = Cols + widest<T>>
struct Tile {
  using Scalar = T;
  static constexpr int rows = Rows;
  static constexpr int cols = Cols;
  static constexpr int bytes = Rows * Stride * static_cast<int>(sizeof(T));

  T* data;

  __device__ T& operator()(int r, int c) const { return data[r * Stride + c]; }

  /// The R × C elements from (row, col).
  template <int R, int C>
  __device__ Tile<T, R, C, Stride> part(int row, int col) const {
    return {&(*this)(row, col)};
  }
};

/// Hands out a block's shared memory from its start, for a kernel that Launch::tiles queued.
class TileCursor {
 public:
  __device__ TileCursor() : next_(shared_memory()) {}

  template <class TileType>
  __device__ TileType take() {
    return {array<typename TileType::Scalar, TileType::bytes / sizeof(typename TileType::Scalar)>()};
  }
  template <class T, int Count>
  __device__ T* array() {
    static_assert(Count * sizeof(T) % 16 == 0);
    next_ += Count * sizeof(T);
    return reinterpret_cast<T*>(next_) - Count;
  }

 private:
  std::byte* next_;
};

/// The row that the threads of `row` take, in a tile of `Across` pieces of 16 bytes. Eight threads share a pass over
/// the banks, and two padded rows of 64 bytes fill them only if they are four apart.
template <int Across>
__device__ __forceinline__ int spread_row(unsigned row) {
  return static_cast<int>(Across == 4 ? row / 8 * 8 + row % 8 / 2 + row % 2 * 4 : row);
}

/// Calls f(row, col) for the start of each 16 bytes of a tile, shared among each `Threads` neighbouring threads.
template <int Threads, class TileType, class F>
__device__ __forceinline__ void for_pieces(const TileType& /*tile*/, F f) {
  constexpr int piece = widest<typename TileType::Scalar>;
  constexpr unsigned across = TileType::cols / piece;
  constexpr unsigned count = TileType::rows * across;
  const unsigned first = static_cast<unsigned>(thread()) % Threads;
#pragma unroll
  for (unsigned start = 0; start < count; start += Threads) {
    if (count % Threads != 0 && start + first >= count) break;
    // Written so that the compiler sees a constant step from one piece to the next.
    const unsigned row = Threads % across == 0 ? start / across + first / across : (start + first) / across;
    const unsigned col = (Threads % across == 0 ? first : start + first) % across * piece;
    f(spread_row<across>(row), static_cast<int>(col));
  }
}

/// Calls f(in_tile, in_view, covered) for each 16 bytes of a tile. A thread keeps its column and steps down the rows,
/// which takes half the instructions of working out each address. `view` has fewer than 2^31 rows and columns, and
/// allows 16-byte accesses. Addresses go on past its end, where nothing is covered.
template <int Threads, class TileType, class T, class F>
__device__ __forceinline__ void step_through(const TileType& tile, const View<T>& view, F f) {
  constexpr int down = Threads * widest<T> / TileType::cols;
  static_assert(TileType::rows % down == 0);
  for_pieces<Threads>(tile.template part<down, TileType::cols>(0, 0), [&](int row, int col) {
    const int rows = col < static_cast<int>(view.cols) ? static_cast<int>(view.rows) - row : 0;
    T* in_view = view.row(row) + col;
#pragma unroll
    for (int r = 0; r < TileType::rows; r += down, in_view += down * view.stride)
      f(&tile(row + r, col), in_view, r < rows);
  });
}

/// Starts to fill a tile, with zeros beyond the rows and columns of `from`.
template <int Threads, class TileType, class T>
__device__ __forceinline__ void start_copy(const TileType& tile, const View<T>& from) {
  step_through<Threads>(tile, from, [](void* to, const T* piece, bool covered) { copy_async(to, piece, covered); });
}

/// The same for rows that lie anywhere. row(r) gives the first of `cols` elements, or null for a row of zeros.
template <int Threads, class TileType, class Row>
__device__ __forceinline__ void start_copy(const TileType& tile, int cols, Row row) {
  for_pieces<Threads>(tile, [&](int r, int c) {
    const auto* start = row(r);
    const bool present = start != nullptr && c < cols;
    copy_async(&tile(r, c), present ? start + c : start, present);
  });
}

/// Writes the part of a tile that `to` covers.
template <int Threads, class TileType, class T>
__device__ __forceinline__ void write_out(const View<T>& to, const TileType& tile) {
  step_through<Threads>(tile, to, [](const T* from, T* piece, bool covered) {
    const Packed<T> values = load_packed(from);
    if (covered) store_packed(piece, values);
  });
}

}  // namespace canon::detail::gpu
