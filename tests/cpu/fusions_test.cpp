#include <canon/testing/fusion_cases.hpp>

#include "support/in_place.hpp"
#include "support/isas.hpp"

using namespace canon;
using namespace canon::testing;

namespace {

template <class Case>
void check(const Case& spec) {
  for_each_isa([&](Isa isa) {
    CHECK_NOTHROW(Kernel<double, Case>(spec, Cpu({.isa = isa}), 3).check());
    CHECK_NOTHROW(Kernel<float, Case>(spec, Cpu({.threads = 3, .isa = isa})).check(true));
  });
}

/// Runs a forward fusion on slots that have a history, and returns its output above the histories that it leaves.
template <class Case>
Matrix<float> continued(Case spec, bool fused) {
  spec.fused = fused;
  Kernel<float, Case> kernel(spec);
  const Operands<float> operands = kernel.operands();
  Random random(5);
  const Index kept = spec.canon.taps - 1;
  auto result = Matrix<float>::uniform(operands.y.rows + 4 * kept, spec.canon.cols, random);
  const View<float> history = result.view().row_range(operands.y.rows, 4 * kept);
  const std::vector<Index> slots{2, no_slot, 0, 3};
  const Cpu threads({.threads = 3});
  spec.forward(
      [&]<class Op>(Op op) {
        const auto remember = [&](op::CanonForward<float>& canon) {
          canon.history = history;
          canon.sequences.slots = slots;
        };
        if constexpr (detail::Fusion<Op>) remember(op.canon);
        if constexpr (std::same_as<Op, op::CanonForward<float>>) remember(op);
        threads.run(op);
      },
      operands);
  threads.copy(result.view().row_range(0, operands.y.rows).columns(0, operands.y.cols), operands.y);
  return result;
}

/// A NormCanonCase with the constants of `norm`. Its gain is as wide as one group.
struct OtherNormCase : NormCanonCase {
  op::Norm norm;

  Shapes shapes() const {
    Shapes shapes = NormCanonCase::shapes();
    shapes.inputs[4].cols /= norm.groups;
    return shapes;
  }
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    NormCanonCase::forward(with_norm(run), o);
  }
  template <class T>
  void backward(const auto& run, const Operands<T>& o) const {
    NormCanonCase::backward(with_norm(run), o);
  }

  auto with_norm(const auto& run) const {
    return [this, &run]<class Op>(Op op) {
      if constexpr (detail::Fusion<Op>) op.norm.norm = norm;
      if constexpr (requires { op.again; }) op.again.norm = norm;
      run(op);
    };
  }
};

}  // namespace

TEST_CASE("fusions match their plain references") {
  for (const Index taps : {1, 2, 3, 4, 5}) {
    CAPTURE(taps);
    const CanonCase canon{41, 74, taps, taps == 2, taps != 2, taps == 5, {0, 1, 1, 10, 18, 41}};
    check(NormCanonCase{{canon}});
    check(CanonGateCase{{canon}, taps == 2 ? Activation::Gelu : Activation::Silu});
    check(CanonRotateCase{{canon}, {{2, 18, 18, 100, RopePairs::Halves, RopeScaling::yarn(4, 64)}, 2, 1}});
    check(CanonRotateCase{{canon}, {{2, 16, 6, 100, RopePairs::Adjacent}, 2, 2}});
  }
}

TEST_CASE("a fused norm keeps its constants and groups") {
  const CanonCase canon{.rows = 41, .cols = 74, .offsets = {0, 10, 41}};
  for (const Index groups : {1, 2}) {
    OtherNormCase spec{{{canon}}, {}};
    spec.norm.eps = 0.1;
    spec.norm.groups = groups;
    spec.norm.offset = 1;
    spec.norm.scale = 0.7;
    check(spec);
  }
}

TEST_CASE("fusions divide rows among threads, and wide gates into strips") {
  const CanonCase canon{.rows = 263, .cols = 128, .bias = true, .offsets = {0, 88, 263}};
  check(NormCanonCase{{canon}});
  check(CanonRotateCase{{canon}, {{2, 32, 32}, 2, 1}});
  check(CanonGateCase{{{11, 4210}}});
}

TEST_CASE("fusions continue sequences exactly as their parts do") {
  const CanonCase canon{.rows = 263, .cols = 138, .offsets = {0, 2, 9, 100, 263}};
  const auto same = [](const auto& spec) {
    return difference(continued(spec, true).view(), continued(spec, false).view());
  };
  CHECK(same(NormCanonCase{{canon}}) == 0);
  CHECK(same(CanonGateCase{{canon}}) == 0);
  CHECK(same(CanonRotateCase{{canon}, {{2, 32, 32}, 2, 1}}) < 1e-6);  // Threads start their angles at other rows.
}

TEST_CASE("a fusion's result may replace its input") {
  const FusionCase fusion{.canon = {.rows = 150, .cols = 38, .offsets = {0, 41, 150}}};
  check(InPlace<NormCanonCase>{{fusion}});
  check(InPlace<CanonGateCase>{{fusion}});
}
