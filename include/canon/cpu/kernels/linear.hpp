#pragma once

#include <canon/cpu/kernels/product.hpp>
#include <canon/ops/linear.hpp>

namespace canon::detail::inline CANON_ISA {

/// Calls body(expert, rows) for each expert that has rows, and returns the rows that none has.
Range for_experts(const Launch& launch, const op::Weight& weight, Index rows, const auto& body) {
  if (weight.groups == nullptr || launch.arena().is_measuring()) {
    if (rows > 0) body(0, Range{0, rows});
    return {rows, 0};
  }
  for (Index e = 0; e < weight.experts; ++e) {
    const Range group{weight.groups[e], weight.groups[e + 1] - weight.groups[e]};
    if (group.count > 0) body(e, group);
  }
  return {weight.groups[weight.experts], rows - weight.groups[weight.experts]};
}

template <class T>
void kernel(const Launch& launch, const op::LinearForward<T>& op) {
  if (op.bias) launch.for_rows(op.y, [&](Index r) { std::copy_n(op.bias.data, op.y.cols, op.y.row(r)); });
  // An expert's own count of rows must not choose the method, or later tokens would change how earlier ones round.
  const Index typical_rows = ceil_div(op.x.rows, op.weight.experts);
  const Range rest = for_experts(launch, op.weight, op.x.rows, [&](Index expert, Range rows) {
    op::Weight::for_runs(op.weight.of_expert(expert), [&](Index first, const AnyView& matrix) {
      run_product<T>(launch, {.c = op.y.row_range(rows.first, rows.count).columns(first, matrix.rows),
                              .a = op.x.row_range(rows.first, rows.count),
                              .b = {.view = matrix, .transposed = true},
                              .write = op.bias ? Write::Add : Write::Overwrite,
                              .typical_rows = typical_rows});
    });
  });
  if (rest.count > 0) fill(op.y.row_range(rest.first, rest.count), T{0});
}

template <class T>
void kernel(const Launch& launch, const op::LinearBackward<T>& op) {
  const Range rest = for_experts(launch, op.weight, op.x.rows, [&](Index expert, Range rows) {
    const View<const T> dy = op.dy.row_range(rows.first, rows.count);
    op::Weight::for_runs(op.weight.of_expert(expert), [&](Index first, const AnyView& matrix) {
      if (!op.dx) return;
      run_product<T>(launch, {.c = op.dx.row_range(rows.first, rows.count),
                              .a = dy.columns(first, matrix.rows),
                              .b = {.view = matrix},
                              .write = op.add_to_dx || first > 0 ? Write::Add : Write::Overwrite});
    });
    if (!op.dweight) return;
    run_product<T>(launch, {.c = op.dweight.row_range(expert * dy.cols, dy.cols),
                            .a = transposed(dy),
                            .b = {.view = op.x.row_range(rows.first, rows.count)},
                            .write = Write::Add});
  });
  if (rest.count > 0 && !op.add_to_dx) fill(op.dx.row_range(rest.first, rest.count), T{0});
  if (!op.dbias) return;
  launch.for_columns(op.dy, [&](Range cols) {
    for (Index r = 0; r < rest.first; ++r)
      add_scaled(op.dbias.data + cols.first, T{1}, op.dy.row(r) + cols.first, cols.count);
  });
}

}  // namespace canon::detail::inline CANON_ISA
