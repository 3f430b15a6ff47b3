// Sending tokens to experts and collecting the answers.
#pragma once

#include <canon/ops/internal.hpp>

namespace canon::detail::op {

/// Where each token went, in device memory. The dispatched rows are sorted by expert, then by token.
struct Routes {
  View<Index> experts{};  ///< [tokens, top_k], best first. Ties go to the lower index.
  View<Index> places{};   ///< [tokens, top_k]: the dispatched row, or -1 if the expert was full.
  View<Index> groups{};   ///< [1, experts + 1]: the first dispatched row of each expert, then the end.
  View<Index> demand{};   ///< [1, experts]: how many tokens chose each expert, dropped ones included.

  void check(const Arguments& arguments, Index tokens, Index expert_count, Index top_k) const {
    arguments.expect(top_k >= 1 && top_k <= expert_count, "cannot choose ", top_k, " of ", expert_count, " experts");
    arguments.shape("experts", experts, tokens, top_k);
    arguments.shape("places", places, tokens, top_k);
    arguments.shape("groups", groups, 1, expert_count + 1);
    arguments.shape("demand", demand, 1, expert_count);
  }
};

/// Chooses the experts with the largest logit(e), best first. Even NaNs give distinct, valid experts.
template <class Logit>
constexpr void choose_experts(Index* chosen, Index top_k, Index experts, Logit logit) {
  for (Index j = 0; j < top_k; ++j) {
    Index best = -1;
    for (Index e = 0; e < experts; ++e) {
      bool better = best < 0 || logit(e) > logit(best);
      for (Index i = 0; i < j && better; ++i) better = chosen[i] != e;
      if (better) best = e;
    }
    chosen[j] = best;
  }
}

struct Router {
  bool renormalize = true;  ///< Divide the chosen probabilities by their sum.
  Index capacity = 0;       ///< The most tokens that one expert accepts. Zero means no limit.
  /// The weight in the loss of E·Σ_e f_e P_e, for E experts with shares f of the choices and mean probabilities P.
  double balance = 0;
  double z_loss = 0;  ///< The weight in the loss of the mean of logsumexp(logits)².

  /// The derivative of the balance loss with respect to one token's probability of an expert.
  constexpr double balance_slope(const Routes& routes, Index expert) const {
    return balance * static_cast<double>(routes.demand.cols * routes.demand.data[expert]) /
           static_cast<double>(routes.experts.size() * routes.experts.rows);
  }
};

template <class T>
struct RouteForward {
  View<const T> logits{};  ///< [tokens, experts]
  Router router{};
  View<T> weights{};  ///< [tokens, top_k]: the softmax probabilities of the chosen experts.
  Routes routes{};
  double* loss = nullptr;  ///< Added to; optional.

  void check() const {
    const Arguments arguments("RouteForward");
    arguments.valid("logits", logits);
    arguments.shape("weights", weights, logits.rows, weights.cols);
    routes.check(arguments, logits.rows, logits.cols, weights.cols);
  }
};

/// Includes the gradient of the router's own losses.
template <class T>
struct RouteBackward {
  View<const T> logits{};
  Router router{};
  View<const T> dweights{};
  Routes routes{};
  View<T> dlogits{};  ///< Overwritten.

  void check() const {
    const Arguments arguments("RouteBackward");
    arguments.valid("logits", logits);
    arguments.shape("dweights", dweights, logits.rows, dweights.cols);
    arguments.shape("dlogits", dlogits, logits.rows, logits.cols);
    routes.check(arguments, logits.rows, logits.cols, dweights.cols);
  }
};

/// dispatched[places[t, j]] = weights[t, j] · x[t], and zeros in the rows that no token reaches.
/// This is also Combine's backward pass, for which it gives dots[t, j] = x[t] · partner[places[t, j]].
template <class T>
struct Dispatch {
  View<const T> x{};
  Routes routes{};
  View<T> dispatched{};     ///< [tokens × top_k, channels]
  View<const T> weights{};  ///< Left out, they are 1.
  View<const T> partner{};  ///< Shaped like `dispatched`. Optional, with `dots`.
  View<T> dots{};

  void check() const {
    const Arguments arguments("Dispatch");
    arguments.valid("x", x);
    routes.check(arguments, x.rows, routes.demand.cols, routes.places.cols);
    arguments.shape("dispatched", dispatched, routes.places.size(), x.cols);
    arguments.optional("weights", weights, x.rows, routes.places.cols);
    arguments.optional("dots", dots, x.rows, routes.places.cols);
    if (dots) arguments.shape("partner", partner, dispatched.rows, x.cols);
  }
};

/// y[t] = Σ_j weights[t, j] · dispatched[places[t, j]]. This is also Dispatch's backward pass.
template <class T>
struct Combine {
  View<const T> dispatched{};
  Routes routes{};
  View<T> y{};
  View<const T> weights{};  ///< Left out, they are 1.

  void check() const {
    const Arguments arguments("Combine");
    arguments.valid("y", y);
    routes.check(arguments, y.rows, routes.demand.cols, routes.places.cols);
    arguments.shape("dispatched", dispatched, routes.places.size(), y.cols);
    arguments.optional("weights", weights, y.rows, routes.places.cols);
  }
};

}  // namespace canon::detail::op
