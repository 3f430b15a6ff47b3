// Products of large matrices, blocked for the caches and spread over the threads.
#pragma once

#include <canon/cpu/kernels/launch.hpp>
#include <canon/cpu/kernels/tile_product.hpp>

namespace canon::detail::inline CANON_ISA {

/// What a lane of a factor holds when a tile reads it.
enum class Factors : std::uint8_t {
  Exact,
  Rounded,  ///< A float that is also a bf16.
  Paired,   ///< Two steps of the depth, in bf16.
};

/// Multiplies packed blocks with the vector instructions. amx_product.hpp has the other kind of tile.
template <class T, Factors Form = Factors::Exact>
struct VectorTile {
  using Scalar = T;
  static constexpr Factors factors = Form;
  static constexpr Index rows = product_rows;
  static constexpr Index cols = product_cols<T>;
  /// The depth is filled with zeros up to a multiple of this many lanes.
  static constexpr Index depth_step = 1;
  // A block of the right factor stays in the level-2 cache while rows of the left pass by. It takes 256 KiB, or up to
  // twice that with AVX-512, whose processors have a larger cache.
  static constexpr Index most_lanes = sizeof(Pack<T>) == 64 ? 512 : 256;
  static constexpr Index block_cols = 1024 / bytes_of<T>;
  static constexpr Index block_rows = 48;

  void multiply(View<T> c, const Strided<T>& a, const Panels<T>& b, Write write, Lookahead& ahead) {
    multiply_panels<Form == Factors::Paired>(c, a, b, write, &ahead);
  }
};

/// The rows and columns of the right factor, as it is stored, that a block of the product reads.
struct RightBlock {
  Range rows, cols;

  static RightBlock of(const Right& b, Range depth, Range cols) {
    return b.transposed ? RightBlock{.rows = cols, .cols = depth} : RightBlock{.rows = depth, .cols = cols};
  }
  View<const std::byte> bytes_in(const AnyView& b) const {
    return {static_cast<const std::byte*>(b.row(rows.first)) + size_of(b.type, cols.first), rows.count,
            size_of(b.type, cols.count), size_of(b.type, b.stride)};
  }
};

/// One thread's share of a product, with its packing buffers.
template <class Tile>
class BlockedProduct {
 public:
  using T = typename Tile::Scalar;
  static constexpr Index steps_per_lane = Tile::factors == Factors::Paired ? 2 : 1;

  /// The depth of a block, unless a deeper one pays.
  static constexpr Index usual_lanes = 256;

  /// A transposed left factor takes a cache line for each step, so less of its depth fits the cache.
  static Index lanes_for(const Strided<T>& a) {
    return a.col_step == 1 && a.cols > usual_lanes * steps_per_lane ? Tile::most_lanes : usual_lanes;
  }

  explicit BlockedProduct(Arena& arena, Index lanes = usual_lanes)
      : lanes_(lanes), panels_(arena.take<T>(lanes * Tile::block_cols)),
        left_(spread_matrix<T>(arena, Tile::block_rows, lanes)) {}

  /// Computes at most Tile::block_cols columns of a product. `next_cols` are those that will probably follow.
  void run(Tile& tile, const Product<T>& product, Range cols, Range next_cols = {}) {
    const auto& [c, a, b, write, typical_rows] = product;
    const Index blocks = ceil_div(a.cols, lanes_ * steps_per_lane);
    const auto depth_of = [&](Index i) {
      return part_of(a.cols, i % blocks, blocks, 2 * std::max(Pack<T>::size, Tile::depth_step));
    };
    for (Index i = 0; i < blocks; ++i) {
      const Range depth = depth_of(i);
      const Range next_depth = depth_of(i + 1);
      pack_block(b, RightBlock::of(b, depth, cols));
      multiply_block(
          tile, c.columns(cols.first, cols.count), a.block(0, a.rows, depth.first, depth.count),
          i == 0 ? write : Write::Add,
          {.left = a.block(0, std::min(a.rows, Tile::block_rows), next_depth.first, next_depth.count).stored(),
           .right = RightBlock::of(b, next_depth, i + 1 < blocks ? cols : next_cols).bytes_in(b.view)});
    }
  }

 private:
  /// What the next block starts by reading.
  struct Coming {
    View<const T> left;
    View<const std::byte> right;
  };

  static Index padded_lanes(Index depth) { return round_up(ceil_div(depth, steps_per_lane), Tile::depth_step); }

  /// A reader of `values` in the tile's form. The product's depth runs Across its columns, or else down its rows.
  template <bool Across, class Reader>
  static auto as_factor(const Reader& values) {
    if constexpr (Tile::factors == Factors::Paired) {
      return std::conditional_t<Across, ColumnPairs<Reader>, RowPairs<Reader>>{.values = values};
    } else if constexpr (Tile::factors == Factors::Rounded && !std::same_as<Reader, Widened<T, Bf16>>) {
      return Rounded<Reader>{values};
    } else {
      return values;
    }
  }

  /// Copies a block of the right factor into panels of Tile::cols.
  void pack(const auto& values, bool is_transposed) {
    const Index depth = is_transposed ? values.cols : values.rows;
    const Index cols = is_transposed ? values.rows : values.cols;
    const Index lanes = ceil_div(depth, steps_per_lane);
    const Index step = padded_lanes(depth) * Tile::cols;
    if (!is_transposed) copy_to_panels<Tile::cols>(panels_, step, as_factor<false>(values));
    for (Index c = 0; c < cols; c += Tile::cols) {
      const View<T> panel{panels_ + c / Tile::cols * step, lanes, Tile::cols};
      if (is_transposed) transpose_lanes(panel.columns(0, std::min(Tile::cols, cols - c)), as_factor<true>(values), c);
      std::fill(panel.row(lanes), panel.data + step, T{0});
    }
  }

  void pack_block(const Right& b, const RightBlock& block) {
    if (has_blocks(b.view.type)) {
      return pack(Decoded<T>{.matrix = b.view,
                             .first_row = block.rows.first,
                             .rows = block.rows.count,
                             .first_col = block.cols.first,
                             .cols = block.cols.count},
                  b.transposed);
    }
    constexpr Index rows_ahead = 16;  // A product with few rows is too short to have fetched the whole block.
    with_type(b.view.type, [&]<class Stored>(Stored) {
      const auto rows = b.view.template as<Stored>().row_range(block.rows.first, block.rows.count);
      pack(Widened<T, Stored>{rows.columns(block.cols.first, block.cols.count),
                              rows_ahead * rows.stride * bytes_of<Stored>},
           b.transposed);
    });
  }

  /// Some rows of the left factor, as the tiles will read them `reuses` times.
  Strided<T> prepared(const Strided<T>& a, Index reuses) {
    const bool is_transposed = a.col_step != 1;
    // A transposed factor takes a cache line for each step, so turning it pays if enough columns reuse it.
    const bool stays_as_stored = !is_transposed || reuses <= 4;
    if (Tile::factors == Factors::Exact && stays_as_stored) return a;
    const Widened<T, T> values{a.stored()};
    if (Tile::factors == Factors::Rounded && is_transposed && stays_as_stored) {
      const View<T> rounded{left_.data, a.cols, a.rows, Tile::block_rows};
      copy_lanes(rounded, as_factor<true>(values));
      return transposed(rounded);
    }
    const View<T> left = left_.row_range(0, a.rows).columns(0, padded_lanes(a.cols));
    const Index lanes = ceil_div(a.cols, steps_per_lane);
    is_transposed ? transpose_lanes(left.columns(0, lanes), as_factor<false>(values))
                  : copy_lanes(left, as_factor<true>(values));
    if (left.cols > lanes) fill(left.columns(lanes, left.cols - lanes), T{0});
    return left;
  }

  void multiply_block(Tile& tile, View<T> c, const Strided<T>& a, Write write, const Coming& coming) {
    const Index panels = ceil_div(c.cols, Tile::cols);
    const auto rows_from = [&](Index r) { return a.block(r, std::min(Tile::block_rows, c.rows - r), 0, a.cols); };
    // The right factor's next block is fetched during the last passes, so that it pushes little out of the cache.
    const Index last_passes = std::min<Index>(ceil_div(c.rows, Tile::block_rows), 8);
    for (Index r = 0; r < c.rows; r += Tile::block_rows) {
      const Strided<T> left = prepared(rows_from(r), panels);
      const Index next = r + Tile::block_rows;
      const Index pass = last_passes - ceil_div(c.rows - r, Tile::block_rows);
      const Range share = pass < 0 ? Range{} : part_of(coming.right.rows, pass, last_passes);
      ahead_.expect(
          {next < c.rows ? rows_from(next).stored() : coming.left, coming.right.row_range(share.first, share.count)});
      tile.multiply(c.row_range(r, left.rows), left,
                    {.data = panels_, .stride = Tile::cols, .step = Tile::cols * left.cols}, write, ahead_);
    }
  }

  Index lanes_;
  T* panels_;
  View<T> left_;
  Lookahead ahead_;
};

/// Into how many parts the threads cut a product's rows and columns.
struct Grid {
  Index rows, cols;
};

/// Each block of columns packs its own part of the right factor, while parts of the rows all repeat that work. So rows
/// are cut only if the blocks are too few to keep the threads equally busy.
inline Grid grid_for(Index rows, Index cols, Index block_cols, Index threads) {
  const Index blocks = ceil_div(cols, block_cols);
  if (blocks >= 2 * threads || blocks % threads == 0) return {.rows = 1, .cols = blocks};
  return rows > cols ? Grid{.rows = threads, .cols = blocks} : Grid{.rows = 1, .cols = round_up(blocks, threads)};
}

/// The result does not depend on the number of threads.
template <class Tile>
void blocked_product(const Cpu& cpu, const Product<typename Tile::Scalar>& whole, Arena& scratch) {
  const Launch launch(cpu, scratch);
  const auto& c = whole.c;
  const Grid grid = grid_for(c.rows, c.cols, Tile::block_cols, launch.parts_for(c.size() * whole.a.cols));
  const Index tasks = grid.rows * grid.cols;
  const auto cols_of = [&](Index task) {
    return task < tasks ? part_of(c.cols, task / grid.rows, grid.cols, Tile::cols) : Range{};
  };
  const auto part = [&](Index task, BlockedProduct<Tile>& blocked) {
    const Range rows = part_of(c.rows, task % grid.rows, grid.rows, Tile::rows);
    const Range cols = cols_of(task);
    if (rows.count == 0 || cols.count == 0) return;
    Tile tile;
    blocked.run(tile,
                {.c = c.row_range(rows.first, rows.count),
                 .a = whole.a.block(rows.first, rows.count, 0, whole.a.cols),
                 .b = whole.b,
                 .write = whole.write},
                cols, cols_of(task + cpu.threads()));
  };
  const Index lanes = BlockedProduct<Tile>::lanes_for(whole.a);
  launch.for_each(tasks, [lanes](Arena& arena) { return BlockedProduct<Tile>(arena, lanes); }, part);
}

}  // namespace canon::detail::inline CANON_ISA
