// The experts' products for any type, size and alignment, without tensor cores.
#pragma once

#include <canon/cuda/launch.cuh>
#include <canon/ops/linear.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(expert_products_simple);
CANON_KERNEL(expert_gradients_simple);
CANON_KERNEL(expert_bias_simple);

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

/// y += x·Wᵀ or y += x·W for each expert's rows. `all` has their matrices one below another.
template <class T>
void add_expert_products(const Launch& launch, View<T> y, View<const T> x, const op::Weight& weight, View<const T> all,
                         bool transposed) {
  const Index experts = weight.experts;
  const Index* groups = weight.groups;
  const Index col_tiles = ceil_div(y.cols, expert_tile);
  launch.blocks(expert_products_simple, (experts + y.rows / expert_tile) * col_tiles, expert_shared_bytes,
                [=] __device__(Index block) {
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
                      [&](Index k, Index c) {
                        return col + c >= y.cols ? 0 : transposed ? get(w, col + c, k) : get(w, k, col + c);
                      },
                      [&](Index r, Index c, float sum) {
                        if (r < rows && col + c < y.cols) put(y, row + r, col + c, get(y, row + r, col + c) + sum);
                      });
                });
}

template <class T>
void add_expert_gradients(const Launch& launch, const op::LinearBackward<T>& op) {
  const Index row_tiles = ceil_div(op.dy.cols, expert_tile);
  const Index col_tiles = ceil_div(op.x.cols, expert_tile);
  launch.blocks(expert_gradients_simple, op.weight.experts * row_tiles * col_tiles, expert_shared_bytes,
                [=] __device__(Index block) {
                  const Index e = block / (row_tiles * col_tiles);
                  const Index first = op.weight.groups[e];
                  const Index row = block / col_tiles % row_tiles * expert_tile;
                  const Index col = block % col_tiles * expert_tile;
                  tile_of_product(
                      op.weight.groups[e + 1] - first,
                      [&](Index r, Index k) { return row + r < op.dy.cols ? get(op.dy, first + k, row + r) : 0; },
                      [&](Index k, Index c) { return col + c < op.x.cols ? get(op.x, first + k, col + c) : 0; },
                      [&](Index r, Index c, float sum) {
                        if (row + r < op.dy.cols && col + c < op.x.cols)
                          op.dweight(e * op.dy.cols + row + r, col + c) += sum;
                      });
                });
}

template <class T>
void simple_experts_forward(const Launch& launch, const op::LinearForward<T>& op, View<const T> all) {
  launch.elements(expert_bias_simple, op.y.rows, op.y.cols, [=] __device__(Index r, Index c) {
    put(op.y, r, c, r < op.weight.groups[op.weight.experts] ? get_or(0, op.bias, 0, c) : 0);
  });
  add_expert_products(launch, op.y, op.x, op.weight, all, true);
}

template <class T>
void simple_experts_backward(const Launch& launch, const op::LinearBackward<T>& op, View<const T> all) {
  if (!op.add_to_dx && !launch.is_measuring()) launch.cuda().zero(op.dx);
  if (op.dx) add_expert_products(launch, op.dx, op.dy, op.weight, all, false);
  if (op.dweight) add_expert_gradients(launch, op);
}

}  // namespace canon::detail::gpu
