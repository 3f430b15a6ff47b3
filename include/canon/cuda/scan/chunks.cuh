// What the passes of a scan on tensor cores share: where a chunk lies, and what one pass leaves for the next.
//
// Within a chunk, let D[t, s] = exp(g_(s+1) + ⋯ + g_t), and let S be the state that enters it. With a row for each
// token in Q, K, V, E and Y, and with `before` as D[t, -1] and `after` as β_s D[last, s],
//
//   E  = (I + N) (V - before ⊙ K S) under the delta rule, and V otherwise. Token s writes β_s E_s.
//   Y  = scale · before ⊙ Q S + P E
//   S' = D[last, -1] S + Kᵀ (after ⊙ E)
//
//   P[t, s] = scale (q_t · k_s) D[t, s] β_s     for s ≤ t
//   L[t, s] = (k_t · k_s) D[t, s] β_s           for s < t, and I + N is the inverse of I + L
//
// With a decay for each channel, Q and K are multiplied by theirs beforehand, and `before` and `after` are 1. No factor
// is ever above 1, so no decay is too strong. A short chunk is filled up with tokens that neither write nor decay.
//
// The state is summed in fp32, but every factor of a product is rounded to the model's type. So in fp16 the state and
// the scores must lie within its range.
#pragma once

#include <canon/cuda/fragments.cuh>
#include <canon/cuda/scan/names.cuh>
#include <canon/cuda/scan/staging.cuh>
#include <canon/cuda/sequences.cuh>
#include <canon/ops/scan.hpp>

namespace canon::detail::gpu::scan {

inline constexpr int chunk_tokens = 64;
/// A group is the tokens that one product on tensor cores takes as its rows.
inline constexpr int group_tokens = 16;
inline constexpr int chunk_groups = chunk_tokens / group_tokens;
/// Each kernel is compiled for these two sizes of key, and fills smaller ones with zeros.
inline constexpr int short_keys = 64, long_keys = 128;
/// The value channels that a block takes at a time, in all kernels but that of the outputs.
inline constexpr int strip_values = 32;
/// The most heads that a block takes in turn, if they share their queries and keys.
inline constexpr int most_siblings = 8;
/// A block with a warp for each group.
inline constexpr int chunk_threads = chunk_groups * warp_size;
static_assert(op::checkpoint_interval % chunk_tokens == 0);

inline constexpr float log2_of_e = std::numbers::log2e_v<float>;

/// The sums for two groups of tokens, or for 16 channels and one group.
using Square = Sums<group_tokens, group_tokens>;

/// Group `i` of a tile that has a row for each token.
template <class TileType>
__device__ __forceinline__ auto group_of(const TileType& tile, int i) {
  return tile.template part<group_tokens, TileType::cols>(i * group_tokens, 0);
}

/// A lower triangular matrix with a row and a column for each token. Only its squares with j ≤ i are kept.
template <class T>
struct Triangle {
  static constexpr int squares = chunk_groups * (chunk_groups + 1) / 2;

  TileSpace<T, group_tokens, squares * group_tokens> side_by_side;

  __device__ auto square(int i, int j) { return side_by_side.square(0, i * (i + 1) / 2 + j); }

  /// sums += group i of (this · right), or of (thisᵀ · right)
  template <bool Transpose, int Cols, class Right>
  __device__ __forceinline__ void add_product_to(Sums<group_tokens, Cols>& sums, int i, const Right& right) {
#pragma unroll
    for (int j = 0; j < chunk_groups; ++j) {
      if constexpr (Transpose) {
        if (j >= i) add_product(sums, transposed(square(j, i)), group_of(right, j));
      } else {
        if (j <= i) add_product(sums, square(i, j), group_of(right, j));
      }
    }
  }
};

/// The decays of one head in one chunk, as the formulas above use them.
struct alignas(16) Factors {
  std::array<float, chunk_tokens> before, after;
  std::array<float, long_keys> across;  ///< D[last, -1], for each key channel.
};

/// With one decay for the head, what any D[t, s] follows from. log₂ D[t, -1] is coarse + fine, and the coarse parts are
/// exact, so a mild decay loses no digits to the strong ones before it.
struct alignas(16) Gates {
  std::array<float, chunk_tokens> coarse, fine, beta;
  std::array<float, 4> padding;  ///< Puts the same token of neighbouring heads in different banks.

  __device__ float decay(int t, int s) const { return fast_exp2((coarse[t] - coarse[s]) + (fine[t] - fine[s])); }
  __device__ float from_start(int t) const { return fast_exp2(coarse[t] + fine[t]); }
  __device__ float to_end(int s) const { return decay(chunk_tokens - 1, s); }
};

/// Multiplies each row by factor(row).
template <int Rows, int Cols, class Factor>
__device__ __forceinline__ void scale_rows(Sums<Rows, Cols>& sums, Factor factor) {
  sums.for_each([&](int r, int /*c*/, float& value) { value *= factor(r); });
}

/// The sum of `value` over the lanes before this one, or over those after it, among each `Lanes` neighbours.
template <int Lanes, bool After = false>
__device__ __forceinline__ float sum_of_other_lanes(float value) {
  float others = 0;
#pragma unroll
  for (int distance = 1; distance < Lanes; distance *= 2) {
    const float beside = __shfl_xor_sync(all_lanes, value, distance);
    if (((lane() & distance) == 0) == After) others += beside;
    value += beside;
  }
  return others;
}

/// The tokens of one chunk. There are none in the spare chunks between ragged sequences.
struct ChunkRows {
  Index index;  ///< Among all the call's chunks.
  Sequence tokens;

  __device__ bool empty() const { return tokens.length <= 0; }
};

/// A matrix with a row for each token, and `size` columns for each run of `sharing` heads.
template <class T>
struct ByHead {
  View<T> all{};
  int size = 0;
  int sharing = 1;

  /// The matrix must be present.
  __device__ View<T> at(const ChunkRows& chunk, int head) const {
    const int column = head / sharing * size;
    return {.data = &all(chunk.tokens.first, column), .rows = chunk.tokens.length, .cols = size, .stride = all.stride};
  }
  __device__ View<T> at_if_present(const ChunkRows& chunk, int head) const { return all ? at(chunk, head) : View<T>{}; }
  ByHead<const T> read_only() const { return {.all = all, .size = size, .sharing = sharing}; }
};

/// A call's sizes, and how its tokens divide into chunks.
struct Chunks {
  DeviceSequences sequences;
  int heads, keys, values;
  float scale;

  Index count() const { return sequences.tiles(chunk_tokens); }
  constexpr int strips() const { return (values + strip_values - 1) / strip_values; }

  __device__ ChunkRows at(Index index) const {
    const TokenTile tile = sequences.tile(index, chunk_tokens);
    return {.index = index, .tokens = {.first = tile.sequence.first + tile.first, .length = tile.end - tile.first}};
  }
  /// Where a head's chunk is in the lists that pass between kernels.
  __device__ Index record(const ChunkRows& chunk, int head) const { return chunk.index * heads + head; }
  /// Its matrix in a list of states.
  template <class T>
  __device__ View<T> state(T* states, const ChunkRows& chunk, int head) const {
    return {.data = states + record(chunk, head) * (Index{keys} * values), .rows = keys, .cols = values};
  }
};

/// A scan's inputs, or their gradients.
template <class T>
struct Tensors {
  ByHead<T> q, k, v, g, beta;
};

/// What the first pass finds, which is all that does not depend on the state. Each list has an entry for each head of
/// each chunk, and what a call does not need is absent.
template <class T>
struct Prepared {
  Factors* factors = nullptr;
  Triangle<T>* scores = nullptr;    ///< P
  Triangle<T>* inverses = nullptr;  ///< N
  Gates* gates = nullptr;
  ByHead<T> decayed_q{};  ///< q ⊙ D[t, -1]. Under the delta rule it is multiplied by the scale too.
  ByHead<T> decayed_k{};  ///< k ⊙ D[last, s]
};

}  // namespace canon::detail::gpu::scan
