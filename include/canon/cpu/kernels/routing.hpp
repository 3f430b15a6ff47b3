#pragma once

#include <canon/cpu/kernels/launch.hpp>
#include <canon/cpu/simd/math.hpp>
#include <canon/ops/routing.hpp>

namespace canon::detail::inline CANON_ISA {

/// Writes the softmax of `logits` and returns their log-sum-exp.
template <class T>
T softmax_row(T* probabilities, const T* logits, Index count) {
  const T top = row_max(logits, count);
  const T total = exp_row(probabilities, logits, top, count);
  set_scaled(probabilities, 1 / total, probabilities, count);
  return top + std::log(total);
}

/// What the chosen experts' probabilities are divided by.
template <class T>
T router_divisor(const op::Router& router, View<Index> chosen, Index t, const T* probabilities) {
  if (!router.renormalize) return 1;
  T total = 0;
  for (Index j = 0; j < chosen.cols; ++j) total += probabilities[chosen(t, j)];
  return total;
}

/// A counting sort of the choices by expert. `next` has room for one index for each.
inline void assign_places(const op::Routes& routes, Index capacity, Index* next) {
  Index* groups = routes.groups.data;
  groups[0] = 0;
  for (Index e = 0; e < routes.demand.cols; ++e) {
    next[e] = groups[e];
    groups[e + 1] = groups[e] + (capacity > 0 ? std::min(routes.demand.data[e], capacity) : routes.demand.data[e]);
  }
  for (Index t = 0; t < routes.experts.rows; ++t) {
    for (Index j = 0; j < routes.experts.cols; ++j) {
      const Index e = routes.experts(t, j);
      routes.places(t, j) = next[e] < groups[e + 1] ? next[e]++ : -1;
    }
  }
}

template <class T>
void kernel(const Launch& launch, const op::RouteForward<T>& op) {
  const Index experts = op.logits.cols;
  T* probabilities = launch.arena().take<T>(experts);
  auto* totals = launch.arena().take<double>(experts);
  auto* next = launch.arena().take<Index>(experts);
  launch.once([&] {
    std::fill_n(totals, experts, 0.0);
    fill(op.routes.demand, Index{0});
    double squares = 0;
    for (Index t = 0; t < op.logits.rows; ++t) {
      const double log_sum = softmax_row(probabilities, op.logits.row(t), experts);
      squares += log_sum * log_sum;
      for (Index e = 0; e < experts; ++e) totals[e] += probabilities[e];
      op::choose_experts(op.routes.experts.row(t), op.weights.cols, experts, [&](Index e) { return op.logits(t, e); });
      const T divisor = router_divisor(op.router, op.routes.experts, t, probabilities);
      for (Index j = 0; j < op.weights.cols; ++j) {
        op.weights(t, j) = probabilities[op.routes.experts(t, j)] / divisor;
        ++op.routes.demand.data[op.routes.experts(t, j)];
      }
    }
    assign_places(op.routes, op.router.capacity, next);
    if (op.loss == nullptr || op.logits.rows == 0) return;
    *op.loss += op.router.z_loss * squares / static_cast<double>(op.logits.rows);
    for (Index e = 0; e < experts; ++e) *op.loss += op.router.balance_slope(op.routes, e) * totals[e];
  });
}

template <class T>
void kernel(const Launch& launch, const op::RouteBackward<T>& op) {
  const Index experts = op.logits.cols;
  T* probabilities = launch.arena().take<T>(experts);
  launch.once([&] {
    for (Index t = 0; t < op.logits.rows; ++t) {
      const T log_sum = softmax_row(probabilities, op.logits.row(t), experts);
      const T divisor = router_divisor(op.router, op.routes.experts, t, probabilities);
      const Index* chosen = op.routes.experts.row(t);
      // First the gradient of the probabilities, then through the softmax in place.
      T* d = op.dlogits.row(t);
      for (Index e = 0; e < experts; ++e) d[e] = static_cast<T>(op.router.balance_slope(op.routes, e));
      T shared = 0;
      for (Index j = 0; j < op.dweights.cols && op.router.renormalize; ++j) {
        shared += op.dweights(t, j) * probabilities[chosen[j]] / divisor;
      }
      for (Index j = 0; j < op.dweights.cols; ++j) d[chosen[j]] += (op.dweights(t, j) - shared) / divisor;
      const T z_slope = static_cast<T>(2 * op.router.z_loss / static_cast<double>(op.logits.rows)) * log_sum;
      const T mean = dot(d, probabilities, experts);
      for (Index e = 0; e < experts; ++e) d[e] = probabilities[e] * (d[e] - mean + z_slope);
    }
  });
}

template <class T>
void kernel(const Launch& launch, const op::Dispatch<T>& op) {
  launch.for_rows(op.x, [&](Index t) {
    for (Index j = 0; j < op.routes.places.cols; ++j) {
      const Index place = op.routes.places(t, j);
      if (op.dots) op.dots(t, j) = place < 0 ? 0 : dot(op.x.row(t), op.partner.row(place), op.x.cols);
      if (place >= 0) set_scaled(op.dispatched.row(place), op.weights ? op.weights(t, j) : 1, op.x.row(t), op.x.cols);
    }
  });
  launch.once([&] {
    const Index end = op.routes.groups.data[op.routes.demand.cols];
    fill(op.dispatched.row_range(end, op.dispatched.rows - end), T{0});
  });
}

template <class T>
void kernel(const Launch& launch, const op::Combine<T>& op) {
  launch.for_rows(op.y, [&](Index t) {
    std::fill_n(op.y.row(t), op.y.cols, T{0});
    for (Index j = 0; j < op.routes.places.cols; ++j) {
      const Index place = op.routes.places(t, j);
      if (place >= 0) add_scaled(op.y.row(t), op.weights ? op.weights(t, j) : 1, op.dispatched.row(place), op.y.cols);
    }
  });
}

}  // namespace canon::detail::inline CANON_ISA
