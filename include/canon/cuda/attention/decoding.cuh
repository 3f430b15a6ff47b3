// Attention of a few queries to a long cache, which memory bounds. One kernel splits the keys among many blocks, and
// a second merges their results and appends to the caches.
#pragma once

#include <canon/cuda/attention/merge.cuh>

namespace canon::detail::gpu {

CANON_KERNEL(attention_decode);

/// The most tokens of one sequence that count as decoding.
inline constexpr Index most_decoded = 16;

/// For an A100 or H100, which hold all the blocks at once. Each warp reads its own keys, and waits for no other.
struct DecodingTiling : Shape<128, 4> {
  static constexpr int warps = threads / warp_size;
  static constexpr int queries = 16;  ///< Of the heads that share their keys, for one token after another.
  static constexpr int warp_keys = 16;
  static constexpr int keys = warps * warp_keys;
  static constexpr int wanted_blocks = 320;
};

/// Into how many parts it can pay to split the keys, whatever the positions are.
template <class T>
Index most_splits(const ForwardCall<T>& call) {
  return ceil_div(std::min(call.capacity, call.op.in.rule.span(call.heads - 1)), DecodingTiling::keys);
}

/// Scratch for this call or any smaller one, with a row for each split of each head's query. The row holds the
/// weighted mean of the split's values, then its log₂ Σ 2^score, and is a whole number of sectors.
template <class T>
View<float> room_for_partials(const Launch& launch, const ForwardCall<T>& call) {
  if (!call.op.key_cache || call.head_dim > widest_head) return {};
  const Index queries = std::min(call.op.y.rows, most_decoded * call.sequences.count) * call.heads;
  const Index in_wanted_blocks = Index{DecodingTiling::wanted_blocks} * DecodingTiling::queries;
  return launch.arena().matrix<float>(std::min(queries * most_splits(call), queries + in_wanted_blocks),
                                      call.head_dim + 8);
}

/// One block's share: some queries of one sequence that have the same keys, and one of `splits` parts of those keys.
template <int Channels, class T>
class DecodingBlock : DecodingTiling {
  using QueryTile = Tile<T, queries, Channels>;
  using KeyTile = Tile<T, warp_keys, Channels>;
  /// A warp's results, as in room_for_partials, in place of its keys and values.
  using ResultTile = Tile<float, queries, Channels, Channels + 8>;
  static_assert(ResultTile::bytes == 2 * KeyTile::bytes);

 public:
  static constexpr int bytes = QueryTile::bytes + warps * ResultTile::bytes;

  /// Query i is that of token i / group, and of head i % group among those of `kv_head`.
  __device__ __forceinline__ DecodingBlock(const ForwardCall<T>& call, const Sequence& sequence, int kv_head, int first)
      : call_(call), sequence_(sequence), kv_head_(kv_head), first_(first),
        count_(std::min(static_cast<int>(sequence.length) * call.group - first, int{queries})) {}

  __device__ __forceinline__ void run(const View<float>& partials, int split, int splits) const {
    if (count_ <= 0) return;
    start_copy<threads>(query_tile(), call_.head_dim, [&](int r) {
      return r < count_ ? &call_.op.in.q(sequence_.first + token_of(r), head_of(r) * call_.head_dim) : nullptr;
    });
    commit_copies();
    RunningSoftmax<queries, Channels> softmax;
    attend(softmax, split, splits);
    keep(softmax);
    __syncthreads();
    merge_warps(partials, split, splits);
  }

 private:
  __device__ __forceinline__ int token_of(int r) const { return (first_ + r) / call_.group; }
  __device__ __forceinline__ int head_of(int r) const { return kv_head_ * call_.group + (first_ + r) % call_.group; }
  __device__ __forceinline__ DotRule rule_of(int r) const { return DotRule::of(call_.op.in, head_of(r)); }

  __device__ __forceinline__ static QueryTile query_tile() { return {reinterpret_cast<T*>(shared_memory())}; }
  template <class U>
  __device__ __forceinline__ static U* memory_of(int owner) {
    return reinterpret_cast<U*>(shared_memory() + QueryTile::bytes + owner * ResultTile::bytes);
  }

  /// Each warp has an equal part of the keys. It asks for the next tile as soon as it has multiplied one.
  __device__ __forceinline__ void attend(RunningSoftmax<queries, Channels>& softmax, int split, int splits) const {
    const op::AttentionForward<T>& op = call_.op;
    const KeyPlaces places(call_, sequence_, kv_head_);
    const int widest_span = span_of(op.in.rule, (kv_head_ + 1) * call_.group - 1);
    const int first_of_all = places.first_seen(token_of(0), widest_span);
    const int end_of_all = token_of(count_ - 1) + 1;
    const int each = (end_of_all - first_of_all - 1) / (splits * warps) + 1;
    const int first = first_of_all + (split * warps + warp()) * each;
    const int end = std::min(first + each, end_of_all);

    const KeyTile key_tile{memory_of<T>(warp())};
    const KeyTile value_tile{&key_tile(warp_keys, 0)};
    const auto fetch = [&](const KeyTile& to, const View<const T>& from) {
      if (from.rows > 0) start_copy<warp_size>(to, from);
      commit_copies();
    };
    KeyRun<T> run = places.run(first, end);
    fetch(key_tile, run.k);
    fetch(value_tile, run.v);

    const std::array rules{rule_of(softmax.values.row_of(0)), rule_of(softmax.values.row_of(1))};
    const std::array tokens{token_of(softmax.values.row_of(0)), token_of(softmax.values.row_of(1))};
    wait_for_copies<2>();
    __syncthreads();
    while (run.first < end) {
      const int key = run.first;
      const int count = std::min(run.end - key, int{warp_keys});
      wait_for_copies<1>();
      __syncwarp();
      Sums<queries, warp_keys> dots;
      add_product(dots, query_tile(), transposed(key_tile));
      __syncwarp();
      run = places.run(key + count, end);
      fetch(key_tile, run.k);
      dots.for_indices([&](int i, int j) {
        const int distance = tokens[i] - key - dots.col_of(j);
        const float dot = rules[i].masked(rules[i].biased(dots.held[i][j], distance), distance);
        dots.held[i][j] = dots.col_of(j) < count ? dot : -INFINITY;
      });
      softmax.weigh(dots, rules[0].scale);

      wait_for_copies<1>();
      __syncwarp();
      add_product(softmax.values, rounded<T>(dots), value_tile);
      __syncwarp();
      fetch(value_tile, run.v);
    }
  }

  __device__ __forceinline__ void keep(RunningSoftmax<queries, Channels>& softmax) const {
    const ResultTile results{memory_of<float>(warp())};
    const auto log_sums = softmax.normalize();
    const auto& means = softmax.values;
    means.for_indices([&](int i, int j) {
      const int r = means.row_of(i);
      if (r >= count_ || j % 2 != 0) return;
      store<2>(&results(r, means.col_of(j)), {means.held[i][j], means.held[i][j + 1]});
      if (means.col_of(j) == 0) results(r, Channels) = log_sums[i];
    });
  }

  __device__ __forceinline__ void merge_warps(const View<float>& partials, int split, int splits) const {
    const int c = lane() * 4;
    if (c >= call_.head_dim) return;
    for (int r = warp(); r < count_; r += warps) {
      MergedMeans merged;
#pragma unroll
      for (int owner = 0; owner < warps; ++owner) {
        const ResultTile results{memory_of<float>(owner)};
        merged.add(load<4>(&results(r, c)), results(r, Channels));
      }
      float* to = partials.row(((sequence_.first + token_of(r)) * call_.heads + head_of(r)) * splits + split);
      store<4>(to + c, merged.means());
      if (c == 0) to[call_.head_dim] = merged.log_sum();
    }
  }

  const ForwardCall<T>& call_;
  Sequence sequence_;
  int kv_head_, first_, count_;
};

/// The grids depend only on what the host knows. Each block finds its keys from the positions.
template <int Channels, class T>
void attend_by_splits(const Launch& launch, const ForwardCall<T>& call, View<float> partials) {
  using Block = DecodingBlock<Channels, T>;
  const int tiles = static_cast<int>(ceil_div(call.sequences.longest * call.group, DecodingTiling::queries));
  const Index unsplit = call.sequences.count * call.kv_heads * tiles;
  if (unsplit == 0) return;
  const int splits = static_cast<int>(std::min(most_splits(call), ceil_div(DecodingTiling::wanted_blocks, unsplit)));
  launch.tiles<DecodingTiling>(attention_decode, unsplit * splits, Block::bytes, [=] __device__(int block) {
    const int head = block / (splits * tiles);  // Counted over all sequences.
    Block(call, call.sequences.at(head / call.kv_heads), head % call.kv_heads, block % tiles * DecodingTiling::queries)
        .run(partials, block / tiles % splits, splits);
  });
  merge_and_append(launch, call, partials, splits);
}

}  // namespace canon::detail::gpu
