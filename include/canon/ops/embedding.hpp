// Looking rows up by index. The indices are in device memory, so whoever uploads them checks their range.
// An index that is out of range all the same reads zeros and gets no gradient.
#pragma once

#include <canon/ops/internal.hpp>

namespace canon::detail::op {

/// y[t] = table[tokens[t]]
template <class T>
struct EmbeddingForward {
  const Token* tokens = nullptr;
  AnyView table{};
  View<T> y{};

  void check() const {
    const Arguments arguments("EmbeddingForward");
    arguments.valid("table", table);
    arguments.shape("y", y, y.rows, table.cols);
    arguments.expect(tokens != nullptr || y.rows == 0, "tokens is a null pointer");
  }
};

/// dtable[tokens[t]] += dy[t], except for the token `skipped`.
template <class T>
struct EmbeddingBackward {
  const Token* tokens = nullptr;
  View<const T> dy{};
  View<Accum<T>> dtable{};
  Token skipped = -1;

  void check() const {
    const Arguments arguments("EmbeddingBackward");
    arguments.valid("dtable", dtable);
    arguments.shape("dy", dy, dy.rows, dtable.cols);
    arguments.expect(tokens != nullptr || dy.rows == 0, "tokens is a null pointer");
  }
};

/// table[rows[t]] = x[t], or zeros if x is left out. The `count` rows must differ.
template <class T>
struct ScatterRows {
  const Token* rows = nullptr;
  Index count = 0;
  View<const T> x{};
  View<T> table{};

  void check() const {
    const Arguments arguments("ScatterRows");
    arguments.valid("table", table);
    arguments.optional("x", x, count, table.cols);
    arguments.expect(rows != nullptr || count == 0, "rows is a null pointer");
  }
};

}  // namespace canon::detail::op
