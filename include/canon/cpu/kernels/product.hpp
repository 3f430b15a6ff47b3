// Products of large matrices, blocked for the caches and spread over the threads.
#pragma once

#include <canon/cpu/kernels/dot_product.hpp>
#include <canon/cpu/kernels/launch.hpp>

namespace canon::detail::inline CANON_ISA {

/// The right factor of a product, as it is stored.
struct Right {
  AnyView view;
  bool transposed = false;
};

/// Copies a block of the right factor into panels of product_cols, widening it to T.
template <class T, class Stored>
[[gnu::noinline]] void pack_panels(T* panels, const View<const Stored> b, bool transposed) {
  constexpr Index width = product_cols<T>;
  if (transposed) {
    for (Index c = 0; c < b.rows; c += width) {
      transpose_into(View<T>{panels + c * b.cols, b.cols, width}, b.row_range(c, std::min(width, b.rows - c)));
    }
    return;
  }
  // A few rows at a time: one alone would write its panels to a single cache set.
  constexpr Index step = 8;
  for (Index first = 0; first < b.rows; first += step) {
    const Index end = std::min(first + step, b.rows);
    for_packs<T>(b.cols, [=](Index c, auto lanes) {
      T* panel = panels + c / width * width * b.rows + c % width;
      for (Index k = first; k < end; ++k) store(panel + k * width, load_as<T>(b.row(k) + c, lanes));
    });
  }
}

/// One thread's share of a product, with its packing buffers.
template <class T>
class BlockedProduct {
 public:
  // A block of the right factor takes 256 KiB, so it stays in a level-2 cache while rows of the left pass by.
  static constexpr Index block_depth = 256;
  static constexpr Index block_cols = 1024 / bytes_of<T>;
  static constexpr Index block_rows = 48;

  BlockedProduct(Arena& arena, bool bf16)
      : bf16_(bf16 && std::same_as<T, float>), panels_(arena.take<T>(block_depth * block_cols)),
        left_(spread_matrix<T>(arena, block_rows, block_depth)),
        rounded_(bf16_ ? arena.take<T>(block_depth * spread_stride<T>(block_depth)) : nullptr) {}

  /// At most block_cols columns of c = a·b or c += a·b.
  void run(View<T> c, const Strided<T>& a, const Right& b, Range cols, Write write) {
    const Index blocks = ceil_div(a.cols, block_depth * (bf16_ ? bf16_per_lane : 1));
    for (Index i = 0; i < blocks; ++i) {
      const Range depth = part_of(a.cols, i, blocks, 2 * Pack<T>::size);
      const Range down = b.transposed ? cols : depth;
      const Range across = b.transposed ? depth : cols;
      with_type(b.view.type, [&]<class Stored>(Stored) {
        pack(b.view.as<Stored>().row_range(down.first, down.count).columns(across.first, across.count), b.transposed);
      });
      multiply_block(c.columns(cols.first, cols.count), a.block(0, a.rows, depth.first, depth.count),
                     i == 0 ? write : Write::Add);
    }
  }

 private:
  template <class Stored>
  void pack(View<const Stored> b, bool transposed) {
    if constexpr (std::same_as<T, float>) {
      constexpr bool is_ready = std::same_as<Stored, Bf16> && bf16_per_lane == 1;
      if (bf16_ && !is_ready) return pack_panels<T, T>(panels_, narrowed(rounded_, b, transposed), transposed);
    }
    pack_panels(panels_, b, transposed);
  }

  /// Some rows of the left factor, as the register tiles will read them `reuses` times.
  Strided<T> prepared(Strided<T> a, Index reuses) {
    const bool is_transposed = a.col_step != 1;
    if constexpr (std::same_as<T, float>) {
      if (bf16_) {
        const View<T> rounded = narrowed(rounded_, a.stored(), !is_transposed);
        a = is_transposed ? transposed(rounded) : rounded;
      }
    }
    // A transposed factor takes a cache line for each step, so a copy pays if enough columns reuse it.
    if (!is_transposed || reuses <= 4) return a;
    transpose_into(left_, a.stored());
    return left_.row_range(0, a.rows).columns(0, a.cols);
  }

  void multiply_block(View<T> c, const Strided<T>& a, Write write) {
    const Index panels = ceil_div(c.cols, product_cols<T>);
    const auto rows_from = [&](Index r) { return a.block(r, std::min(block_rows, c.rows - r), 0, a.cols); };
    for (Index r = 0; r < c.rows; r += block_rows) {
      const Strided<T> left = prepared(rows_from(r), panels);
      const View<const T> next = r + block_rows < c.rows ? rows_from(r + block_rows).stored() : View<const T>{};
      ahead_.expect({next}, panels * block_rows / product_rows);
      const Panels<T> right{panels_, product_cols<T>, product_cols<T> * left.cols};
      if constexpr (std::same_as<T, float> && bf16_per_lane > 1) {
        if (bf16_) {
          multiply_panels<true>(c.row_range(r, left.rows), left, right, write, &ahead_);
          continue;
        }
      }
      multiply_panels(c.row_range(r, left.rows), left, right, write, &ahead_);
    }
  }

  bool bf16_;
  T* panels_;
  View<T> left_;
  T* rounded_;
  Lookahead ahead_;
};

/// Up to this many rows, reading the weights once as they are is faster than packing them.
inline constexpr Index few_rows = 12;

/// Into how many parts the threads cut a product's rows and columns.
struct Grid {
  Index rows, cols;
};

/// Each block of columns packs its own part of the right factor, while parts of the rows all repeat that work. So rows
/// are cut only if the blocks are too few to keep the threads equally busy.
template <class T>
Grid grid_for(Index rows, Index cols, Index threads) {
  const Index blocks = ceil_div(cols, BlockedProduct<T>::block_cols);
  if (blocks >= 2 * threads || blocks % threads == 0) return {1, blocks};
  return rows > cols ? Grid{threads, blocks} : Grid{1, round_up(blocks, threads)};
}

/// c = a·b or c += a·b. The result does not depend on the number of threads. `typical_rows`, if it is not zero,
/// chooses the method in place of c's own rows.
template <class T>
[[gnu::noinline]] void product(const Launch& launch, View<T> c, std::type_identity_t<Strided<T>> a, const Right& b,
                               Write write, Index typical_rows = 0) {
  using Blocked = BlockedProduct<T>;
  const Index threads = launch.parts_for(c.size() * a.cols);
  const bool as_dots = or_default(typical_rows, c.rows) <= few_rows && b.transposed && a.col_step == 1;
  const Grid grid = as_dots ? Grid{1, threads} : grid_for<T>(c.rows, c.cols, threads);
  const auto part = [&](Index task, Blocked& blocked) {
    const Range rows = part_of(c.rows, task % grid.rows, grid.rows, product_rows);
    const Range cols = part_of(c.cols, task / grid.rows, grid.cols, product_cols<T>);
    if (rows.count == 0 || cols.count == 0) return;
    if (!as_dots) {
      return blocked.run(c.row_range(rows.first, rows.count), a.block(rows.first, rows.count, 0, a.cols), b, cols,
                         write);
    }
    with_type(b.view.type, [&]<class Stored>(Stored) {
      multiply_dots(c.columns(cols.first, cols.count), a.stored(),
                    b.view.as<Stored>().row_range(cols.first, cols.count), write);
    });
  };
  launch.for_each(grid.rows * grid.cols, [&](Arena& arena) { return Blocked(arena, launch.bf16_products()); }, part);
}

}  // namespace canon::detail::inline CANON_ISA
