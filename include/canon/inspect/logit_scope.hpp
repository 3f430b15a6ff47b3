// What follows from the cross-entropy by layer.
#pragma once

#include <algorithm>
#include <canon/core/error.hpp>
#include <canon/core/finite.hpp>
#include <cmath>
#include <span>
#include <vector>

namespace canon::inspect {

/// How the loss falls from layer to layer.
struct LogitScope {
  std::vector<double> gains{};     ///< Entry l is what layer l + 1 takes off the loss. A negative one is an overwrite.
  std::vector<double> envelope{};  ///< The least loss up to each layer. NaN from the first loss that is.
  double late_share = 0;           ///< The last third of the layers' share in the envelope's fall.
};

/// Takes the loss after each layer, such as Trace::cross_entropy.
inline LogitScope logit_scope(std::span<const double> cross_entropy) {
  require(!cross_entropy.empty(), "logit_scope: there are no layers");
  LogitScope scope{.envelope = {cross_entropy[0]}};
  for (std::size_t layer = 1; layer < cross_entropy.size(); ++layer) {
    scope.gains.push_back(cross_entropy[layer - 1] - cross_entropy[layer]);
    scope.envelope.push_back(detail::is_nan(cross_entropy[layer])
                                 ? cross_entropy[layer]
                                 : std::min(scope.envelope.back(), cross_entropy[layer]));
  }
  const std::size_t first_late = 2 * cross_entropy.size() / 3;
  const double fall = scope.envelope.front() - scope.envelope.back();
  if (first_late > 0 && fall > 1e-8) scope.late_share = (scope.envelope[first_late - 1] - scope.envelope.back()) / fall;
  if (detail::is_nan(fall)) scope.late_share = fall;
  return scope;
}

}  // namespace canon::inspect
