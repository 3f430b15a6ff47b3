// The tiles of BlockedProduct and IntegerProduct for AMX. `Tiles` has the instructions, as in simd/tiles.hpp.
#pragma once

#include <canon/cpu/kernels/blocked_product.hpp>
#include <canon/cpu/kernels/integer_tile.hpp>
#include <canon/cpu/simd/tiles.hpp>

namespace canon::detail::inline CANON_ISA {

/// c = a·b or c += a·b for pairs of bf16, in squares of 32 × 32. Tiles 0 to 3 hold the quarters of a square, 4 and 5
/// the upper and lower rows of a, and 6 and 7 the left and right columns of b.
template <class Tiles>
class AmxBf16Tile {
 public:
  using Scalar = float;
  static constexpr Factors factors = Factors::Paired;
  static constexpr Index rows = Index{2} * tile_size;
  static constexpr Index cols = Index{2} * tile_size;
  static constexpr Index depth_step = tile_size;
  // The rows of a take 34 KiB of the level-1 cache, and the block of b 512 KiB of the level-2 cache.
  static constexpr Index most_lanes = 256;
  static constexpr Index block_cols = 512;
  static constexpr Index block_rows = rows;

  /// The buffers of a and b must have room for whole squares. What they hold past the edges of c has no effect.
  void multiply(View<float> c, const Strided<float>& a, const Panels<float>& b, Write write, Lookahead& ahead) {
    for (Index col = 0; col < c.cols; col += cols) {
      const View<float> part = c.columns(col, std::min(cols, c.cols - col));
      const View<const float> panel{b.data + col / cols * b.step, a.cols, cols, b.stride};
      if (part.size() == rows * cols) {
        multiply_square(part, a.stored(), panel, write, ahead);
        continue;
      }
      alignas(Arena::alignment) std::array<float, rows * cols> square{};
      const View<float> used{square.data(), part.rows, part.cols, cols};
      if (write == Write::Add) assign(used, part);
      multiply_square(used, a.stored(), panel, write, ahead);
      assign(part, used);
    }
  }

 private:
  [[gnu::noinline]] void multiply_square(const View<float> c, const View<const float> a, const View<const float> b,
                                         Write write, Lookahead& ahead) {
    constexpr Index lane = bytes_of<float>;
    const auto for_quarters = [&](const auto& body) {
      body(std::integral_constant<int, 0>{}, c.data);
      body(std::integral_constant<int, 1>{}, c.data + tile_size);
      body(std::integral_constant<int, 2>{}, c.row(tile_size));
      body(std::integral_constant<int, 3>{}, c.row(tile_size) + tile_size);
    };
    for_quarters([&](auto tile, const float* sums) {
      write == Write::Add ? tiles_.template load<tile>(sums, c.stride * lane) : tiles_.template zero<tile>();
    });
    for (Index k = 0; k < a.cols; k += tile_size) {
      tiles_.template load<4>(a.data + k, a.stride * lane);
      tiles_.template stream<6>(b.row(k), b.stride * lane);
      tiles_.template add_bf16_product<0, 4, 6>();
      tiles_.template stream<7>(b.row(k) + tile_size, b.stride * lane);
      tiles_.template add_bf16_product<1, 4, 7>();
      tiles_.template load<5>(a.row(tile_size) + k, a.stride * lane);
      tiles_.template add_bf16_product<2, 5, 6>();
      tiles_.template add_bf16_product<3, 5, 7>();
      ahead.fetch_some(4);
    }
    for_quarters([&](auto tile, float* sums) { tiles_.template store<tile>(sums, c.stride * lane); });
  }

  static constexpr TileShapes shapes{.row_bytes = {64, 64, 64, 64, 64, 64, 64, 64},
                                     .rows = {16, 16, 16, 16, 16, 16, 16, 16}};
  Tiles tiles_{shapes};
};

/// The sums of integer_tile.hpp, for 16 rows by 16 outputs at a time. Each block has its own scales, so the tiles give
/// its inner sums, and the vector instructions scale them while the tiles work two blocks ahead. Blocks take turns at
/// tiles 0 and 1 for their sums, 2 and 3 for x, and 4 and 5 for the weights.
template <class Tiles, class Stored>
class AmxIntegerTile {
 public:
  using Block = Stored;
  using Unpacking = Quads<Block, QuadForm::Signed>;
  static constexpr int rows = tile_size;
  using Panel = PanelBlock<Unpacking, Index{2} * tile_size / Pack<float>::size>;

  void multiply(View<float> y, View<const RoundedBlock> x, const Panel* panel, Write write, Lookahead& ahead) {
    for (Index c = 0; c < y.cols; c += tile_size) {
      ahead.fetch_some(x.cols);
      multiply_square(y, x, panel, c / lanes, write);
    }
  }

 private:
  static constexpr Index lanes = Pack<float>::size;
  static constexpr Index packs = tile_size / lanes;
  using Sums = std::array<std::array<Bits, packs>, rows>;

  template <int Turn>
  CANON_INLINE void sum_block(Sums& sums, const RoundedBlock* x, Index x_stride, const void* quads) {
    tiles_.template zero<Turn>();
    tiles_.template load<2 + Turn>(x->integers.data(), x_stride * bytes_of<RoundedBlock>);
    tiles_.template load<4 + Turn>(quads, Panel::cols * 4);
    tiles_.template add_byte_product<Turn, 2 + Turn, 4 + Turn>();
    tiles_.template store<Turn>(&sums, sizeof sums[0]);
  }

  [[gnu::noinline]] void multiply_square(const View<float> y, const View<const RoundedBlock> x, const Panel* panel,
                                         Index first_pack, Write write) {
    constexpr Index lead = 2;
    alignas(Arena::alignment) std::array<Sums, 2 * lead> ring;
    auto totals = starting_tile<rows, packs>(y, first_pack * lanes, write);
    for (Index b = -lead; b < x.cols; ++b) {
      if (const Index next = b + lead; next < x.cols) {
        Sums& sums = ring[next % ring.size()];
        const void* quads = &panel[next].quads[0][first_pack];
        next % 2 == 0 ? sum_block<0>(sums, &x(0, next), x.stride, quads)
                      : sum_block<1>(sums, &x(0, next), x.stride, quads);
      }
      if (b < 0) continue;
      CANON_UNROLL
      for (int r = 0; r < rows; ++r) {
        CANON_UNROLL
        for (int p = 0; p < packs; ++p) {
          totals[r][p] = mul_add(from_integers(ring[b % ring.size()][r][p]),
                                 panel[b].scales[first_pack + p] * x(r, b).scale, totals[r][p]);
        }
      }
    }
    put_tile(y, first_pack * lanes, totals);
  }

  static constexpr TileShapes shapes{.row_bytes = {64, 64, block_values, block_values, 64, 64},
                                     .rows = {16, 16, 16, 16, block_quads, block_quads}};
  Tiles tiles_{shapes};
};

}  // namespace canon::detail::inline CANON_ISA
