// Products of tiles in shared memory, by one block: on tensor cores for 16-bit types.
#pragma once

#include <mma.h>

#include <canon/cuda/block.cuh>

namespace canon::detail::gpu {

/// Every side of a tile is a multiple of this.
inline constexpr Index fragment_size = 16;

/// An operand. The padding spreads rows over the banks, and keeps 16-bit ones 16 bytes apart, as wmma needs.
template <class T>
constexpr View<T> operand_tile(Carver& carver, Index rows, Index cols) {
  return carver.tile<T>(rows, cols, std::same_as<T, float> ? 1 : 8);
}
constexpr View<float> result_tile(Carver& carver, Index rows, Index cols) { return carver.tile<float>(rows, cols, 4); }

/// Whether the architecture that nvcc is compiling for has tensor cores for the 16-bit type T.
template <class T>
#ifdef __CUDA_ARCH__
inline constexpr bool has_tensor_cores = __CUDA_ARCH__ >= (std::same_as<T, Bf16> ? 800 : 700);
#else
inline constexpr bool has_tensor_cores = true;
#endif

/// c = a·b or c += a·b, with either factor transposed. It ends with a barrier.
template <bool TransposeA, bool TransposeB, class T>
__device__ void multiply(const View<float>& c, const View<T>& a, const View<T>& b, bool add) {
  const Index depth = TransposeA ? a.rows : a.cols;
  const auto left = [&](Index r, Index k) { return TransposeA ? &a(k, r) : &a(r, k); };
  const auto right = [&](Index k, Index col) { return TransposeB ? &b(col, k) : &b(k, col); };
  if constexpr (std::same_as<T, float>) {
    block_for(c.rows, c.cols, [&](Index r, Index col) {
      c(r, col) = (add ? c(r, col) : 0) + sum_of(depth, [&](Index k) { return *left(r, k) * *right(k, col); });
    });
  } else if constexpr (!has_tensor_cores<T>) {
    static_assert(has_tensor_cores<T>,
                  "canon: attention in this type needs sm_80 or later, which is not nvcc's default; "
                  "set CMAKE_CUDA_ARCHITECTURES to 80 or more, or pass -arch=sm_80");
  } else {
    namespace wmma = nvcuda::wmma;
    using Native = std::conditional_t<std::same_as<T, Bf16>, __nv_bfloat16, __half>;
    constexpr int n = fragment_size;
    const Index across = c.cols / n;
    for (Index i = warp(); i < c.rows / n * across; i += block_warps) {
      const Index r = i / across * n;
      const Index col = i % across * n;
      wmma::fragment<wmma::accumulator, n, n, n, float> sums;
      wmma::fragment<wmma::matrix_a, n, n, n, Native, std::conditional_t<TransposeA, wmma::col_major, wmma::row_major>>
          from_a;
      wmma::fragment<wmma::matrix_b, n, n, n, Native, std::conditional_t<TransposeB, wmma::col_major, wmma::row_major>>
          from_b;
      add ? wmma::load_matrix_sync(sums, &c(r, col), static_cast<unsigned>(c.stride), wmma::mem_row_major)
          : wmma::fill_fragment(sums, 0.0F);
      for (Index k = 0; k < depth; k += n) {
        wmma::load_matrix_sync(from_a, reinterpret_cast<const Native*>(left(r, k)), static_cast<unsigned>(a.stride));
        wmma::load_matrix_sync(from_b, reinterpret_cast<const Native*>(right(k, col)), static_cast<unsigned>(b.stride));
        wmma::mma_sync(sums, from_a, from_b, sums);
      }
      wmma::store_matrix_sync(&c(r, col), sums, static_cast<unsigned>(c.stride), wmma::mem_row_major);
    }
    __syncthreads();
  }
}

}  // namespace canon::detail::gpu
