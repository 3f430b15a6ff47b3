// Users' kernels in place of the library's.
#include <canon/testing/model_checks.hpp>

#include "support/test.hpp"

using namespace canon;
using namespace canon::testing;

namespace {

using Forward = op::CanonForward<float>;

const presets::LlamaCanon& model() {
  static const presets::LlamaCanon two_layers({.vocab = 11, .width = 16, .layers = 2, .block = {.mlp = {.width = 12}}});
  return two_layers;
}

Matrix<float> logits_on(const Cpu& cpu) {
  return logits_of(model(), lively_weights<float>(model().layout(), {}, cpu), random_tokens(20, 11));
}

Matrix<float> gradients_on(const Cpu& cpu) {
  const auto weights = lively_weights<float>(model().layout(), {}, cpu);
  Batch batch;
  batch.add(random_tokens(20, 11));
  Gradients gradients(weights);
  Backprop(model(), weights).backward(batch, gradients);
  return Matrix<float>(gradients.flat());
}

}  // namespace

TEST_CASE("a Canon kernel gets all four sites of each layer, forward and backward") {
  std::vector<Index> forward_widths;
  std::vector<Index> backward_widths;
  KernelOverrides kernels;
  kernels.set<Forward>([&](const Forward& op, const Cpu& cpu) {
    forward_widths.push_back(op.x.cols);
    cpu.run(op);
  });
  CHECK(difference(logits_on(Cpu({.kernels = kernels})).view(), logits_on(Cpu{}).view()) < 1e-5);
  CHECK(forward_widths == std::vector<Index>{16, 48, 16, 24, 16, 48, 16, 24});

  kernels.set<op::CanonBackward<float>>([&](const auto& op, const Cpu& cpu) {
    backward_widths.push_back(op.x.cols);
    cpu.run(op);
  });
  CHECK(relative_difference(gradients_on(Cpu({.kernels = kernels})).view(), gradients_on(Cpu{}).view()) < 1e-5);
  CHECK(backward_widths == std::vector<Index>{24, 16, 48, 16, 24, 16, 48, 16});
}

TEST_CASE("a kernel's result is used, unless it declines the call") {
  bool takes_calls = true;
  KernelOverrides kernels;
  kernels.set<Forward>([&](const Forward& op, const Cpu& cpu) {
    cpu.copy(op.y, op.x);
    return takes_calls;
  });
  const Cpu cpu({.threads = 2, .kernels = kernels});
  CHECK(difference(logits_on(cpu).view(), logits_on(Cpu{}).view()) > 0.01);
  takes_calls = false;
  CHECK(difference(logits_on(cpu).view(), logits_on(Cpu{}).view()) < 1e-5);
}

TEST_CASE("a kernel for a fusion comes before one for its part") {
  int fused_calls = 0;
  int plain_calls = 0;
  KernelOverrides kernels;
  kernels.set<op::NormCanonForward<float>>([&](const auto& op, const Cpu& cpu) {
    ++fused_calls;
    cpu.run(op);
  });
  kernels.set<Forward>([&](const Forward& /*op*/, const Cpu& /*cpu*/) {
    ++plain_calls;
    return false;
  });
  logits_on(Cpu({.kernels = kernels}));
  CHECK(fused_calls == 4);
  CHECK(plain_calls == 4);
}

TEST_CASE("the workspace covers a kernel's scratch") {
  constexpr Index values = 1 << 20;
  int real_calls = 0;
  KernelOverrides kernels;
  kernels.set<Forward>([&](const Forward& op, const Cpu& cpu, Arena& scratch) {
    const View<float> mine = scratch.matrix<float>(1, values);
    if (scratch.is_measuring()) return;
    ++real_calls;
    cpu.zero(mine);
    cpu.run(op, scratch);
  });
  const Cpu cpu({.kernels = kernels});
  const Index usual = Session<float>::memory_needed(model(), Cpu{}, {.max_chunk = 8}).workspace;
  const Index needed = Session<float>::memory_needed(model(), cpu, {.max_chunk = 8}).workspace;
  CHECK(real_calls == 0);
  CHECK(needed >= 4 * values);
  CHECK(needed < 4 * values + 2 * usual);  // Each call gives its scratch back.
  CHECK(difference(logits_on(cpu).view(), logits_on(Cpu{}).view()) < 1e-5);
  CHECK(real_calls == 8);
}

TEST_CASE("a kernel sees only checked calls of its own scalar, on devices made after it was set") {
  int calls = 0;
  KernelOverrides kernels;
  const Cpu earlier({.kernels = kernels});
  kernels.set<Forward>([&](const Forward& /*op*/, const Cpu& /*cpu*/) { ++calls; });
  const Cpu cpu({.kernels = kernels});
  std::vector<float> x(4);
  std::vector<float> y(3);
  CHECK_ERROR("CanonForward", cpu.run(Forward{.x = column(x), .taps = column(x), .y = column(y)}));
  logits_on(earlier);
  logits_of(model(), lively_weights<double>(model().layout(), {}, cpu), random_tokens(3, 11));
  CHECK(calls == 0);
}
