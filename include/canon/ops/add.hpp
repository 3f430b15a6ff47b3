// The sum of two tensors.
#pragma once

#include <canon/core/view.hpp>

namespace canon::op {

/// y = a + b, or a copy of a if b is left out. `y` may be either input.
template <class T>
struct Add {
  View<const T> a{};  ///< Of any shape.
  View<const T> b{};  ///< Shaped like a; optional.
  View<T> y{};        ///< Shaped like a.

  /// Refuses shapes that do not fit. Running it does this too.
  void check() const {
    const detail::Arguments arguments("Add");
    arguments.valid("a", a);
    arguments.optional("b", b, a.rows, a.cols);
    arguments.shape("y", y, a.rows, a.cols);
  }
};

}  // namespace canon::op
