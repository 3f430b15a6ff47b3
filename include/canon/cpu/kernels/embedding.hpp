#pragma once

#include <canon/core/convert.hpp>
#include <canon/cpu/kernels/launch.hpp>
#include <canon/cpu/simd/math.hpp>
#include <canon/ops/embedding.hpp>

namespace canon::detail::inline CANON_ISA {

template <class T>
void kernel(const Launch& launch, const op::EmbeddingForward<T>& op) {
  launch.for_rows(op.y, [&](Index r) {
    if (op.tokens[r] < 0 || op.tokens[r] >= op.table.rows) return fill(op.y.row_range(r, 1), T{0});
    if (has_blocks(op.table.type)) return decode_into(op.y.row_range(r, 1), op.table, op.tokens[r]);
    with_type(op.table.type, [&]<class Stored>(Stored) {
      const Stored* row = op.table.template as<Stored>().row(op.tokens[r]);
      std::transform(row, row + op.y.cols, op.y.row(r), [](Stored value) { return static_cast<T>(value); });
    });
  });
}

template <class T>
void kernel(const Launch& launch, const op::EmbeddingBackward<T>& op) {
  launch.for_columns(op.dy, [&](Range cols) {
    for (Index r = 0; r < op.dy.rows; ++r) {
      if (op.tokens[r] == op.skipped || op.tokens[r] < 0 || op.tokens[r] >= op.dtable.rows) continue;
      add_scaled(op.dtable.row(op.tokens[r]) + cols.first, T{1}, op.dy.row(r) + cols.first, cols.count);
    }
  });
}

template <class T>
void kernel(const Launch& launch, const op::ScatterRows<T>& op) {
  launch.for_rows(View<T>{nullptr, op.count, op.table.cols}, [&](Index r) {
    if (op.rows[r] >= 0 && op.rows[r] < op.table.rows) assign(op.table.row_range(op.rows[r], 1), op.x.row_range(r, 1));
  });
}

}  // namespace canon::detail::inline CANON_ISA
