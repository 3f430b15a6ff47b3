#pragma once

#include <canon/cuda/sums.cuh>
#include <canon/ops/embedding.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(embedding_forward_simple);
CANON_KERNEL(embedding_backward_simple);
CANON_KERNEL(scatter_rows);

template <class T>
void kernel(const Launch& launch, const op::EmbeddingForward<T>& op) {
  const View<const T> table = weights_as<T>(op.table);
  launch.elements(embedding_forward_simple, op.y.rows, op.y.cols, [=] __device__(Index r, Index c) {
    const Token token = op.tokens[r];
    op.y(r, c) = token >= 0 && token < table.rows ? table(token, c) : T{};
  });
}

/// The rows are sorted by token, and the first of each run adds up the run.
template <class T>
void kernel(const Launch& launch, const op::EmbeddingBackward<T>& op) {
  const Index vocab = op.dtable.rows;
  const Sorted rows = sort_by(launch, op.dy.rows, vocab, [=] __device__(Index r) {
    const Token token = op.tokens[r];
    return token >= 0 && token < vocab && token != op.skipped ? Index{token} : vocab;
  });
  launch.elements(embedding_backward_simple, op.dy.rows, op.dy.cols, [=] __device__(Index first, Index c) {
    const unsigned token = rows.keys[first];
    if (token == vocab || (first > 0 && rows.keys[first - 1] == token)) return;
    float total = 0;
    for (Index i = first; i < rows.count && rows.keys[i] == token; ++i) total += get(op.dy, rows.items[i], c);
    op.dtable(token, c) += total;
  });
}

template <class T>
void kernel(const Launch& launch, const op::ScatterRows<T>& op) {
  launch.elements(scatter_rows, op.count, op.table.cols, [=] __device__(Index r, Index c) {
    if (op.rows[r] >= 0 && op.rows[r] < op.table.rows) op.table(op.rows[r], c) = op.x ? op.x(r, c) : T{};
  });
}

}  // namespace canon::detail::gpu
