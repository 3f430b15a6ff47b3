#pragma once

#include <canon/cuda/sums.cuh>
#include <canon/ops/routing.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(expert_demand);
CANON_KERNEL(expert_groups);
CANON_KERNEL(expert_places);
CANON_KERNEL(route_forward);
CANON_KERNEL(route_loss_sums);
CANON_KERNEL(route_backward);
CANON_KERNEL(dispatch_rows);
CANON_KERNEL(combine_rows);
CANON_KERNEL(dispatch_simple);
CANON_KERNEL(combine_simple);

/// The softmax of one token's logits, recomputed as it is read, since a thread has no room for it.
template <class T>
struct RouterSoftmax {
  const T* logits;
  float log_sum;

  __device__ RouterSoftmax(const View<const T>& all, Index t) : logits(all.row(t)) {
    float top = -INFINITY;
    for (Index e = 0; e < all.cols; ++e) top = fmaxf(top, widen(logits[e]));
    log_sum = top + logf(sum_of(all.cols, [&](Index e) { return expf(widen(logits[e]) - top); }));
  }
  __device__ float operator()(Index e) const { return expf(widen(logits[e]) - log_sum); }

  /// What the chosen experts' probabilities are divided by.
  __device__ float divisor(const op::Router& router, const Index* chosen, Index top_k) const {
    return router.renormalize ? sum_of(top_k, [&](Index j) { return (*this)(chosen[j]); }) : 1;
  }
};

/// Sorts the choices by expert, and gives places to those within the capacity.
inline void assign_places(const Launch& launch, const op::Routes& routes, Index capacity) {
  const Index experts = routes.demand.cols;
  const Index top_k = routes.experts.cols;
  const Sorted choices = sort_by(launch, routes.experts.size(), experts,
                                 [=] __device__(Index i) { return routes.experts(i / top_k, i % top_k); });
  launch.elements(expert_demand, 1, experts,
                  [=] __device__(Index, Index e) { routes.demand(0, e) = choices.rank(e + 1) - choices.rank(e); });
  launch.elements(expert_groups, 1, experts + 1, [=] __device__(Index, Index e) {
    Index first = 0;
    for (Index i = 0; i < e; ++i)
      first += capacity > 0 && routes.demand(0, i) > capacity ? capacity : routes.demand(0, i);
    routes.groups(0, e) = first;
  });
  launch.elements(expert_places, 1, choices.count, [=] __device__(Index, Index i) {
    const Index e = choices.keys[i];
    const Index place = routes.groups(0, e) + i - choices.rank(e);
    routes.places(choices.items[i] / top_k, choices.items[i] % top_k) = place < routes.groups(0, e + 1) ? place : -1;
  });
}

template <class T>
void kernel(const Launch& launch, const op::RouteForward<T>& op) {
  const Index tokens = op.logits.rows;
  launch.elements(route_forward, 1, tokens, [=] __device__(Index, Index t) {
    Index* chosen = op.routes.experts.row(t);
    op::choose_experts(chosen, op.weights.cols, op.logits.cols, [&](Index e) { return get(op.logits, t, e); });
    const RouterSoftmax<T> probability(op.logits, t);
    const float divisor = probability.divisor(op.router, chosen, op.weights.cols);
    for (Index j = 0; j < op.weights.cols; ++j) put(op.weights, t, j, probability(chosen[j]) / divisor);
  });
  assign_places(launch, op.routes, op.router.capacity);
  if (op.loss == nullptr) return;
  sum_terms(launch, route_loss_sums, tokens, op.loss, true, [=] __device__(Index t) {
    const RouterSoftmax<T> probability(op.logits, t);
    double loss = op.router.z_loss * probability.log_sum * probability.log_sum / static_cast<double>(tokens);
    for (Index e = 0; e < op.logits.cols; ++e) loss += op.router.balance_slope(op.routes, e) * probability(e);
    return loss;
  });
}

template <class T>
void kernel(const Launch& launch, const op::RouteBackward<T>& op) {
  const Index top_k = op.dweights.cols;
  launch.elements(route_backward, 1, op.logits.rows, [=] __device__(Index, Index t) {
    const Index* chosen = op.routes.experts.row(t);
    const RouterSoftmax<T> probability(op.logits, t);
    const float divisor = probability.divisor(op.router, chosen, top_k);
    const float shared = sum_of(op.router.renormalize ? top_k : 0,
                                [&](Index j) { return get(op.dweights, t, j) * probability(chosen[j]) / divisor; });
    const auto dprobability = [&](Index e) {
      return static_cast<float>(op.router.balance_slope(op.routes, e)) +
             sum_of(top_k, [&](Index j) { return chosen[j] == e ? (get(op.dweights, t, j) - shared) / divisor : 0; });
    };
    const float mean = sum_of(op.logits.cols, [&](Index e) { return dprobability(e) * probability(e); });
    const float z_slope =
        static_cast<float>(2 * op.router.z_loss / static_cast<double>(op.logits.rows)) * probability.log_sum;
    for (Index e = 0; e < op.logits.cols; ++e)
      put(op.dlogits, t, e, probability(e) * (dprobability(e) - mean + z_slope));
  });
}

template <int V, class Name, class T>
void in_pieces(const Launch& launch, Name name, const op::Dispatch<T>& op) {
  const Index top_k = op.routes.places.cols;
  launch.warps(name, op.dispatched.rows, [=] __device__(Index choice) {
    const Index t = choice / top_k;
    const Index place = op.routes.places(t, choice % top_k);
    const float weight = get_or(1, op.weights, t, choice % top_k);
    const bool unreached = choice >= op.routes.groups(0, op.routes.demand.cols);
    float dot = 0;
#pragma unroll 2
    for (Index c = Index{lane()} * V; c < op.x.cols; c += Index{warp_size} * V) {
      if (unreached) store<V>(&op.dispatched(choice, c), {});
      if (place < 0) continue;
      const Floats<V> x = load<V>(&op.x(t, c));
      store<V>(&op.dispatched(place, c), make_floats<V>([&](int i) { return weight * x[i]; }));
      if (!op.dots) continue;
      const Floats<V> partner = load<V>(&op.partner(place, c));
      dot += sum_unrolled<V>([&](int i) { return x[i] * partner[i]; });
    }
    if (!op.dots) return;
    dot = warp_reduce(dot, Plus{});
    if (lane() == 0) put(op.dots, t, choice % top_k, dot);
  });
}

template <class T>
void kernel(const Launch& launch, const op::Dispatch<T>& op) {
  allow_vectors<widest<T>>(op.x, op.dispatched, op.partner) ? in_pieces<widest<T>>(launch, dispatch_rows, op)
                                                            : in_pieces<1>(launch, dispatch_simple, op);
}

template <int V, class Name, class T>
void in_pieces(const Launch& launch, Name name, const op::Combine<T>& op) {
  launch.pieces<V>(name, op.y.rows, op.y.cols, [=] __device__(Index t, Index c) {
    Floats<V> sums{};
    for (Index j = 0; j < op.routes.places.cols; ++j) {
      const Index place = op.routes.places(t, j);
      if (place < 0) continue;
      const float weight = get_or(1, op.weights, t, j);
      const Floats<V> x = load<V>(&op.dispatched(place, c));
      sums = make_floats<V>([&](int i) { return sums[i] + weight * x[i]; });
    }
    store<V>(&op.y(t, c), sums);
  });
}

template <class T>
void kernel(const Launch& launch, const op::Combine<T>& op) {
  allow_vectors<widest<T>>(op.dispatched, op.y) ? in_pieces<widest<T>>(launch, combine_rows, op)
                                                : in_pieces<1>(launch, combine_simple, op);
}

}  // namespace canon::detail::gpu
