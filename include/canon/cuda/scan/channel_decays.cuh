// Decays that differ by channel. Then Σ_c q_t[c] k_s[c] D[t, s][c] is no matrix product, and dividing by D[s, -1] to
// make it one would overflow. So cut a chunk into spans of 2^level tokens. Any s < t lie in the two halves of exactly
// one span of the next level, and D[t, s] is the decay from s to the end of its half, times that from there to t.
//
// Each level is therefore one product Zᵀ Z. Z has a column for each token: its query decayed from the start of its span
// if that is a later half, and otherwise its key decayed to the end. Every factor is a product of decays, at most 1.
#pragma once

#include <canon/cuda/scan/chunks.cuh>

namespace canon::detail::gpu::scan {

/// The levels whose pairs lie within a group, and those within a chunk.
inline constexpr int group_levels = 4, chunk_levels = 6;
static_assert(1 << group_levels == group_tokens && 1 << chunk_levels == chunk_tokens);

/// A warp takes 16 key channels, so that all of a channel's tokens are in its registers.
template <int Keys>
inline constexpr int channel_threads = Keys / 16 * warp_size;

/// Whether t reads s at this level.
__device__ __forceinline__ bool meet_at(int level, int t, int s) { return t > s && (t ^ s) >> level == 1; }
__device__ __forceinline__ bool in_later_half(int level, int t) { return (t >> level & 1) != 0; }

/// This warp's channels of one group, with a row for each channel and a column for each token.
template <class T, int Keys>
__device__ __forceinline__ Square load_channels(TileSpace<T, chunk_tokens, Keys>& from, int group) {
  return widened(in_registers(transposed(from.square(group, warp()))));
}
template <class T, int Keys>
__device__ __forceinline__ void store_channels(TileSpace<T, chunk_tokens, Keys>& to, int group, Square values) {
  values.for_each([&](int c, int t, float value) { to.square(group, warp())(t, c) = narrow<T>(value); });
}

__device__ __forceinline__ Square times(Square a, const Square& b) {
  Square::for_indices([&](int i, int j) { a.held[i][j] *= b.held[i][j]; });
  return a;
}

/// The decays within each token's span, for this warp's channels of one group. Spans start as single tokens.
struct SpanDecays {
  Square before;  ///< From the start of the span, through the token.
  Square after;   ///< From after the token, to the end of the span.
  Square whole;

  __device__ __forceinline__ static SpanDecays of(const Square& g) {
    SpanDecays spans;
    Square::for_indices([&](int i, int j) {
      spans.before.held[i][j] = spans.whole.held[i][j] = fast_exp2(g.held[i][j] * log2_of_e);
      spans.after.held[i][j] = 1;
    });
    return spans;
  }

  /// The columns of Z, for the group that starts at token `first`.
  __device__ __forceinline__ Square factor(int level, int first, const Square& q, const Square& k) const {
    Square z;
    Square::for_indices([&](int i, int j) {
      const bool reads = in_later_half(level, first + Square::col_of(j));
      z.held[i][j] = reads ? q.held[i][j] * before.held[i][j] : k.held[i][j] * after.held[i][j];
    });
    return z;
  }

  /// Goes to the next level, given the decay over the other half of each token's new span.
  __device__ __forceinline__ void join(int level, int first, const Square& other) {
    Square::for_indices([&](int i, int j) {
      const bool later = in_later_half(level, first + Square::col_of(j));
      before.held[i][j] *= later ? other.held[i][j] : 1;
      after.held[i][j] *= later ? 1 : other.held[i][j];
      whole.held[i][j] *= other.held[i][j];
    });
  }

  /// The same within a group. A token's bits 0 and 3 choose among a lane's columns, and bits 1 and 2 among lanes.
  __device__ __forceinline__ void join(int level) {
    Square other;
    Square::for_indices([&](int i, int j) {
      if (level == 0 || level == 3) {
        other.held[i][j] = whole.held[i][j ^ (level == 0 ? 1 : 2)];
      } else if (j % 2 == 0) {
        other.held[i][j] = other.held[i][j + 1] = __shfl_xor_sync(all_lanes, whole.held[i][j], level);
      }
    });
    join(level, 0, other);
  }
};

}  // namespace canon::detail::gpu::scan
