// Canon with channels first, and on 16-bit activations on the CPU.
#include <canon/testing/cases.hpp>

#include "support/test.hpp"

using namespace canon;

TEST_CASE("api: Canon with channels first") {
  const std::vector<float> x{1, 2, 3};
  const std::vector<float> taps{10, 1};
  const float bias = 100;
  std::vector<float> y(3);
  const op::ChannelsFirstForward<float> forward{.x = {x.data(), 1, 3},
                                                .taps = {taps.data(), 1, 2},
                                                .y = {y.data(), 1, 3},
                                                .bias = {&bias, 1, 1},
                                                .residual = false,
                                                .silu = false};
  forward.check();
  Cpu{}.run(forward);
  CHECK(y == std::vector<float>{101, 112, 123});

  std::vector<float> dtaps(2);
  float dbias = 0;
  const op::ChannelsFirstBackward<float> backward{.x = forward.x,
                                                  .taps = forward.taps,
                                                  .dy = forward.x,
                                                  .dx = forward.y,
                                                  .dtaps = {dtaps.data(), 1, 2},
                                                  .bias = forward.bias,
                                                  .residual = false,
                                                  .silu = false,
                                                  .dbias = {&dbias, 1, 1}};
  backward.check();
  Cpu{}.run(backward);
  CHECK(y == std::vector<float>{21, 32, 3});
  CHECK(dtaps == std::vector<float>{8, 14});
  CHECK(dbias == 6);
}

TEST_CASE("api: the case for channels first") {
  const testing::ChannelsFirstCase spec{
      .sequences = 2, .channels = 3, .tokens = 5, .taps = 2, .bias = true, .residual = true, .silu = true};
  CHECK(spec.shapes().output.rows == 6);
  int operations = 0;
  const auto count = [&](const auto& /*op*/) { ++operations; };
  spec.forward(count, testing::Operands<float>{});
  spec.backward(count, testing::Operands<float>{});
  CHECK(operations == 2);
}

TEST_CASE("api: Canon in bf16 on the CPU") {
  const Bf16 x(3);
  Bf16 y(0);
  Cpu{}.run(op::CanonForward<Bf16>{.x = {&x, 1, 1}, .taps = {&x, 1, 1}, .y = {&y, 1, 1}});
  CHECK(static_cast<float>(y) == 12);
}
