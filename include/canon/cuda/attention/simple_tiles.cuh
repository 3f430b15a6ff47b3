// What the simple attention kernels share: where keys are, and tiles in shared memory.
#pragma once

#include <canon/cuda/attention/simple_product.cuh>
#include <canon/cuda/sequences.cuh>
#include <canon/ops/attention.hpp>

namespace canon::detail::gpu {

/// One head's keys or values by position: `start` earlier ones in a ring, then those of this call.
template <class T>
struct Stream {
  View<const T> fresh;
  View<const T> ring{};
  Index start = 0;

  __device__ const T* at(Index position) const {
    return position < start ? ring.row(position % ring.rows) : fresh.row(position - start);
  }

  /// Fills a tile from position `first`, with zeros from position `end` and beyond the head's channels.
  __device__ void load(const View<T>& tile, Index first, Index end) const {
    block_for(tile.rows, tile.cols,
              [&](Index r, Index c) { tile(r, c) = first + r < end && c < fresh.cols ? at(first + r)[c] : T{}; });
  }
};

template <class T>
struct AttentionTiles {
  Index size = 0;  ///< Queries, and keys.
  Index bytes = 0;
  View<T> q, k, v, weights;
  View<float> scores, sums, running;
  View<T> dy, dscores;  // From here on, only for the backward pass.
  View<float> dweights, more_sums;

  constexpr AttentionTiles(Carver carver, Index tokens, Index head_dim, bool backward) : size(tokens) {
    const Index cols = round_up(head_dim, fragment_size);
    q = operand_tile<T>(carver, size, cols);
    k = operand_tile<T>(carver, size, cols);
    v = operand_tile<T>(carver, size, cols);
    weights = operand_tile<T>(carver, size, size);
    scores = result_tile(carver, size, size);
    sums = result_tile(carver, size, cols);
    running = result_tile(carver, 2, size);
    if (backward) {
      dy = operand_tile<T>(carver, size, cols);
      dscores = operand_tile<T>(carver, size, size);
      dweights = result_tile(carver, size, size);
      more_sums = result_tile(carver, size, cols);
    }
    bytes = carver.used;
  }

  /// The sizes of the largest tiles that the card has room for.
  static AttentionTiles fitting(const Launch& launch, Index head_dim, bool backward) {
    const AttentionTiles full({}, warp_size, head_dim, backward);
    const AttentionTiles half({}, fragment_size, head_dim, backward);
    require(launch.fits_in_shared(half.bytes), "attention heads of ", head_dim,
            " channels do not fit in this card's shared memory");
    return launch.fits_in_shared(full.bytes) ? full : half;
  }
};

__device__ inline void clear(const View<float>& tile) {
  block_for(tile.rows, tile.cols, [&](Index r, Index c) { tile(r, c) = 0; });
}

/// Writes the part of a tile that `to` covers.
template <class T>
__device__ void write_tile(const View<T>& to, const View<float>& tile) {
  block_for(to.rows, to.cols, [&](Index r, Index c) { put(to, r, c, tile(r, c)); });
}

}  // namespace canon::detail::gpu
