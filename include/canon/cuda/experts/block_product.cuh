// One block's tile of a product of matrices in global memory, on tensor cores.
#pragma once

#include <canon/cuda/fragments.cuh>
#include <canon/cuda/launch.cuh>

namespace canon::detail::gpu {

/// How a factor lies in memory.
enum class Orientation : std::uint8_t { AsItIs, Transposed };

/// For an A100 or H100, where arithmetic bounds the work. A warp's 64 × 64 sums use each fragment four times.
struct LargeTiling : Shape<128, 2> {
  static constexpr int rows = 128, cols = 128, depth = 32, stages = 4;
  static constexpr int warp_rows = 64, warp_cols = 64;
};

/// For a few rows, where reading the right factor bounds the work. Narrow tiles spread that over many blocks.
struct FewRowsTiling : Shape<64, 4> {
  static constexpr int rows = 16, cols = 32, depth = 128, stages = 3;
  static constexpr int warp_rows = 16, warp_cols = 16;
};

/// Rows × Cols of a factor in shared memory, which lie there as they do in global memory.
template <class T, int Rows, int Cols, Orientation How>
struct FactorTile {
  static constexpr bool is_transposed = How == Orientation::Transposed;
  using Storage = std::conditional_t<is_transposed, Tile<T, Cols, Rows>, Tile<T, Rows, Cols>>;

  Storage stored;

  /// Starts to copy the factor from (row, col), with zeros beyond its ends.
  template <int Threads>
  __device__ __forceinline__ void fetch(const View<const T>& from, int row, int col) const {
    const int r = is_transposed ? col : row;
    const int c = is_transposed ? row : col;
    start_copy<Threads>(stored, View<const T>{&from(r, c), from.rows - r, from.cols - c, from.stride});
  }

  template <int R, int C>
  __device__ __forceinline__ auto part(int row, int col) const {
    if constexpr (is_transposed) {
      return transposed(stored.template part<C, R>(col, row));
    } else {
      return stored.template part<R, C>(row, col);
    }
  }
};

/// c = addend + a·b, rounded once. Every view starts at the tile's corner, and may end before the tile does.
template <class Tiling, class Out, class T, Orientation HowA, Orientation HowB>
class BlockProduct {
  using A = FactorTile<T, Tiling::rows, Tiling::depth, HowA>;
  using B = FactorTile<T, Tiling::depth, Tiling::cols, HowB>;
  using Result = Tile<Out, Tiling::rows, Tiling::cols, Tiling::cols + 8>;
  static constexpr int stage_bytes = A::Storage::bytes + B::Storage::bytes;
  static constexpr int warps_across = Tiling::cols / Tiling::warp_cols;

 public:
  static constexpr int bytes = std::max(Tiling::stages * stage_bytes, int{Result::bytes});

  /// Adds a·b to the sums. While one stage is multiplied, the copies of all the others are under way.
  __device__ __forceinline__ void multiply(const View<const T>& a, const View<const T>& b) {
    const auto rows = static_cast<int>(A::is_transposed ? a.cols : a.rows);
    const auto depth = static_cast<int>(A::is_transposed ? a.rows : a.cols);
    const auto fetch = [&](int stage, int k) {
      if (k < depth) {
        a_tile(stage).template fetch<Tiling::threads>(a, 0, k);
        b_tile(stage).template fetch<Tiling::threads>(b, k, 0);
      }
      commit_copies();
    };
    constexpr int ahead = Tiling::stages - 1;
#pragma unroll 1
    for (int stage = 0; stage < ahead; ++stage) fetch(stage, stage * Tiling::depth);
    for (int k = 0, stage = 0, spare = ahead; k < depth; k += Tiling::depth) {
      wait_for_copies<ahead - 1>();
      __syncthreads();
      fetch(spare, k + ahead * Tiling::depth);
      if (first_row() < rows) {
        add_product(sums_, a_tile(stage).template part<Tiling::warp_rows, Tiling::depth>(first_row(), 0),
                    b_tile(stage).template part<Tiling::depth, Tiling::warp_cols>(0, first_col()));
      }
      spare = stage;
      stage = stage == ahead ? 0 : stage + 1;
    }
    __syncthreads();
  }

  /// The addend is optional, and may be `c`. Both go through shared memory, so that every global access is wide.
  __device__ __forceinline__ void write(const View<Out>& c, const View<const Out>& addend) {
    const Result result{reinterpret_cast<Out*>(shared_memory())};
    const auto for_pairs = [&](auto f) {
      sums_.for_indices([&](int i, int j) {
        Out* place = &result(first_row() + sums_.row_of(i), first_col() + sums_.col_of(j));
        if (j % 2 == 0) f(place, sums_.held[i][j], sums_.held[i][j + 1]);
      });
    };
    if (addend) {
      start_copy<Tiling::threads>(result, addend);
      commit_copies();
      wait_for_copies();
      __syncthreads();
      for_pairs([](const Out* place, float& first, float& second) {
        const Floats<2> more = load<2>(place);
        first += more[0];
        second += more[1];
      });
    }
    for_pairs([](Out* place, float first, float second) { store<2>(place, {first, second}); });
    __syncthreads();
    write_out<Tiling::threads>(c, result);
  }

 private:
  __device__ __forceinline__ static int first_row() { return warp() / warps_across * Tiling::warp_rows; }
  __device__ __forceinline__ static int first_col() { return warp() % warps_across * Tiling::warp_cols; }
  __device__ __forceinline__ static A a_tile(int stage) {
    const int offset = stage * stage_bytes;
    return {{reinterpret_cast<T*>(shared_memory() + offset)}};
  }
  __device__ __forceinline__ static B b_tile(int stage) { return {{&a_tile(stage).stored(A::Storage::rows, 0)}}; }

  Sums<Tiling::warp_rows, Tiling::warp_cols> sums_;
};

}  // namespace canon::detail::gpu
