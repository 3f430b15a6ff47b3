// Some rows of a table, copied together so that the dense kernels can work on them.
#pragma once

#include <canon/core/device.hpp>
#include <canon/ops/embedding.hpp>
#include <span>

namespace canon::detail {

template <class T>
View<T> as_one_row(View<T> dense) {
  return dense ? View<T>{dense.data, 1, dense.size()} : View<T>{};
}

/// Its list and its copies last until `memory` is rewound. An absent table gives an absent copy.
template <Backend Device>
class TableRows {
 public:
  TableRows(const Device& device, Arena& memory, std::span<const Token> rows)
      : device_(device), memory_(memory), rows_(uploaded(device, memory, rows)), count_(std::ssize(rows)) {}

  /// As one row.
  template <class T>
  View<T> gather(View<T> table) const {
    if (!table) return {};
    const View<T> copy = memory_.matrix<T>(count_, table.cols);
    device_.run(op::EmbeddingForward<T>{rows_, table, copy}, memory_);
    return as_one_row(copy);
  }

  template <class T>
  void scatter(View<T> copy, View<T> table) const {
    if (table) device_.run(op::ScatterRows<T>{rows_, count_, View<T>{copy.data, count_, table.cols}, table}, memory_);
  }

 private:
  const Device& device_;
  Arena& memory_;
  const Token* rows_;
  Index count_;
};

}  // namespace canon::detail
