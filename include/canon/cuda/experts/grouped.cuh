// The experts' products on tensor cores. Only the device knows the sizes of the groups, so a grid has as many blocks as
// any sizes could need, and each block finds its own tile.
#pragma once

#include <canon/cuda/experts/block_product.cuh>
#include <canon/ops/linear.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(expert_forward);
CANON_KERNEL(expert_dx);
CANON_KERNEL(expert_dweight);

/// Some rows of one group. The rows after the last expert's make one more group.
struct GroupTile {
  int group = 0, first = 0, rows = 0;
};

/// Tile `index`, when each group is cut into tiles of `Size` rows. Past the last tile it has no rows. The whole warp
/// calls this, and looks at 32 groups at a time.
template <int Size>
__device__ __forceinline__ GroupTile find_group_tile(const Index* groups, int experts, int rows, int index) {
  const auto start_of_group = [&](int group) { return group <= experts ? static_cast<int>(groups[group]) : rows; };
  for (int base = 0; base <= experts; base += warp_size) {
    const int first = start_of_group(base + lane());
    const int end = start_of_group(base + lane() + 1);
    const int tiles = (end - first + Size - 1) / Size;
    int tiles_so_far = tiles;  // With those of the lanes before.
#pragma unroll
    for (int distance = 1; distance < warp_size; distance *= 2) {
      const int before = __shfl_up_sync(all_lanes, tiles_so_far, distance);
      if (lane() >= distance) tiles_so_far += before;
    }
    const auto owner = static_cast<int>(warp_reduce(tiles_so_far <= index ? 1.0F : 0.0F, Plus{}));
    if (owner < warp_size) {
      const int row = __shfl_sync(all_lanes, first + (index - tiles_so_far + tiles) * Size, owner);
      return {.group = base + owner, .first = row, .rows = std::min(__shfl_sync(all_lanes, end, owner) - row, Size)};
    }
    index -= __shfl_sync(all_lanes, tiles_so_far, warp_size - 1);
  }
  return {};
}

/// y = addend + x·W for each expert's rows. Those after the last group get zeros, or stay as they are if y is the
/// addend.
template <class T>
struct GroupedProduct {
  View<T> y;              ///< [tokens, outputs]
  View<const T> x;        ///< [tokens, inputs]
  View<const T> weights;  ///< Each expert's W or Wᵀ, one below another.
  View<const T> addend;   ///< Shaped like y; optional.
};

template <class Tiling, Orientation How, class Name, class T>
void multiply_groups_in(const Launch& launch, Name name, const GroupedProduct<T>& op, const Index* groups,
                        int experts) {
  using Product = BlockProduct<Tiling, T, T, Orientation::AsItIs, How>;
  const auto rows = static_cast<int>(op.y.rows);
  const auto across = static_cast<int>(ceil_div(op.y.cols, Tiling::cols));
  const Index height = op.weights.rows / experts;
  const Index down = std::min<Index>(rows, experts + 1 + rows / Tiling::rows);
  launch.tiles<Tiling>(name, down * across, Product::bytes, [=] __device__(int block) {
    const GroupTile tile = find_group_tile<Tiling::rows>(groups, experts, rows, block / across);
    const bool has_expert = tile.group < experts;
    if (tile.rows == 0 || (!has_expert && op.addend.data == op.y.data)) return;
    const int col = block % across * Tiling::cols;
    const Index cols = std::min<Index>(op.y.cols - col, Index{Tiling::cols});
    Product product;
    if (has_expert) {
      const View<const T> matrix = op.weights.row_range(tile.group * height, height);
      product.multiply(op.x.row_range(tile.first, tile.rows),
                       How == Orientation::Transposed ? matrix.row_range(col, cols) : matrix.columns(col, cols));
    }
    const View<const T> addend = has_expert ? op.addend : View<const T>{};
    product.write(op.y.row_range(tile.first, tile.rows).columns(col, cols),
                  addend.row_range(tile.first, tile.rows).columns(col, cols));
  });
}

/// The mean size of a group chooses the tiles. Both add in the same order, so the choice changes no result.
template <Orientation How, class Name, class T>
void multiply_groups(const Launch& launch, Name name, const GroupedProduct<T>& op, const op::Weight& weight) {
  const auto experts = static_cast<int>(weight.experts);
  op.y.rows <= weight.experts* FewRowsTiling::rows
      ? multiply_groups_in<FewRowsTiling, How>(launch, name, op, weight.groups, experts)
      : multiply_groups_in<LargeTiling, How>(launch, name, op, weight.groups, experts);
}

/// dW += dyᵀ·x for each expert that has rows. One block sums over all of them, so no two add to one element.
template <class T>
void add_weight_gradients(const Launch& launch, const op::LinearBackward<T>& op) {
  using Product = BlockProduct<LargeTiling, float, T, Orientation::Transposed, Orientation::AsItIs>;
  const auto down = static_cast<int>(ceil_div(op.dy.cols, LargeTiling::rows));
  const auto across = static_cast<int>(ceil_div(op.x.cols, LargeTiling::cols));
  launch.tiles<LargeTiling>(
      expert_dweight, op.weight.experts * down * across, Product::bytes, [=] __device__(int block) {
        const int expert = block / across / down;
        const Index first = op.weight.groups[expert];
        const Index count = op.weight.groups[expert + 1] - first;
        if (count == 0) return;
        const int row = block / across % down * LargeTiling::rows;
        const int col = block % across * LargeTiling::cols;
        const Index rows = std::min<Index>(op.dy.cols - row, Index{LargeTiling::rows});
        const Index cols = std::min<Index>(op.x.cols - col, Index{LargeTiling::cols});
        Product product;
        product.multiply(op.dy.row_range(first, count).columns(row, rows),
                         op.x.row_range(first, count).columns(col, cols));
        const View<float> sums = op.dweight.row_range(expert * op.dy.cols + row, rows).columns(col, cols);
        product.write(sums, sums);
      });
}

}  // namespace canon::detail::gpu
