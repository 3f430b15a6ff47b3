// Gradients that several threads add to, summed in one order so that results repeat.
#pragma once

#include <canon/cpu/kernels/launch.hpp>
#include <canon/cpu/simd/math.hpp>

namespace canon::detail::inline CANON_ISA {

/// A zeroed matrix for each part of a kernel's work. `total` may be absent.
template <class T>
struct PartialSums {
  View<T> total, parts;
  Index rows;

  PartialSums(const Launch& launch, View<T> sum, Index count, Index height, Index width)
      : total(sum), parts(launch.arena().matrix<T>(count * height, spread_stride<T>(width)).columns(0, width)),
        rows(height) {
    launch.once([this] { fill(parts, T{0}); });
  }

  View<T> of(Index part) const { return parts.row_range(part * rows, rows); }
};

/// Adds the parts to their totals.
template <class T>
void add_up(const Launch& launch, std::initializer_list<PartialSums<T>> sums) {
  launch.once([&] {
    for (const auto& [total, parts, rows] : sums) {
      for (Index r = 0; r < parts.rows && total; ++r) add_scaled(total.row(r % rows), T{1}, parts.row(r), parts.cols);
    }
  });
}

}  // namespace canon::detail::inline CANON_ISA
