// The sums of integer_tile.hpp for a few rows, as in decoding. They read the weights once and as they are stored.
//
// A vector takes 16 bytes from each of a group of neighbouring blocks of one row, so every four lanes belong to a
// block.
#pragma once

#include <canon/cpu/kernels/integer_tile.hpp>

namespace canon::detail::inline CANON_ISA {

/// The blocks in a group. It is zero where there are no vectors.
inline constexpr Index group_blocks = Pack<float>::size / 4;

/// A group of RoundedBlock, in the lanes that meet its weights.
struct RoundedGroup {
  std::array<Bits, 2> halves;  ///< The first 16 integers of each block, and the last 16.
  Pack<float> scales;
  Bits corrections;  ///< In the first of a block's lanes.
};

/// The first block of a group. The last group of a row starts early if it would otherwise run past the end.
inline Index group_start(Index group, Index blocks) {
  const Index last = blocks - group_blocks;
  return group * group_blocks < last ? group * group_blocks : last;
}

/// Regroups a row of at least group_blocks blocks. A block that two groups share is zero in the second.
[[gnu::noinline]] inline void regroup(std::span<RoundedGroup> groups, std::span<const RoundedBlock> blocks) {
  constexpr Index half = block_values / 2;
  for (Index g = 0; g < std::ssize(groups); ++g) {
    const Index start = group_start(g, std::ssize(blocks));
    std::array<float, Pack<float>::size> scales{};
    groups[g] = RoundedGroup{};
    for (Index i = g * group_blocks - start; i < group_blocks; ++i) {
      const RoundedBlock& block = blocks[start + i];
      for (Index h = 0; h < 2; ++h)
        std::memcpy(reinterpret_cast<std::byte*>(&groups[g].halves[h]) + i * half, &block.integers[h * half], half);
      std::fill_n(&scales[4 * i], 4, block.scale);
      groups[g].corrections[4 * i] = block.correction;
    }
    groups[g].scales = load(scales.data());
  }
}

/// The dot products of one row of x with `Outputs` rows of w. They go to every `step`th element of y.
template <int Outputs, class Block>
CANON_INLINE void integer_dots(float* y, Index step, std::span<const RoundedGroup> x, View<const Block> w,
                               Write write) {
  using Unpacking = Quads<Block>;
  constexpr Index fetch_distance = 2048;  // In bytes. Much less than this does not cover the memory's latency.
  std::array<Pack<float>, 4> totals{0.0F, 0.0F, 0.0F, 0.0F};
  const auto* start = reinterpret_cast<const std::byte*>(w.data);
  const Index row_bytes = w.stride * bytes_of<Block>;
  for (Index g = 0; g < std::ssize(x); ++g) {
    const std::byte* first_row = start + group_start(g, w.cols) * bytes_of<Block>;
    CANON_UNROLL
    for (int o = 0; o < Outputs; ++o) {
      const std::byte* blocks = first_row + o * row_bytes;
      CANON_UNROLL
      for (Index at = 0; at < group_blocks * bytes_of<Block>; at += Arena::alignment)
        fetch_ahead(blocks, at + fetch_distance);
      BlockSums<Block> sums;
      sums.start(x[g].corrections);
      CANON_UNROLL
      for (int half = 0; half < 2; ++half) {
        const Bits bytes = load_apart<bytes_of<Block>>(blocks + Unpacking::start_of(half));
        sums.add(Unpacking::planes_of(bytes, half), x[g].halves[half]);
      }
      const Pack<float> scales = load_group_halves<sizeof(Block)>(blocks) * Unpacking::unit * x[g].scales;
      totals[o] = mul_add(sums.finished(x[g].corrections), scales, totals[o]);
    }
  }
  const std::array<float, 4> dots = sum_each(totals[0], totals[1], totals[2], totals[3]);
  CANON_UNROLL
  for (int o = 0; o < Outputs; ++o) y[o * step] = (write == Write::Add ? y[o * step] : 0) + dots[o];
}

/// y = x·wᵀ or y += x·wᵀ. As in multiply_dots, the rows of w are read in long streams, one from each part of it.
template <class Block>
[[gnu::noinline]] void multiply_integer_dots(const View<float> y, const View<const RoundedGroup> x,
                                             const View<const Block> w, Write write) {
  constexpr int streams = 4;
  const Index part = w.rows / streams;
  const auto for_rows = [&](auto outputs, Index first) {
    for (Index r = 0; r < y.rows; ++r) {
      integer_dots<outputs, Block>(&y(r, first), part, {x.row(r), x.row(r) + x.cols},
                                   {w.row(first), outputs, w.cols, part * w.stride}, write);
    }
  };
  for (Index o = 0; o < part; ++o) for_rows(std::integral_constant<int, streams>{}, o);
  for (Index o = streams * part; o < w.rows; ++o) for_rows(std::integral_constant<int, 1>{}, o);
}

}  // namespace canon::detail::inline CANON_ISA
