// The elementwise step of Muon.
#pragma once

#include <canon/ops/internal.hpp>

namespace canon::detail::op {

/// y = keep · y + share · x. All tensors are one row. If `keep` is zero, y is not read.
template <class T>
struct Blend {
  View<T> y{};
  double keep = 1;
  View<const Accum<T>> x{};
  double share = 1;
  const double* squared_norm = nullptr;  ///< In device memory. If it is given, x is divided by its root + eps.
  View<Accum<T>> master{};               ///< As in AdamWStep.

  static constexpr double eps = 1e-7;

  void check() const {
    const Arguments arguments("Blend");
    arguments.shape("y", y, 1, y.cols);
    arguments.shape("x", x, 1, y.cols);
    arguments.optional("master", master, 1, y.cols);
  }
};

}  // namespace canon::detail::op
