// y = x·Wᵀ for W in Q8 or Q4, around the loops of integer_tile.hpp.
//
// Rounded rows of x stay in the level-2 cache. The weights pass by a panel at a time, so they are read once for all
// those rows, and nothing has to be packed ahead.
#pragma once

#include <canon/cpu/kernels/integer_dots.hpp>
#include <canon/cpu/kernels/launch.hpp>

namespace canon::detail::inline CANON_ISA {

/// One thread's share of a product, with its buffers. Tile multiplies a panel.
template <class Tile>
class IntegerProduct {
 public:
  using Block = typename Tile::Block;
  using Panel = typename Tile::Panel;
  static constexpr Index block_rows = round_up(256, Tile::rows);

  explicit IntegerProduct(Arena& arena)
      : rounded_(arena.take<RoundedBlock>(rounded_blocks)), panel_(arena.take<Panel>(panel_blocks)),
        edge_(arena.take<Block>(lanes * panel_blocks)) {}

  /// y = x·wᵀ or y += x·wᵀ, for at most block_rows rows. A column of w is a block. `typical_rows` chooses the method.
  void run(View<float> y, View<const float> x, View<const Block> w, Write write, Index typical_rows) {
    if constexpr (group_blocks > 0) {
      if (typical_rows <= most_dot_rows && w.cols >= group_blocks) return run_by_dots(y, x, w, write);
    }
    for_depths(x, w, write, panel_blocks, [&](auto some_x, auto some_w, Write how) {
      multiply_panels(y, round(some_x, round_up(y.rows, Tile::rows), Tile::Unpacking::offset), some_w, how);
    });
  }

 private:
  static constexpr Index panel_blocks = 24;
  static constexpr Index rounded_blocks = block_rows * panel_blocks;
  /// Up to this many rows, the weights are not worth packing.
  static constexpr Index most_dot_rows = 4;
  static constexpr Index dot_blocks = 512;
  static constexpr Index lanes = Pack<float>::size;

  /// Calls body(x, w, write) for parts of the depth that have at most `most` blocks.
  static void for_depths(View<const float> x, View<const Block> w, Write write, Index most, const auto& body) {
    const Index parts = ceil_div(w.cols, most);
    for (Index i = 0; i < parts; ++i) {
      const Range depth = part_of(w.cols, i, parts);
      body(x.columns(depth.first * block_values, depth.count * block_values), w.columns(depth.first, depth.count),
           i == 0 ? write : Write::Add);
    }
  }

  /// The buffers hold most_dot_rows at a time.
  void run_by_dots(View<float> y, View<const float> x, View<const Block> w, Write write) {
    for (Index first = 0; first < y.rows; first += most_dot_rows) {
      const Index rows = std::min(most_dot_rows, y.rows - first);
      for_depths(x.row_range(first, rows), w, write, dot_blocks, [&](auto some_x, auto some_w, Write how) {
        multiply_integer_dots(y.row_range(first, rows), regrouped(round(some_x, rows, Quads<Block>::offset)), some_w,
                              how);
      });
    }
  }

  /// The rows after those of x are zeros.
  View<const RoundedBlock> round(View<const float> x, Index rows, int weight_offset) {
    const View<RoundedBlock> rounded{rounded_, rows, x.cols / block_values};
    round_blocks(rounded, x, weight_offset);
    std::fill_n(rounded.row(x.rows), (rows - x.rows) * rounded.cols, RoundedBlock{});
    return rounded;
  }

  /// The groups go after the blocks, which leave most of their buffer free.
  View<const RoundedGroup> regrouped(View<const RoundedBlock> x) {
    constexpr Index taken = most_dot_rows * dot_blocks * bytes_of<RoundedBlock>;
    Arena rest({reinterpret_cast<std::byte*>(rounded_) + taken, rounded_blocks * sizeof(RoundedBlock) - taken});
    const View<RoundedGroup> groups = rest.matrix<RoundedGroup>(x.rows, ceil_div(x.cols, group_blocks));
    for (Index r = 0; r < x.rows; ++r) regroup({groups.row(r), groups.row(r + 1)}, {x.row(r), x.row(r + 1)});
    return groups;
  }

  /// Fills the panel from at most its width of rows. If it `fetches`, it asks for as many lines as it reads.
  [[gnu::noinline]] void pack(const View<const Block> w, bool fetches) {
    for (Index first = 0; first < Panel::cols; first += lanes) {
      View<const Block> rows{w.row(std::min(first, w.rows - 1)), lanes, w.cols, w.stride};
      if (first + lanes > w.rows) {  // The last row stands in for those that are missing.
        for (Index c = 0; c < lanes; ++c)
          std::copy_n(w.row(std::min(first + c, w.rows - 1)), w.cols, edge_ + c * w.cols);
        rows = {edge_, lanes, w.cols};
      }
      for (Index b = 0; b < w.cols; ++b) {
        if (fetches) ahead_.fetch_some(ceil_div(lanes * bytes_of<Block>, Arena::alignment));
        panel_[b].fill(first / lanes, reinterpret_cast<const std::byte*>(rows.data + b), rows.stride * bytes_of<Block>);
      }
    }
  }

  void multiply_panels(View<float> y, View<const RoundedBlock> x, View<const Block> w, Write write) {
    const auto rows_from = [&](Index c) { return w.row_range(c, std::min(Panel::cols, w.rows - c)); };
    Tile tile;
    for (Index c = 0; c < w.rows; c += Panel::cols) {
      ahead_.expect({c + Panel::cols < w.rows ? rows_from(c + Panel::cols) : View<const Block>{}});
      pack(rows_from(c), y.rows < 64);  // Fewer rows have too few tiles to fetch the next panel.
      for (Index r = 0; r < y.rows; r += Tile::rows) {
        tile.multiply(y.row_range(r, std::min<Index>(Tile::rows, y.rows - r)).columns(c, rows_from(c).rows),
                      x.row_range(r, Tile::rows), panel_, write, ahead_);
      }
    }
  }

  RoundedBlock* rounded_;
  Panel* panel_;
  Block* edge_;
  Lookahead ahead_;
};

/// Parts of the rows each unpack all the weights, and parts of the columns each round all of x. So rows are cut among
/// the threads only if each gets enough of them.
template <class Tile>
void spread_integer_product(const Launch& launch, const Product<float>& whole) {
  using Block = typename Tile::Block;
  const auto& y = whole.c;
  const AnyView& stored = whole.b.view;
  const View<const Block> w{static_cast<const Block*>(stored.data), stored.rows, stored.cols / block_values,
                            stored.stride / block_values};
  const Index threads = launch.parts_for(y.size() * stored.cols);
  const bool by_rows = y.rows >= 64 * threads;
  const Index row_parts = round_up(ceil_div(y.rows, IntegerProduct<Tile>::block_rows), by_rows ? threads : 1);
  const Index col_parts = by_rows ? 1 : threads;
  const auto part = [&](Index task, IntegerProduct<Tile>& product) {
    const Range rows = part_of(y.rows, task / col_parts, row_parts, Tile::rows);
    const Range cols = part_of(y.cols, task % col_parts, col_parts, Tile::Panel::cols);
    if (rows.count == 0 || cols.count == 0) return;
    product.run(y.row_range(rows.first, rows.count).columns(cols.first, cols.count),
                whole.a.stored().row_range(rows.first, rows.count), w.row_range(cols.first, cols.count), whole.write,
                whole.rows_for_method());
  };
  launch.for_each(row_parts * col_parts, [](Arena& arena) { return IntegerProduct<Tile>(arena); }, part);
}

template <class Q8Tile, class Q4Tile>
void integer_product(const Cpu& cpu, const Product<float>& product, Arena& scratch) {
  const Launch launch(cpu, scratch);
  product.b.view.type == DType::Q8 ? spread_integer_product<Q8Tile>(launch, product)
                                   : spread_integer_product<Q4Tile>(launch, product);
}

}  // namespace canon::detail::inline CANON_ISA
