#include <canon/cpu.hpp>

#include "support/test.hpp"

using namespace canon;
using namespace canon::testing;

namespace {

/// Routes four tokens among three experts, with these probabilities.
struct Routed {
  static constexpr std::array<double, 12> probabilities{0.5, 0.3, 0.2, 0.6, 0.1, 0.3, 0.25, 0.25, 0.5, 0.7, 0.2, 0.1};
  std::vector<Index> experts, places, groups = std::vector<Index>(4), demand = std::vector<Index>(3);
  std::vector<double> weights;
  detail::op::Routes routes;
  double loss = 0;

  Routed(Index top_k, const detail::op::Router& router)
      : experts(4 * top_k), places(4 * top_k), weights(4 * top_k),
        routes{{experts.data(), 4, top_k}, {places.data(), 4, top_k}, {groups.data(), 1, 4}, {demand.data(), 1, 3}} {
    Matrix<double> logits(View<const double>{probabilities.data(), 4, 3});
    logits.apply([](double p) { return std::log(p) + 2; });
    Cpu{}.run(detail::op::RouteForward<double>{logits.view(), router, {weights.data(), 4, top_k}, routes, &loss});
  }
};

}  // namespace

TEST_CASE("the router takes the best experts and breaks ties downwards") {
  const Routed routed(2, {});
  CHECK(routed.experts == std::vector<Index>{0, 1, 0, 2, 2, 0, 0, 1});
  CHECK(routed.groups == std::vector<Index>{0, 4, 6, 8});
  CHECK(routed.places == std::vector<Index>{0, 4, 1, 6, 7, 2, 3, 5});
  CHECK(near(routed.weights[0], 0.5 / 0.8, 1e-14));
  CHECK(near(Routed(1, {.renormalize = false}).weights[3], 0.7, 1e-14));
}

TEST_CASE("the router's losses count choices before any is dropped") {
  const double balance = 3 * (0.75 * 2.05 / 4 + 0.25 * 1.1 / 4);
  CHECK(near(Routed(1, {.capacity = 1, .balance = 0.5}).loss, 0.5 * balance, 1e-14));
  CHECK(near(Routed(1, {.z_loss = 0.5}).loss, 0.5 * 2 * 2, 1e-14));
}

TEST_CASE("a full expert drops later tokens") {
  Routed routed(1, {.renormalize = false, .capacity = 2});
  CHECK(routed.places == std::vector<Index>{0, 1, 2, -1});
  std::vector<double> x{10, 20, 30, 40};
  std::vector<double> dispatched(4, 99);
  Cpu{}.run(detail::op::Dispatch<double>{column(x), routed.routes, column(dispatched)});
  CHECK(dispatched == std::vector<double>{10, 20, 30, 0});
  Cpu{}.run(detail::op::Combine<double>{column(dispatched), routed.routes, column(x), column(routed.weights)});
  std::vector<double> expected{5, 12, 15, 0};
  CHECK(difference(column(x), column(expected)) < 1e-13);
}
