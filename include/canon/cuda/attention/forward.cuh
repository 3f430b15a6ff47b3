// Attention over many queries, as in training and for prompts. Scores and sums stay in registers.
#pragma once

#include <canon/cuda/attention/cache.cuh>
#include <canon/cuda/attention/scores.cuh>

namespace canon::detail::gpu {

CANON_KERNEL(attention_forward);

/// The softmax(q·kᵀ / √head_dim) · v of a tile of one head's queries, over all the keys that they see.
template <int Channels, class T>
class PromptBlock {
 public:
  /// For an A100 or H100. A warp has 32 queries, so that each key or value that it loads serves two products.
  using BlockShape = Shape<128, 2>;
  static constexpr int threads = BlockShape::threads;
  static constexpr int warp_queries = 32;
  static constexpr int queries = warp_queries * threads / warp_size;
  static constexpr int keys = 64;

  using QueryTile = Tile<T, queries, Channels>;
  using KeyTile = Tile<T, keys, Channels>;
  /// What is alike in all threads. It lies in shared memory, because the sums leave no registers for it.
  struct alignas(16) Task {
    HeadTile tile;
    DotRule rule;
    std::array<KeyRun<T>, KeyPlaces<T>::most_runs> runs;
  };
  static constexpr int bytes = QueryTile::bytes + 2 * KeyTile::bytes + sizeof(Task);

  __device__ __forceinline__ explicit PromptBlock(const ForwardCall<T>& call) : call_(call) {}

  __device__ __forceinline__ void run(const HeadTile& tile) {
    start_copy<threads>(
        queries_, call_.rows_of(call_.op.in.q, tile.head, tile.sequence.first + tile.first, tile.end - tile.first));
    if (thread() == 0) plan(tile);
    __syncthreads();
#pragma unroll 1
    for (const KeyRun<T>& run : task_.runs) {
      if (run.first < run.end) fetch(keys_, run.k);
      for (int key = run.first; key < run.end; key += keys) add_keys(run, key);
    }
    write();
  }

 private:
  __device__ __forceinline__ int first_query() const { return task_.tile.first + warp() * warp_queries; }
  __device__ __forceinline__ Tile<T, warp_queries, Channels> own_queries() const {
    return queries_.template part<warp_queries, Channels>(warp() * warp_queries, 0);
  }

  __device__ __forceinline__ void plan(const HeadTile& tile) {
    const KeyPlaces places(call_, tile.sequence, tile.head / call_.group);
    task_.tile = tile;
    task_.rule = DotRule::of(call_.op.in, tile.head);
    int key = places.first_seen(tile.first, task_.rule.span);
    for (KeyRun<T>& run : task_.runs) {
      run = places.run(key, tile.end);
      key = run.end;
    }
  }

  __device__ __forceinline__ static void fetch(const KeyTile& to, const View<const T>& from) {
    start_copy<threads>(to, from);
    commit_copies();
  }

  /// Takes in the tile from `key`. Its values arrive while its keys are multiplied, and the next keys while the values
  /// are.
  __device__ __forceinline__ void add_keys(const KeyRun<T>& run, int key) {
    wait_for_copies();
    __syncthreads();
    fetch(values_, run.from(run.v, key));
    const bool sees_any = first_query() < task_.tile.end && key < first_query() + warp_queries;
    Sums<warp_queries, keys> dots;
    if (sees_any) add_product(dots, own_queries(), transposed(keys_));

    wait_for_copies();
    __syncthreads();
    const int count = run.end - key;
    if (count > keys) fetch(keys_, run.from(run.k, key + keys));
    if (sees_any) {
      const DotRule rule = task_.rule;
      rule.apply<Queries::InRows>(dots, first_query() - key);
      if (count < keys) dots.for_each([&](int, int c, float& dot) { dot = c < count ? dot : -INFINITY; });
      softmax_.weigh(dots, rule.scale);
      add_product(softmax_.values, rounded<T>(dots), values_);
    }
  }

  __device__ __forceinline__ void write() {
    const auto log_sums = softmax_.normalize();
    const Index row = task_.tile.sequence.first + first_query();
    const int count = task_.tile.end - first_query();
    const int head = task_.tile.head;
    write_through(own_queries(), call_.rows_of(call_.op.y, head, row, count), softmax_.values);
    if (!call_.op.log_sum_exp || lane() % 4 != 0) return;
#pragma unroll
    for (int i = 0; i < softmax_.held_rows; ++i) {
      const int r = softmax_.values.row_of(i);
      if (r < count) call_.op.log_sum_exp(row + r, head) = log_sums[i] * std::numbers::ln2_v<float>;
    }
  }

  const ForwardCall<T>& call_;
  TileCursor memory_;
  QueryTile queries_ = memory_.take<QueryTile>();
  KeyTile keys_ = memory_.take<KeyTile>();
  KeyTile values_ = memory_.take<KeyTile>();
  Task& task_ = *reinterpret_cast<Task*>(shared_memory() + bytes - sizeof(Task));
  RunningSoftmax<warp_queries, Channels> softmax_;
};

/// A sequence's last queries see the most keys, so their blocks start first.
template <int Channels, class T>
void attend_to_prompts(const Launch& launch, const ForwardCall<T>& call) {
  using Block = PromptBlock<Channels, T>;
  const Index blocks = call.sequences.tiles(Block::queries) * call.heads;
  launch.tiles<typename Block::BlockShape>(attention_forward, blocks, Block::bytes, [=] __device__(int block) {
    const HeadTile tile =
        HeadTile::at(call.sequences, Block::queries, call.heads, static_cast<int>(blocks) - 1 - block);
    if (tile.first < tile.end) Block(call).run(tile);
  });
}

}  // namespace canon::detail::gpu
