// A few tokens of a sequence in one thread's registers, 16 bytes of each.
#pragma once

#include <canon/cuda/sequences.cuh>

namespace canon::detail::gpu {

template <class T, int N>
using Rows = std::array<Packed<T>, N>;

/// Rows whose channel i of row r is value(r, i), rounded. It goes word by word, so that few floats are live at once.
template <class T, int N, class Value>
__device__ __forceinline__ Rows<T, N> make_rows(Value value) {
  Rows<T, N> rows;
#pragma unroll
  for (int word = 0; word < 4; ++word) {
#pragma unroll
    for (int r = 0; r < N; ++r) {
      if constexpr (std::same_as<T, float>) {
        rows[r].words[word] = __float_as_uint(value(r, word));
      } else {
        rows[r].words[word] = narrow_pair<T>(value(r, 2 * word), value(r, 2 * word + 1));
      }
      settle(rows[r].words[word]);
    }
    keep_order();
  }
  return rows;
}

/// A token, and how far its sequence reaches to each side. The default has no tokens.
struct Place {
  Index row = 0;
  int before = 0;  ///< The tokens before this one.
  int after = 0;   ///< This token and those after it.

  /// Token t, which may lie beyond the end. No kernel looks further than `reach`, so the counts stop there.
  __device__ static Place of(const Sequence& sequence, Index t) {
    constexpr Index reach = 1 << 20;
    const Index left = sequence.length - t;
    return {sequence.first + t, static_cast<int>(t < reach ? t : reach), static_cast<int>(left < reach ? left : reach)};
  }
  __device__ Place moved(int tokens) const { return {row + tokens, before + tokens, after - tokens}; }
  /// Whether the sequence has a token this far on.
  __device__ bool has(int offset) const { return offset >= -before && offset < after; }
};

/// N tokens from a place, with zeros where the sequence has none.
template <int N, class T>
__device__ __forceinline__ Rows<std::remove_const_t<T>, N> load_rows(const View<T>& from, const Place& place, Index c) {
  Rows<std::remove_const_t<T>, N> rows;
  const T* row = &from(0, c) + place.row * from.stride;
#pragma unroll
  for (int r = 0; r < N; ++r, row += from.stride) {
    rows[r] = load_packed_if(place.has(r), row);
  }
  return rows;
}

template <class T, std::size_t N>
__device__ __forceinline__ void store_rows(const View<T>& to, const Place& place, Index c,
                                           const std::array<Packed<T>, N>& rows) {
  T* row = &to(0, c) + place.row * to.stride;
#pragma unroll
  for (int r = 0; r < static_cast<int>(N); ++r, row += to.stride) {
    if (r < place.after) store_packed(row, rows[r]);
  }
}

}  // namespace canon::detail::gpu
