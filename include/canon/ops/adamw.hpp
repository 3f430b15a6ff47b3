// The AdamW update, and the gradient norm that it clips by.
#pragma once

#include <canon/ops/internal.hpp>

namespace canon::detail::op {

template <class T>
struct SumOfSquares {
  View<const Accum<T>> x{};  ///< One row.
  double* sum = nullptr;     ///< Overwritten, unless `add`.
  bool add = false;

  void check() const {
    const Arguments arguments("SumOfSquares");
    arguments.shape("x", x, 1, x.cols);
    arguments.expect(sum != nullptr, "sum is a null pointer");
  }
};

/// All tensors are one row. Nothing changes if the gradient's norm is not finite.
template <class T>
struct AdamWStep {
  View<T> weights{};
  View<const Accum<T>> gradient{};
  View<Accum<T>> mean{};
  View<Accum<T>> variance{};
  const double* squared_norm = nullptr;  ///< Of the whole model's gradient, in device memory.
  double clip = 0;                       ///< The gradient is scaled down to this norm. Zero means no limit.
  double rate = 0;
  double beta1 = 0;
  double beta2 = 0;
  double eps = 0;
  double weight_decay = 0;
  Index step = 1;  ///< Counts from 1.
  /// For 16-bit weights, their values before rounding, so that small updates add up. An entry that does not round to
  /// its weight is out of date and is replaced, so this may start as zeros.
  View<Accum<T>> master{};

  void check() const {
    const Arguments arguments("AdamWStep");
    arguments.shape("weights", weights, 1, weights.cols);
    arguments.shape("gradient", gradient, 1, weights.cols);
    arguments.shape("mean", mean, 1, weights.cols);
    arguments.shape("variance", variance, 1, weights.cols);
    if (!std::floating_point<T>) arguments.shape("master", master, 1, weights.cols);
    arguments.expect(squared_norm != nullptr, "squared_norm is a null pointer");
    arguments.expect(step >= 1, "steps count from 1");
  }
};

}  // namespace canon::detail::op
