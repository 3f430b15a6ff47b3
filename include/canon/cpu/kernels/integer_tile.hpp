// The innermost loops of products with Q8 and Q4 weights. With x rounded to blocks of 32 bytes as well,
//
//   y[r, c] = Σ_blocks x_scale[r] · w_scale[c] · Σ_i x_integer[r, i] · w_integer[c, i]
//
// The inner sum is exact. In a tile, a lane is an output c, and the weights are turned that way as a panel is filled.
#pragma once

#include <canon/cpu/kernels/tile_product.hpp>
#include <canon/cpu/simd/quads.hpp>

namespace canon::detail::inline CANON_ISA {

inline constexpr int block_quads = block_values / 4;

/// How the integers of a Block reach an instruction that takes weights in some form.
template <class Block, QuadForm Form = quad_form>
struct Quads {
  static constexpr bool is_q8 = std::same_as<Block, Q8Block>;
  /// Where only nibbles will do, a byte is split into a low and a high one.
  static constexpr int planes = is_q8 && Form == QuadForm::Nibbles ? 2 : 1;
  /// What the instruction sees is each integer plus this.
  static constexpr int offset = Form == QuadForm::Signed ? 0 : is_q8 ? 128 : 8;
  /// A nibble gets its sign by moving to the top of a byte. It then counts in sixteenths, which is the `unit`.
  static constexpr bool is_raised = !is_q8 && Form == QuadForm::Signed;
  static constexpr float unit = is_raised ? 0.0625F : 1;

  using Planes = std::array<Bits, planes>;

  /// Where in a block the 16 bytes start that hold the first half of its integers, or the second.
  static constexpr Index start_of(int half) { return bytes_of<F16> + (is_q8 ? 16 * half : 0); }

  /// That half of the integers, from those bytes.
  CANON_INLINE static Planes planes_of(Bits bytes, int half) {
    constexpr std::uint32_t nibbles = 0x0f0f0f0f;
    if constexpr (is_raised) {
      return {(bytes ^ 0x88888888) << (half == 0 ? 4 : 0) & ~nibbles};
    } else if constexpr (!is_q8) {
      return {bytes >> 4 * half & nibbles};
    } else if constexpr (planes == 2) {
      return {bytes & nibbles, (bytes ^ 0x80808080) >> 4 & nibbles};
    } else {
      return {bytes ^ 0x01010101U * offset};
    }
  }
};

/// 32 values of x, as scale · integers.
struct RoundedBlock {
  std::array<std::int8_t, block_values> integers;
  float scale;
  std::uint32_t correction;  ///< -offset · Σ integers, which takes the weights' offset out of a sum.
};

/// The largest magnitude becomes 127. A block with an infinity or a NaN gets NaN for its scale.
CANON_INLINE RoundedBlock rounded_block(const float* x, int weight_offset) {
  using Floats = Pack<float>;
  constexpr float shift = 0x1.8p23F;  // Adding it rounds to an integer, which is then in the last bits.
  Floats magnitude(1e-30F);
  CANON_UNROLL
  for (Index c = 0; c < block_values; c += Floats::size) magnitude = max(magnitude, abs(load(x + c)));
  const float top = largest(magnitude);
  std::array<float, block_values> shifted;
  Floats totals(0);
  CANON_UNROLL
  for (Index c = 0; c < block_values; c += Floats::size) {
    const Floats steps = as_rounded(mul_add(load(x + c), Floats(127 / top), Floats(shift)));
    store(&shifted[c], steps);
    totals = totals + as_rounded(steps - shift);
  }
  RoundedBlock block;
  for (Index i = 0; i < block_values; ++i)
    block.integers[i] = static_cast<std::int8_t>(std::bit_cast<std::uint32_t>(shifted[i]));
  const float total = sum(totals);
  block.scale = top / 127 + 0 * total;
  block.correction =
      weight_offset * (std::bit_cast<std::uint32_t>(shift) - std::bit_cast<std::uint32_t>(total + shift));
  return block;
}

[[gnu::noinline]] inline void round_blocks(const View<RoundedBlock> to, const View<const float> x, int weight_offset) {
  for (Index r = 0; r < x.rows; ++r) {
    for (Index b = 0; b < to.cols; ++b) to(r, b) = rounded_block(&x(r, b * block_values), weight_offset);
  }
}

/// A vector of inner sums.
template <class Block>
class BlockSums {
 public:
  using Planes = typename Quads<Block>::Planes;

  /// Give this and finished() the same corrections.
  CANON_INLINE void start(Bits corrections) {
    CANON_UNROLL
    for (int p = 0; p < Quads<Block>::planes; ++p) sums_[p] = starts_corrected ? corrections : Bits{};
  }

  CANON_INLINE void add(const Planes& weights, Bits x) {
    CANON_UNROLL
    for (int p = 0; p < Quads<Block>::planes; ++p) {
      sums_[p] = add_quads(sums_[p], weights[p], x);
      keep_in_register(sums_[p]);
    }
  }

  CANON_INLINE Pack<float> finished(Bits corrections) const {
    Bits total = sums_[0];
    if constexpr (quad_form == QuadForm::Nibbles) total = multiply_pairs(Shorts(total), Shorts{} + 1);
    if constexpr (Quads<Block>::planes == 2) total += multiply_pairs(Shorts(sums_[1]), Shorts{} + 16);
    if constexpr (!starts_corrected && Quads<Block>::offset != 0) total += corrections;
    return from_integers(total);
  }

 private:
  static constexpr bool starts_corrected = quad_form == QuadForm::Unsigned;

  Planes sums_;
};

/// One block of the depth for `Packs` packs of outputs, ready for the instructions.
template <class Unpacking, int Packs>
struct PanelBlock {
  static constexpr Index cols = Packs * Pack<float>::size;

  std::array<std::array<typename Unpacking::Planes, Packs>, block_quads> quads;
  std::array<Pack<float>, Packs> scales;

  /// Fills one pack from a block of each of its outputs, which are `step` bytes apart.
  CANON_INLINE void fill(Index pack, const std::byte* block, Index step) {
    std::array<Bits, 4> bytes;
    CANON_UNROLL
    for (int half = 0; half < 2; ++half) {
      if (half == 0 || Unpacking::is_q8) load_quads(bytes, block + Unpacking::start_of(half), step);
      CANON_UNROLL
      for (int j = 0; j < 4; ++j) {
        const auto planes = Unpacking::planes_of(bytes[j], half);
        CANON_UNROLL
        for (int p = 0; p < Unpacking::planes; ++p) quads[4 * half + j][pack][p] = planes[p];
      }
    }
    scales[pack] = load_halves(block, step, std::make_integer_sequence<int, Pack<float>::size>{}) * Unpacking::unit;
  }
};

/// A pack of sums from y, which has fewer columns at the edge, and may have fewer rows than the tile.
CANON_INLINE Pack<float> starting_sums(View<float> y, Index r, Index c, Write write) {
  if (write == Write::Overwrite || r >= y.rows || c >= y.cols) return 0;
  return c + Pack<float>::size <= y.cols ? load(&y(r, c)) : load(&y(r, c), Part{y.cols - c});
}
CANON_INLINE void put_sums(View<float> y, Index r, Index c, Pack<float> sums) {
  if (r >= y.rows || c >= y.cols) return;
  c + Pack<float>::size <= y.cols ? store(&y(r, c), sums) : store(&y(r, c), sums, Part{y.cols - c});
}

/// The same for a whole tile, from column `c` on.
template <std::size_t Rows, std::size_t Packs>
using TileSums = std::array<std::array<Pack<float>, Packs>, Rows>;

template <std::size_t Rows, std::size_t Packs>
CANON_INLINE TileSums<Rows, Packs> starting_tile(View<float> y, Index c, Write write) {
  TileSums<Rows, Packs> sums;
  for (Index r = 0; r < Index{Rows}; ++r) {
    for (Index p = 0; p < Index{Packs}; ++p) {
      sums[r][p] = starting_sums(y, r, c + p * Pack<float>::size, write);
      if (r < y.rows) fetch_ahead(y.row(r) + c, p * bytes_of<Pack<float>>);
    }
  }
  return sums;
}
template <std::size_t Rows, std::size_t Packs>
CANON_INLINE void put_tile(View<float> y, Index c, const TileSums<Rows, Packs> sums) {
  for (Index r = 0; r < Index{Rows}; ++r) {
    for (Index p = 0; p < Index{Packs}; ++p) put_sums(y, r, c + p * Pack<float>::size, sums[r][p]);
  }
}

/// Multiplies a panel by rows of x with the vector instructions.
template <class Stored>
struct VectorIntegerTile {
  using Block = Stored;
  using Unpacking = Quads<Block>;
  static constexpr int packs = 2 / Unpacking::planes;
  static constexpr int rows = vector_registers / 8 + 2;
  using Panel = PanelBlock<Unpacking, packs>;

  /// x has `rows` rows of blocks, and the panel has a block for each of its columns. y may be smaller than the tile.
  [[gnu::noinline, gnu::flatten]] static void multiply(const View<float> y, const View<const RoundedBlock> x,
                                                       const Panel* panel, Write write, Lookahead& ahead) {
    auto totals = starting_tile<rows, packs>(y, 0, write);
    for (Index b = 0; b < x.cols; ++b) {
      ahead.fetch_one();
      std::array<std::array<BlockSums<Block>, packs>, rows> sums;
      const auto for_sums = [&](const auto& body) {
        CANON_UNROLL
        for (int r = 0; r < rows; ++r) {
          CANON_UNROLL
          for (int p = 0; p < packs; ++p) body(x(r, b), r, p);
        }
      };
      for_sums([&](const RoundedBlock& left, int r, int p) { sums[r][p].start(Bits{} + left.correction); });
      CANON_UNROLL
      for (int quad = 0; quad < block_quads; ++quad) {
        for_sums([&](const RoundedBlock& left, int r, int p) {
          sums[r][p].add(panel[b].quads[quad][p], repeated_quad(&left.integers[Index{4} * quad]));
        });
      }
      for_sums([&](const RoundedBlock& left, int r, int p) {
        totals[r][p] =
            mul_add(sums[r][p].finished(Bits{} + left.correction), panel[b].scales[p] * left.scale, totals[r][p]);
      });
    }
    put_tile(y, 0, totals);
  }
};

}  // namespace canon::detail::inline CANON_ISA
