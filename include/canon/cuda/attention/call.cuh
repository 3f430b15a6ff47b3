// What the fast attention kernels know of a call, and how they reach one head's rows.
#pragma once

#include <canon/cuda/fragments.cuh>
#include <canon/cuda/sequences.cuh>
#include <canon/ops/attention.hpp>

namespace canon::detail::gpu {

/// The kernels are compiled for these two sizes of head. Smaller heads are filled up with zeros.
inline constexpr int narrow_head = 64;
inline constexpr int widest_head = 128;

/// An operation and its sequences, with the sizes that would each cost a thread a 64-bit division.
template <class Op>
struct AttentionCall {
  Op op;
  DeviceSequences sequences;
  int heads, kv_heads, head_dim;
  int group;           ///< The heads of queries that share one of keys and values.
  Index capacity = 0;  ///< Of the caches, if there are any.

  AttentionCall(const Op& operation, const DeviceSequences& uploaded)
      : op(operation), sequences(uploaded), heads(static_cast<int>(op.in.heads())),
        kv_heads(static_cast<int>(op.in.kv_heads())), head_dim(static_cast<int>(op.in.head_dim)),
        group(heads / kv_heads) {
    if constexpr (requires { op.key_cache; }) capacity = op.key_cache ? op.capacity() : 0;
  }

  /// One head's channels in `count` rows from `first`.
  template <class T>
  __device__ __forceinline__ View<T> rows_of(const View<T>& all, int head, Index first, int count) const {
    return {&all(first, head * head_dim), count, head_dim, all.stride};
  }
};

template <class T>
using ForwardCall = AttentionCall<op::AttentionForward<T>>;
template <class T>
using BackwardCall = AttentionCall<op::AttentionBackward<T>>;

/// A value that all lanes have already. The compiler may then keep it in one of the warp's own registers.
template <class T>
__device__ __forceinline__ T uniform(T value) {
  return __shfl_sync(all_lanes, value, 0);
}

/// A tile of one head's tokens, which are counted from the start of their sequence.
struct HeadTile {
  Sequence sequence;
  int head, first, end;

  /// Tile `index / heads` of head `index % heads`. It may be one of the empty tiles between ragged sequences.
  __device__ __forceinline__ static HeadTile at(const DeviceSequences& sequences, int size, int heads, int index) {
    const TokenTile tile = sequences.tile(index / heads, size);
    return {.sequence = {uniform(tile.sequence.first), uniform(tile.sequence.length), uniform(tile.sequence.slot)},
            .head = uniform(index % heads),
            .first = uniform(static_cast<int>(tile.first)),
            .end = uniform(static_cast<int>(tile.end))};
  }
};

/// Writes a warp's sums as the rows that `to` covers, by way of a tile that no other warp is using.
template <class T, int Rows, int Cols, int Stride>
__device__ __forceinline__ void write_through(const Tile<T, Rows, Cols, Stride>& tile, const View<T>& to,
                                              const Sums<Rows, Cols>& sums) {
  __syncwarp();
  store(tile, sums);
  __syncwarp();
  write_out<warp_size>(to, tile);
}

}  // namespace canon::detail::gpu
