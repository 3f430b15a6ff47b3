// The gradient of attention's queries. backward.cuh has the formulas.
#pragma once

#include <canon/cuda/attention/call.cuh>
#include <canon/cuda/attention/scores.cuh>

namespace canon::detail::gpu {

/// For an A100 or H100. A warp keeps its q and dy in registers, so narrow heads leave room for twice the queries.
template <class T, int Channels>
struct QueryGradientTiling : Shape<128, 2> {
  static constexpr int warp_queries = Channels == narrow_head ? 32 : 16;
  static constexpr int queries = warp_queries * threads / warp_size;
  static constexpr int keys = Channels == narrow_head ? 32 : 64;

  /// First it holds q, dy and y, and then two stages of keys and values.
  using Memory = Tile<T, std::max(3 * queries, 4 * keys), Channels>;
};

/// What a warp knows of its queries. Those past the end of the sequence are zeros.
template <class T, int Rows, int Channels>
struct HeldQueries {
  Fragments<T, Rows, Channels> q, dy;
  Floats<Rows / 8> log_sums{};  ///< In base 2.
  Floats<Rows / 8> deltas{};

  /// Reads `count` queries from `row` through `staging`, and writes their log_sums and deltas to `terms`.
  __device__ __forceinline__ HeldQueries(const BackwardCall<T>& call, const View<float>& terms, int head, Index row,
                                         int count, const Tile<T, 3 * Rows, Channels>& staging) {
    const auto part = [&](int i) { return staging.template part<Rows, Channels>(i * Rows, 0); };
    start_copy<warp_size>(part(0), call.rows_of(call.op.in.q, head, row, count));
    start_copy<warp_size>(part(1), call.rows_of(call.op.dy, head, row, count));
    start_copy<warp_size>(part(2), call.rows_of(call.op.y, head, row, count));
    commit_copies();
    using Held = Sums<Rows, Channels>;
#pragma unroll
    for (int i = 0; i < Held::held_rows; ++i) {
      const int r = Held::row_of(i);
      if (r < count) log_sums[i] = call.op.log_sum_exp(row + r, head) * std::numbers::log2e_v<float>;
    }
    wait_for_copies();
    __syncwarp();

    dy = in_registers(part(1));
    const Held wide_dy = widened(dy);
    const Held wide_y = widened(in_registers(part(2)));
    Held::for_indices([&](int i, int j) { deltas[i] += wide_dy.held[i][j] * wide_y.held[i][j]; });
#pragma unroll
    for (int i = 0; i < Held::held_rows; ++i) {
      const int r = Held::row_of(i);
      deltas[i] = across_row(deltas[i], Plus{});
      if (r < count && lane() % 4 == 0) store<2>(&terms(head, 2 * (row + r)), {log_sums[i], deltas[i]});
    }
    q = in_registers(part(0));
  }
};

/// dq for a tile of one head's queries, over all the keys that they see.
template <int Channels, class T>
__device__ __forceinline__ void differentiate_queries(const BackwardCall<T>& call, const View<float>& terms,
                                                      const HeadTile& tile) {
  using Tiling = QueryGradientTiling<T, Channels>;
  constexpr int rows = Tiling::warp_queries;
  constexpr int step = Tiling::keys;
  const op::AttentionBackward<T>& op = call.op;
  const auto memory = TileCursor().take<typename Tiling::Memory>();
  const int query = tile.first + warp() * rows;
  const Index row = tile.sequence.first + query;
  const HeldQueries<T, rows, Channels> held(call, terms, tile.head, row, tile.end - query,
                                            memory.template part<3 * rows, Channels>(warp() * 3 * rows, 0));
  __syncthreads();

  const auto keys = [&](int stage) { return memory.template part<step, Channels>(2 * stage * step, 0); };
  const auto values = [&](int stage) { return memory.template part<step, Channels>((2 * stage + 1) * step, 0); };
  const int kv_head = tile.head / call.group;
  const auto fetch = [&](int stage, int key) {
    start_copy<Tiling::threads>(keys(stage), call.rows_of(op.in.k, kv_head, tile.sequence.first + key, tile.end - key));
    start_copy<Tiling::threads>(values(stage),
                                call.rows_of(op.in.v, kv_head, tile.sequence.first + key, tile.end - key));
    commit_copies();
  };

  const DotRule rule = DotRule::of(op.in, tile.head);
  const int first = std::max(tile.first - rule.span + 1, 0);
  Sums<rows, Channels> dq;
  fetch(0, first);
  for (int key = first, stage = 0; key < tile.end; key += step, stage ^= 1) {
    wait_for_copies();
    __syncthreads();
    if (key + step < tile.end) fetch(stage ^ 1, key + step);
    if (query >= tile.end || key >= query + rows) continue;
    Sums<rows, step> dots;
    add_product(dots, held.q, transposed(keys(stage)));
    rule.apply<Queries::InRows>(dots, query - key);
    Sums<rows, step> dscores;
    dscores.for_indices([&](int i, int j) { dscores.held[i][j] = -held.deltas[i]; });
    add_product(dscores, held.dy, transposed(values(stage)));
    dscores.for_indices(
        [&](int i, int j) { dscores.held[i][j] *= fast_exp2(dots.held[i][j] * rule.scale - held.log_sums[i]); });
    add_product(dq, rounded<T>(dscores), keys(stage));
  }

  __syncthreads();
  dq.for_each([&](int, int, float& sum) { sum *= rule.scale * std::numbers::ln2_v<float>; });
  write_through(memory.template part<rows, Channels>(warp() * rows, 0),
                call.rows_of(op.dq, tile.head, row, tile.end - query), dq);
}

}  // namespace canon::detail::gpu
