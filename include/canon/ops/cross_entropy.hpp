// Masked cross-entropy and its gradient, in one pass.
#pragma once

#include <canon/core/batch.hpp>
#include <canon/ops/internal.hpp>

namespace canon::detail::op {

/// The targets are in device memory, so whoever uploads them checks their range.
template <class T>
struct CrossEntropy {
  View<const T> logits{};          ///< [tokens, vocabulary]
  const Token* targets = nullptr;  ///< One for each row, or no_target.
  double weight = 1;               ///< Multiplies each row's loss and gradient.
  double* loss = nullptr;          ///< Added to.
  View<T> dlogits{};               ///< Overwritten; optional. It may be `logits`.
  double z_loss = 0;               ///< The weight of each scored row's squared log-sum-exp.
  double* auxiliary = nullptr;     ///< That loss is added to this.

  void check() const {
    const Arguments arguments("CrossEntropy");
    arguments.valid("logits", logits);
    arguments.optional("dlogits", dlogits, logits.rows, logits.cols);
    arguments.expect(targets != nullptr && loss != nullptr, "targets and loss are required");
    arguments.expect(z_loss == 0 || auxiliary != nullptr, "z_loss needs auxiliary");
  }
};

}  // namespace canon::detail::op
