// The gradients of attention's keys and values. backward.cuh has the formulas.
#pragma once

#include <canon/cuda/attention/call.cuh>
#include <canon/cuda/attention/scores.cuh>

namespace canon::detail::gpu {

/// dk and dv for a tile of one head's keys, over all the queries that see them.
///
/// The sums for both would leave a warp room for only 16 keys, and then shared memory could not keep up with the tensor
/// cores. So two warps share 32 keys. One finds Pᵀ from k·qᵀ, hands it over, and adds Pᵀ·dy to dv. The other finds dSᵀ
/// from that and v·dyᵀ, and adds dSᵀ·q to dk. Their products have the same shapes, so they run the same code.
template <int Channels, class T>
class KeyGradientBlock {
 public:
  /// For an A100 or H100.
  using BlockShape = Shape<128, 2>;
  static constexpr int threads = BlockShape::threads;
  static constexpr int warp_keys = 32;
  static constexpr int keys = warp_keys * threads / warp_size / 2;
  static constexpr int queries = Channels == narrow_head ? 64 : 32;
  static constexpr int held = 64;  ///< The channels of its keys or values that a warp has registers for.

  using KeyTile = Tile<T, warp_keys, Channels>;
  using QueryTile = Tile<T, queries, Channels>;
  using Weights = Fragments<T, warp_keys, queries>;
  /// Each warp's keys or values, two stages of q, dy and their terms, and each pair's weights.
  static constexpr int stage_bytes = 2 * QueryTile::bytes + 2 * sizeof(Floats<queries>);
  static constexpr int first_stage = threads / warp_size * KeyTile::bytes;
  static constexpr int first_weights = first_stage + 2 * stage_bytes;
  static constexpr int bytes = first_weights + sizeof(Weights) * threads / 2;

  __device__ __forceinline__ KeyGradientBlock(const BackwardCall<T>& call, const View<float>& terms,
                                              const HeadTile& tile)
      : call_(call), terms_(terms), tile_(tile), key_(tile.first + warp_ / 2 * warp_keys) {}

  __device__ __forceinline__ void run() {
    const op::AttentionBackward<T>& op = call_.op;
    const KeyTile own = own_tile();
    start_copy<warp_size>(own, own_rows(finds_dv() ? op.in.k : op.in.v));
    commit_copies();
    wait_for_copies();
    __syncwarp();
    factor_ = in_registers(own.template part<warp_keys, held>(0, 0));
    for (int head = tile_.head * call_.group; head < (tile_.head + 1) * call_.group; ++head) add_head(head);
    const float scale = finds_dv() ? 1 : HeadRule(op.in, 0).scale;
    sums_.for_each([&](int, int, float& sum) { sum *= scale; });
    write_through(own, own_rows(finds_dv() ? op.dv : op.dk), sums_);
  }

 private:
  __device__ __forceinline__ bool finds_dv() const { return warp_ % 2 == 0; }

  template <class U>
  __device__ __forceinline__ View<U> own_rows(const View<U>& all) const {
    return call_.rows_of(all, tile_.head, tile_.sequence.first + key_, tile_.end - key_);
  }

  template <class U>
  __device__ __forceinline__ static U* at(int offset) {
    return reinterpret_cast<U*>(shared_memory() + offset);
  }
  /// k in the warp that finds dv, and v in the one that finds dk.
  __device__ __forceinline__ KeyTile own_tile() const { return {at<T>(warp_ * KeyTile::bytes)}; }
  /// q, or else dy.
  __device__ __forceinline__ static QueryTile query_tile(int stage, bool is_q) {
    return {at<T>(first_stage + stage * stage_bytes + (is_q ? 0 : QueryTile::bytes))};
  }
  /// The queries' log_sums, and then their deltas.
  __device__ __forceinline__ static float* staged_terms(int stage) {
    return at<float>(first_stage + stage * stage_bytes + 2 * QueryTile::bytes);
  }

  /// Starts to copy some queries. Their terms need not be aligned to 16 bytes, so each thread returns one of those.
  __device__ __forceinline__ float fetch(int stage, int head, int query, int end) const {
    const Index row = tile_.sequence.first + query;
    start_copy<threads>(query_tile(stage, true), call_.rows_of(call_.op.in.q, head, row, end - query));
    start_copy<threads>(query_tile(stage, false), call_.rows_of(call_.op.dy, head, row, end - query));
    commit_copies();
    return thread() < 2 * std::min(end - query, int{queries}) ? terms_(head, 2 * row + thread()) : 0;
  }

  __device__ __forceinline__ void add_head(int head) {
    const DotRule rule = DotRule::of(call_.op.in, head);
    const int end = std::min(static_cast<int>(tile_.sequence.length), tile_.end - 1 + rule.span);
    float term = fetch(0, head, tile_.first, end);
    for (int query = tile_.first, stage = 0; query < end; query += queries, stage ^= 1) {
      if (thread() < 2 * queries) staged_terms(stage)[thread() % 2 * queries + thread() / 2] = term;
      wait_for_copies();
      __syncthreads();
      if (query + queries < end) term = fetch(stage ^ 1, head, query + queries, end);
      add_stage(stage, rule, query - key_);
    }
    __syncthreads();
  }

  __device__ __forceinline__ void add_stage(int stage, const DotRule& rule, int corner) {
    Sums<warp_keys, queries> dots;
    const QueryTile right = query_tile(stage, finds_dv());
    add_product(dots, factor_, transposed(right.template part<queries, held>(0, 0)));
    if constexpr (held < Channels) {
      add_product(dots, own_tile().template part<warp_keys, Channels - held>(0, held),
                  transposed(right.template part<queries, Channels - held>(0, held)));
    }
    const float* terms = staged_terms(stage) + (finds_dv() ? 0 : queries);
    const auto term = [&](int j) { return load<2>(terms + dots.col_of(j / 2 * 2))[j % 2]; };
    Weights weights;
    if (finds_dv()) {
      rule.apply<Queries::InColumns>(dots, corner);
      dots.for_indices([&](int i, int j) { dots.held[i][j] = fast_exp2(dots.held[i][j] * rule.scale - term(j)); });
      weights = rounded<T>(dots);
      for_handed(weights, [](T* place, Fragment& words) { store_packed(place, Packed<T>{words}); });
    }
    __syncthreads();
    if (!finds_dv()) {
      for_handed(weights, [](const T* place, Fragment& words) { words = load_packed(place).words; });
      const auto wide = widened(weights);
      dots.for_indices([&](int i, int j) { dots.held[i][j] = wide.held[i][j] * (dots.held[i][j] - term(j)); });
      weights = rounded<T>(dots);
    }
    add_product(sums_, weights, query_tile(stage, !finds_dv()));
  }

  /// Calls f(place, fragment) for this lane's weights. The same lane of the other warp has the same places.
  template <class F>
  __device__ __forceinline__ void for_handed(Weights& weights, F f) const {
    constexpr int across = queries / 16;
    constexpr int count = warp_keys / 16 * across;
    T* first = at<T>(first_weights) + (warp_ / 2 * count * warp_size + lane()) * widest<T>;
#pragma unroll
    for (int i = 0; i < count; ++i) f(first + i * warp_size * widest<T>, weights.held[i / across][i % across]);
  }

  const BackwardCall<T>& call_;
  const View<float>& terms_;
  HeadTile tile_;
  int warp_ = uniform(warp());
  int key_;                               ///< The first of this warp's.
  Fragments<T, warp_keys, held> factor_;  ///< The first channels of own_tile().
  Sums<warp_keys, Channels> sums_;
};

}  // namespace canon::detail::gpu
