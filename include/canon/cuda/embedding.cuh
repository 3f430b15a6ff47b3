#pragma once

#include <canon/cuda/sums.cuh>
#include <canon/ops/embedding.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(embedding_forward);
CANON_KERNEL(embedding_forward_simple);
CANON_KERNEL(embedding_backward);
CANON_KERNEL(scatter_rows);

template <int V, class Name, class T>
void in_pieces(const Launch& launch, Name name, const op::EmbeddingForward<T>& op) {
  const View<const T> table = op.table.template as<T>();
  launch.pieces<V>(name, op.y.rows, op.y.cols, [=] __device__(Index r, Index c) {
    const Token token = op.tokens[r];
    store<V>(&op.y(r, c), token >= 0 && token < table.rows ? load<V>(&table(token, c)) : Floats<V>{});
  });
}

template <class T>
void kernel(const Launch& launch, const op::EmbeddingForward<T>& op) {
  allow_vectors<widest<T>>(weights_as<T>(op.table), op.y) ? in_pieces<widest<T>>(launch, embedding_forward, op)
                                                          : in_pieces<1>(launch, embedding_forward_simple, op);
}

/// The rows are sorted by token, and the first of each run adds up the run.
template <class T>
void kernel(const Launch& launch, const op::EmbeddingBackward<T>& op) {
  const Index vocab = op.dtable.rows;
  const Sorted rows = sort_by(launch, op.dy.rows, vocab, [=] __device__(Index r) {
    const Token token = op.tokens[r];
    return token >= 0 && token < vocab && token != op.skipped ? Index{token} : vocab;
  });
  launch.elements(embedding_backward, op.dy.rows, op.dy.cols, [=] __device__(Index first, Index c) {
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
