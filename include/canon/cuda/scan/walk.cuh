// The serial pass's way through a sequence. A block holds a strip of one head's state in fp32 registers, a quarter of
// the keys in each warp, and leaves a copy in 16 bits for each chunk.
#pragma once

#include <canon/cuda/scan/chunks.cuh>

namespace canon::detail::gpu::scan {

template <class T>
using StripTile = TileSpace<T, chunk_tokens, strip_values>;
/// A warp's group of tokens in a strip.
using StripSums = Sums<group_tokens, strip_values>;

/// Each of its rows times weight(token).
template <class Weight>
__device__ __forceinline__ StripSums weighed_group(StripSums sums, Weight weight) {
  scale_rows(sums, [&](int r) { return weight(warp() * group_tokens + r); });
  return sums;
}

/// Where the walks of a launch start, and what they leave. Views may be absent.
template <class T>
struct Walks {
  Chunks chunks;
  T* states;                            ///< Gets the state as each chunk meets it.
  View<float> slots{};                  ///< Read and updated.
  View<float> new_checkpoints{};        ///< Written.
  View<const float> old_checkpoints{};  ///< If present, a walk goes only from one of them to the next.

  Index blocks() const {
    const DeviceSequences& sequences = chunks.sequences;
    const Index runs = old_checkpoints ? sequences.tiles(op::checkpoint_interval) : sequences.count;
    return runs * chunks.heads * chunks.strips();
  }
};

/// Queues a kernel that has `walks`, and lays out its shared memory as `Memory`.
template <class Name, class Kernel>
void queue_walks(const Launch& launch, Name name, const Kernel& kernel) {
  launch.tiles<Shape<chunk_threads, 2>>(name, kernel.walks.blocks(), sizeof(typename Kernel::Memory), kernel);
}

/// One block's walk. In reverse it starts from the sequence's end, and holds the state's gradient.
template <class T, int Keys, bool Reverse>
class Walk {
 public:
  static constexpr int warp_keys = Keys / chunk_groups;
  using StateTile = TileSpace<T, Keys, strip_values>;

  __device__ __forceinline__ Walk(const Walks<T>& walks, int block) : walks_(walks) {
    const Chunks& chunks = walks.chunks;
    const DeviceSequences& sequences = chunks.sequences;
    first_value_ = block % chunks.strips() * strip_values;
    head_ = block / chunks.strips() % chunks.heads;
    const int run = block / chunks.strips() / chunks.heads;
    const bool resumes = !Reverse && walks.old_checkpoints;
    index_ = resumes ? sequences.owner_of_tile(run, op::checkpoint_interval) : run;
    sequence_ = sequences.at(index_);
    first_chunk_ = sequences.first_tile(index_, chunk_tokens);
    if (resumes)
      skipped_ = static_cast<int>(run - sequences.first_tile(index_, op::checkpoint_interval)) * between_checkpoints;
    steps_ = static_cast<int>(ceil_div(sequence_.length, chunk_tokens)) - skipped_;
    if (resumes && steps_ > between_checkpoints) steps_ = between_checkpoints;
  }

  /// How many chunks it takes. If there are none, nothing else may be called.
  __device__ int steps() const { return steps_; }

  __device__ __forceinline__ ChunkRows chunk(int step) const {
    const Index t = first_token(step);
    const Index left = sequence_.length - t;
    return {.index = first_chunk_ + position(step),
            .tokens = {.first = sequence_.first + t, .length = left < chunk_tokens ? left : chunk_tokens}};
  }
  __device__ __forceinline__ Index record(int step) const { return walks_.chunks.record(chunk(step), head_); }
  template <class U>
  __device__ __forceinline__ View<U> rows(const ByHead<U>& matrix, int step) const {
    return matrix.at(chunk(step), head_);
  }
  /// The head's values from this strip on.
  template <class U>
  __device__ __forceinline__ View<U> strip(const ByHead<U>& values, int step) const {
    return from_corner(rows(values, step), 0, first_value_);
  }

  __device__ __forceinline__ void load_first_state() {
    const View<const float> from = walks_.old_checkpoints ? checkpoint(walks_.old_checkpoints, 0) : slot();
    if (!from) return;
    for_quartets(own_part(from), [&](const float* address, bool covered, int i, int j) {
      put_quartet(i, j, covered ? load<4>(address) : Floats<4>{});
    });
  }
  __device__ __forceinline__ void save_last_state() const { save(slot()); }

  /// Rounds the state into `tile`, and writes it out as this step meets it. A warp touches only its own rows.
  __device__ __forceinline__ void publish(StateTile& tile, int step) const {
    const auto own = tile.template rows<warp_keys>(warp());
    store(own, state_);
    __syncwarp();
    write_out<warp_size>(own_part(walks_.chunks.state(walks_.states, chunk(step), head_)), own);
    if (!Reverse && walks_.new_checkpoints && position(step) % between_checkpoints == 0)
      save(checkpoint(walks_.new_checkpoints, step));
  }

  __device__ __forceinline__ void decay(const Factors& factors) {
    scale_rows(state_, [&](int r) { return factors.across[warp() * warp_keys + r]; });
  }
  /// The channels of Q or K that belong to this warp's rows of the state.
  __device__ __forceinline__ static auto own_channels(TileSpace<T, chunk_tokens, Keys>& keys) {
    return keys.template columns<warp_keys>(warp());
  }
  /// state += (those channels, with a row for each) · values
  template <class Channels>
  __device__ __forceinline__ void add(const Channels& channels, StripTile<T>& values) {
    add_product(state_, channels, values.tile());
  }

  /// weight ⊙ (this warp's group of keys) · the published state
  template <class Group, class Weight>
  __device__ __forceinline__ static StripSums read(const Group& keys, StateTile& published, Weight weight) {
    StripSums sums;
    add_product(sums, keys, published.tile());
    return weighed_group(sums, weight);
  }
  /// Writes this warp's group of a strip, by way of its rows of the published state. A barrier must follow the last
  /// read of that.
  __device__ __forceinline__ static void write_group(const View<T>& to, const StripSums& sums, StateTile& published) {
    const auto spare = group_of(published.template rows<warp_keys>(warp()), 0);
    store(spare, sums);
    __syncwarp();
    write_out<warp_size>(from_corner(to, warp() * group_tokens, 0), spare);
    __syncwarp();
  }

 private:
  using State = Sums<warp_keys, strip_values>;

  static constexpr int between_checkpoints = op::checkpoint_interval / chunk_tokens;

  /// Which of its sequence's chunks a step takes.
  __device__ int position(int step) const { return Reverse ? steps_ - 1 - step : skipped_ + step; }
  __device__ Index first_token(int step) const { return Index{position(step)} * chunk_tokens; }

  /// This warp's part of a head's state, with all that lies beyond it.
  template <class U>
  __device__ __forceinline__ View<U> own_part(const View<U>& state) const {
    return from_corner(state, warp() * warp_keys, first_value_);
  }
  __device__ __forceinline__ View<float> slot() const {
    const Index keys = walks_.chunks.keys;
    return slot_rows(walks_.slots, sequence_.slot, walks_.chunks.heads * keys).row_range(head_ * keys, keys);
  }
  template <class U>
  __device__ __forceinline__ View<U> checkpoint(const View<U>& all, int step) const {
    const op::ScanForm form{.heads = walks_.chunks.heads, .key_dim = walks_.chunks.keys};
    return checkpoint_of(all, form, index_, sequence_, head_, first_token(step));
  }

  // A lane holds two columns of rows i and i + 1. For accesses of 16 bytes it trades with its neighbour, so that the
  // even lane has a quartet of columns from row i, and the odd one from row i + 1.

  /// Calls f(address, covered, i, j) for this lane's quartets.
  template <class U, class F>
  __device__ __forceinline__ static void for_quartets(const View<U>& view, F f) {
    const View<U> own = from_corner(view, State::row_of(lane() % 2), State::col_of(0) / 4 * 4);
    State::for_indices([&](int i, int j) {
      if (i % 2 != 0 || j % 2 != 0) return;
      const int r = 8 * i, c = 4 * j;
      f(own.row(r) + c, r < static_cast<int>(own.rows) && c < static_cast<int>(own.cols), i, j);
    });
  }
  /// Swaps the even lane's second pair with the odd lane's first.
  __device__ __forceinline__ static Floats<4> traded(const Floats<4>& own) {
    const bool odd = lane() % 2 != 0;
    const float first = __shfl_xor_sync(all_lanes, odd ? own[0] : own[2], 1);
    const float second = __shfl_xor_sync(all_lanes, odd ? own[1] : own[3], 1);
    return {odd ? first : own[0], odd ? second : own[1], odd ? own[2] : first, odd ? own[3] : second};
  }
  __device__ __forceinline__ void put_quartet(int i, int j, const Floats<4>& quartet) {
    const Floats<4> values = traded(quartet);
#pragma unroll
    for (int n = 0; n < 4; ++n) state_.held[i + n / 2][j + n % 2] = values[n];
  }
  __device__ __forceinline__ void save(const View<float>& to) const {
    if (!to) return;
    for_quartets(own_part(to), [&](float* address, bool covered, int i, int j) {
      const auto& held = state_.held;
      const Floats<4> quartet = traded({held[i][j], held[i][j + 1], held[i + 1][j], held[i + 1][j + 1]});
      if (covered) store<4>(address, quartet);
    });
  }

  const Walks<T>& walks_;
  Index index_;  ///< Of the sequence.
  Sequence sequence_;
  Index first_chunk_;  ///< Of the sequence, among the call's.
  int skipped_ = 0;    ///< The sequence's chunks before this walk.
  int steps_, head_, first_value_;
  State state_;
};

}  // namespace canon::detail::gpu::scan
