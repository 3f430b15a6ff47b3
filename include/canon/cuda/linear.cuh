#pragma once

#include <canon/cuda/sums.cuh>
#include <canon/ops/linear.hpp>

namespace canon::detail::gpu {

template <class T>
inline constexpr cudaDataType cuda_type = std::same_as<T, float>  ? CUDA_R_32F
                                          : std::same_as<T, Bf16> ? CUDA_R_16BF
                                                                  : CUDA_R_16F;

template <class T>
struct Factor {
  View<const T> view;
  bool transposed = false;
};

/// c = a·b or c += a·b. cuBLAS is column-major, so it reads each matrix as its transpose and is asked for cᵀ = bᵀ·aᵀ.
template <class Out, class T>
void product(const Launch& launch, View<Out> c, const Factor<T>& a, const Factor<T>& b, bool add) {
  const Index depth = a.transposed ? a.view.rows : a.view.cols;
  if (launch.is_measuring() || c.size() == 0 || depth == 0) return;
  const auto leading = [](const auto& view) {
    return std::max(view.stride, view.cols);
  };  // One row may have any stride.
  const float alpha = 1;
  const float beta = add ? 1 : 0;
  check(cublasGemmEx_64(launch.cuda().blas(), b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N,
                        a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N, c.cols, c.rows, depth, &alpha, b.view.data,
                        cuda_type<T>, leading(b.view), a.view.data, cuda_type<T>, leading(a.view), &beta, c.data,
                        cuda_type<Out>, leading(c), CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
        "multiply");
}

inline constexpr Index expert_tile = 32;

/// One tile of a product, by one block: write(r, c, Σ_k left(r, k) · right(k, c)). The factors give 0 out of range.
template <class Left, class Right, class Write>
__device__ void tile_of_product(Index depth, Left left, Right right, Write write) {
  constexpr int rows_each = expert_tile / block_warps;
  Carver carver = Carver::shared();
  const View<float> a = carver.tile<float>(expert_tile, expert_tile, 1);
  const View<float> b = carver.tile<float>(expert_tile, expert_tile, 1);
  Floats<rows_each> sums{};
  for (Index first = 0; first < depth; first += expert_tile) {
    block_for(expert_tile, expert_tile, [&](Index i, Index j) {
      a(i, j) = first + j < depth ? left(i, first + j) : 0;
      b(j, i) = first + j < depth ? right(first + j, i) : 0;
    });
    for (Index k = 0; k < expert_tile; ++k) {
#pragma unroll
      for (int i = 0; i < rows_each; ++i) sums[i] += a(warp() * rows_each + i, k) * b(k, lane());
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < rows_each; ++i) write(warp() * rows_each + i, lane(), sums[i]);
}
inline constexpr Index expert_shared_bytes = 2 * expert_tile * (expert_tile + 1) * bytes_of<float>;

/// y += x·Wᵀ or y += x·W for each expert's rows. cuBLAS would need the groups' sizes on the host.
template <class T>
void add_expert_products(const Launch& launch, View<T> y, View<const T> x, const op::Weight& weight, bool transposed) {
  View<const T> all;
  op::Weight::for_runs(weight.slices, [&](Index first, const AnyView& run) {
    require(first == 0, "on CUDA, the weights of all experts must lie in one piece");
    all = weights_as<T>(run);
  });
  const Index experts = weight.experts;
  const Index* groups = weight.groups;
  const Index col_tiles = ceil_div(y.cols, expert_tile);
  launch.blocks((experts + y.rows / expert_tile) * col_tiles, expert_shared_bytes, [=] __device__(Index block) {
    // Expert e starts at row tile e + groups[e] / expert_tile.
    Index e = 0;
    while (e + 1 < experts && e + 1 + groups[e + 1] / expert_tile <= block / col_tiles) ++e;
    const Index row = groups[e] + (block / col_tiles - e - groups[e] / expert_tile) * expert_tile;
    const Index rows = groups[e + 1] - row;
    const Index col = block % col_tiles * expert_tile;
    if (rows <= 0) return;
    const View<const T> w = all.row_range(e * (all.rows / experts), all.rows / experts);
    tile_of_product(
        x.cols, [&](Index r, Index k) { return r < rows ? get(x, row + r, k) : 0; },
        [&](Index k, Index c) { return col + c >= y.cols ? 0
                                       : transposed      ? get(w, col + c, k)
                                                         : get(w, k, col + c); },
        [&](Index r, Index c, float sum) {
          if (r < rows && col + c < y.cols) put(y, row + r, col + c, get(y, row + r, col + c) + sum);
        });
  });
}

template <class T>
void add_expert_gradients(const Launch& launch, const op::LinearBackward<T>& op) {
  const Index row_tiles = ceil_div(op.dy.cols, expert_tile);
  const Index col_tiles = ceil_div(op.x.cols, expert_tile);
  launch.blocks(op.weight.experts * row_tiles * col_tiles, expert_shared_bytes, [=] __device__(Index block) {
    const Index e = block / (row_tiles * col_tiles);
    const Index first = op.weight.groups[e];
    const Index row = block / col_tiles % row_tiles * expert_tile;
    const Index col = block % col_tiles * expert_tile;
    tile_of_product(
        op.weight.groups[e + 1] - first,
        [&](Index r, Index k) { return row + r < op.dy.cols ? get(op.dy, first + k, row + r) : 0; },
        [&](Index k, Index c) { return col + c < op.x.cols ? get(op.x, first + k, col + c) : 0; },
        [&](Index r, Index c, float sum) {
          if (row + r < op.dy.cols && col + c < op.x.cols) op.dweight(e * op.dy.cols + row + r, col + c) += sum;
        });
  });
}

/// The rows that have a matrix.
__device__ inline Index used_rows(const op::Weight& weight, Index rows) {
  return weight.groups != nullptr ? weight.groups[weight.experts] : rows;
}

template <class T>
void kernel(const Launch& launch, const op::LinearForward<T>& op) {
  if (op.bias || op.weight.groups != nullptr) {
    launch.elements(op.y.rows, op.y.cols, [=] __device__(Index r, Index c) {
      put(op.y, r, c, r < used_rows(op.weight, op.y.rows) ? get_or(0, op.bias, 0, c) : 0);
    });
  }
  if (op.weight.groups != nullptr) return add_expert_products(launch, op.y, op.x, op.weight, true);
  op::Weight::for_runs(op.weight.slices, [&](Index first, const AnyView& run) {
    product<T, T>(launch, op.y.columns(first, run.rows), {op.x}, {weights_as<T>(run), true},
                  static_cast<bool>(op.bias));
  });
}

template <class T>
void kernel(const Launch& launch, const op::LinearBackward<T>& op) {
  add_column_sums(launch, op.dy.rows, op.dbias, [=] __device__(Index r, Index c) {
    return r < used_rows(op.weight, op.dy.rows) ? get(op.dy, r, c) : 0;
  });
  if (op.weight.groups != nullptr) {
    if (!op.add_to_dx && !launch.is_measuring()) launch.cuda().zero(op.dx);
    if (op.dx) add_expert_products(launch, op.dx, op.dy, op.weight, false);
    if (op.dweight) add_expert_gradients(launch, op);
    return;
  }
  op::Weight::for_runs(op.weight.slices, [&](Index first, const AnyView& run) {
    if (op.dx)
      product<T, T>(launch, op.dx, {op.dy.columns(first, run.rows)}, {weights_as<T>(run)}, op.add_to_dx || first > 0);
  });
  product<float, T>(launch, op.dweight, {op.dy, true}, {op.x}, true);
}

}  // namespace canon::detail::gpu
