// What the two kernels for the gradients of q, k and g share. Both sum over the value channels, a strip at a time.
#pragma once

#include <canon/cuda/scan/chunks.cuh>

namespace canon::detail::gpu::scan {

/// What the serial passes left, and the rest that has a column for each value channel.
template <class T>
struct ValueSide {
  const T* states;                 ///< S
  const T* dstates;                ///< dS'
  ByHead<const T> dy, errors, dv;  ///< Only the delta rule needs dV.
};

/// A strip of each. They share two tiles, which saves padding.
template <class T, int Keys, bool Delta>
struct GradientStrip {
  TileSpace<T, Keys, 2 * strip_values> by_key;
  TileSpace<T, chunk_tokens, (Delta ? 3 : 2) * strip_values> by_token;

  __device__ auto state() { return by_key.template columns<strip_values>(0); }
  __device__ auto dstate() { return by_key.template columns<strip_values>(1); }
  __device__ auto dy() { return by_token.template columns<strip_values>(0); }
  __device__ auto errors() { return by_token.template columns<strip_values>(1); }
  __device__ auto dv() { return by_token.template columns<strip_values>(2); }

  template <int Threads>
  __device__ __forceinline__ void fetch(const ValueSide<T>& from, const Chunks& chunks, const ChunkRows& chunk,
                                        int head, int strip) {
    const auto copy = [&](const auto& tile, const View<const T>& view) {
      start_copy<Threads>(tile, from_corner(view, 0, strip * strip_values));
    };
    copy(state(), chunks.state(from.states, chunk, head));
    copy(dstate(), chunks.state(from.dstates, chunk, head));
    copy(dy(), from.dy.at(chunk, head));
    copy(errors(), from.errors.at(chunk, head));
    if constexpr (Delta) copy(dv(), from.dv.at(chunk, head));
  }

  /// pairs[n] += group i of `readers` · (group j of E)ᵀ, for Count groups j that are evenly spread from `first`. Those
  /// above the diagonal are left out.
  template <std::size_t Count, class Readers>
  __device__ __forceinline__ void add_pairs(std::array<Square, Count>& pairs, const Readers& readers, int i,
                                            int first) {
    const auto own = in_registers(group_of(readers, i));
#pragma unroll
    for (int n = 0; n < int{Count}; ++n) {
      const int j = first + n * chunk_groups / int{Count};
      if (j <= i) add_product(pairs[n], own, transposed(group_of(errors(), j)));
    }
  }

  /// Once every warp has finished with the strip, its memory serves for something else.
  template <class Other>
  __device__ Other& reused_as() {
    static_assert(sizeof(Other) <= sizeof(GradientStrip));
    return *reinterpret_cast<Other*>(this);
  }
};

/// Adds this lane's share of Σ_c a[r, c] b[r, c] for its two rows.
template <int Cols>
__device__ __forceinline__ void add_row_products(Floats<2>& totals, const Sums<16, Cols>& a, const Sums<16, Cols>& b) {
  Sums<16, Cols>::for_indices([&](int i, int j) { totals[i] += a.held[i][j] * b.held[i][j]; });
}

}  // namespace canon::detail::gpu::scan
