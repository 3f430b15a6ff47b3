// The experts' grouped products, whose tiles have 128 rows, or 16 where the groups are small.
#include <canon/testing/cases.hpp>
#include <numeric>

#include "device_test.hpp"

using namespace canon;
using namespace canon::testing;

namespace {

/// `spare` rows follow the last group.
LinearCase experts_of(const std::vector<Index>& sizes, Index spare, Index inputs, Index outputs, bool bias) {
  std::vector<Index> groups{0};
  std::partial_sum(sizes.begin(), sizes.end(), std::back_inserter(groups));
  return {.rows = groups.back() + spare, .inputs = inputs, .outputs = outputs, .bias = bias, .groups = groups};
}

/// One call gives the weights' gradient alone, and another adds to a dx that starts as dy. The matrices must be square.
struct ExpertsAddingToDx : LinearCase {
  Shapes shapes() const {
    Shapes square = LinearCase::shapes();
    square.in_place = true;
    return square;
  }
  template <class T>
  void backward(const auto& run, const Operands<T>& o) const {
    const std::vector<AnyView> matrices = slices(o.in[1]);
    const op::LinearBackward<T> given{.x = o.in[0], .weight = {matrices, experts(), o.indices}, .dy = o.dy};
    op::LinearBackward<T> pass = given;
    pass.dweight = o.sum[1];
    run(pass);
    pass = given;
    pass.dx = o.gradient[0];
    pass.add_to_dx = true;
    run(pass);
  }
};

const std::vector<std::string> expert_kernels{"expert_forward", "expert_dx", "expert_dweight"};

}  // namespace

TEST_CASE("experts: groups around the edges of large tiles, with empty ones between") {
  if (no_card()) return;
  check_fast(experts_of({0, 127, 128, 0, 0, 129, 1, 64, 65, 0}, 0, 24, 16, false), expert_kernels);
  check_fast(experts_of({31, 33}, 130, 168, 136, true), expert_kernels);
}

TEST_CASE("experts: a few rows each, and more experts than a warp has lanes") {
  if (no_card()) return;
  check_fast(experts_of({15, 0, 16, 17, 1}, 19, 40, 40, true), expert_kernels);
  check_fast(experts_of({1, 2}, 0, 520, 8, false), expert_kernels);
  check_fast(experts_of({2, 1}, 1, 8, 520, false), expert_kernels);
  for (const Index experts : {31, 32, 70}) {
    std::vector<Index> sizes(experts);
    sizes[0] = sizes[29] = 2;
    sizes[experts - 1] = sizes[experts / 2] = 1;
    check_fast(experts_of(sizes, 1, 8, 8, true), expert_kernels);
  }
  check_fast(experts_of({0, 0}, 3, 8, 8, true), expert_kernels);
}

TEST_CASE("experts: dx can be added to, and rows after the last group then stay as they are") {
  if (no_card()) return;
  check_fast(ExpertsAddingToDx{experts_of({70, 0, 3}, 5, 40, 40, false)}, expert_kernels);
  check_fast(ExpertsAddingToDx{experts_of({2, 0, 3}, 5, 40, 40, false)}, expert_kernels);
}
