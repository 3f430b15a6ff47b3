// Where the fast kernels find a sequence's keys and values, and how new ones join the caches.
#pragma once

#include <canon/cuda/attention/call.cuh>

namespace canon::detail::gpu {

CANON_KERNEL(cache_append);

/// Keys and values that follow each other in memory. Those of this call count from 0, and cached ones back from -1.
template <class T>
struct KeyRun {
  View<const T> k, v;
  int first, end;

  /// The rest of k or of v, from `key`.
  __device__ __forceinline__ View<const T> from(const View<const T>& all, int key) const {
    return {all.row(key - first), end - key, all.cols, all.stride};
  }
};

/// One head's keys and values in one sequence. They make up to three runs: to the end of the ring, from its start, and
/// those of this call.
template <class T>
class KeyPlaces {
 public:
  static constexpr int most_runs = 3;

  __device__ __forceinline__ KeyPlaces(const ForwardCall<T>& call, const Sequence& sequence, int kv_head)
      : call_(call), first_fresh_(sequence.first), head_(kv_head) {
    const Index start = start_of(sequence, call.op.positions);
    if (start == 0) return;
    ring_ = (sequence.slot * call.kv_heads + kv_head) * call.capacity;
    cached_ = static_cast<int>(std::min(start, call.capacity));
    next_ = static_cast<int>(start % call.capacity);
  }

  /// The first key that a query sees. No row of a cache before that is ever read, so it may hold anything.
  __device__ __forceinline__ int first_seen(int query, int span) const { return std::max(query - span + 1, -cached_); }

  /// The longest run from `key` that stops by `end`.
  __device__ __forceinline__ KeyRun<T> run(int key, int end) const {
    const op::AttentionForward<T>& op = call_.op;
    if (key >= 0) {
      const auto fresh = [&](const View<const T>& all) {
        return call_.rows_of(all, head_, first_fresh_ + key, end - key);
      };
      return {.k = fresh(op.in.k), .v = fresh(op.in.v), .first = key, .end = end};
    }
    const bool wrapped = key < -next_;
    const int stop = std::min(end, wrapped ? -next_ : 0);
    const Index row = ring_ + next_ + key + (wrapped ? call_.capacity : 0);
    const auto cached = [&](const View<const T>& all) { return call_.rows_of(all, 0, row, stop - key); };
    return {.k = cached(op.key_cache), .v = cached(op.value_cache), .first = key, .end = stop};
  }

 private:
  const ForwardCall<T>& call_;
  Index first_fresh_;
  int head_;
  Index ring_ = 0;  ///< Its first row in the caches.
  int cached_ = 0;
  int next_ = 0;  ///< The place in the ring that key 0 will take.
};

/// Copies the channels from `first` up to `end` of one row of k and v to the caches, by one warp. It must follow the
/// attention, because in a ring the new keys replace ones that this call's first queries need.
template <class T>
__device__ __forceinline__ void append_row(const ForwardCall<T>& call, Index row, int first, int end) {
  const op::AttentionForward<T>& op = call.op;
  const Sequence sequence = call.sequences.of_row(row);
  const Index token = row - sequence.first;
  if (sequence.slot == no_slot || sequence.length - token > call.capacity) return;
  const Index place = (start_of(sequence, op.positions) + token) % call.capacity;
  for (int c = first + lane() * widest<T>; c < end; c += warp_size * widest<T>) {
    const Packed<T> key = load_packed(&op.in.k(row, c));
    const Packed<T> value = load_packed(&op.in.v(row, c));
    const Index to = (sequence.slot * call.kv_heads + c / call.head_dim) * call.capacity + place;
    store_packed(&op.key_cache(to, c % call.head_dim), key);
    store_packed(&op.value_cache(to, c % call.head_dim), value);
  }
}

template <class T>
void append_to_caches(const Launch& launch, const ForwardCall<T>& call) {
  launch.tiles<Shape<block_size, 8>>(cache_append, ceil_div(call.op.y.rows, block_warps), 0, [=] __device__(int block) {
    const Index row = Index{block} * block_warps + warp();
    if (row < call.op.y.rows) append_row(call, row, 0, call.kv_heads * call.head_dim);
  });
}

}  // namespace canon::detail::gpu
