// Canon with channels first, and on 16-bit activations in both layouts.
#include <canon/testing/cases.hpp>
#include <canon/testing/device_kernel.hpp>

#include "support/isas.hpp"

using namespace canon;
using namespace canon::testing;

namespace {

/// Calls check(taps, bias, residual, silu) for each combination.
void for_options(const auto& check) {
  for (const Index taps : {1, 2, 3, 4, 7, 8}) {
    for (int options = 0; options < 8; ++options) {
      CAPTURE(taps, options);
      check(taps, (options & 1) != 0, (options & 2) != 0, (options & 4) != 0);
    }
  }
}

template <class Case>
void check_in_16_bits(const Case& spec, const Cpu& cpu, Index gap) {
  CHECK_NOTHROW(DeviceKernel<Bf16, Cpu, Case>(spec, cpu, gap).check());
  CHECK_NOTHROW(DeviceKernel<F16, Cpu, Case>(spec, cpu, gap).check());
}

/// Every value of T, times `tap`, must round as the scalar conversion does.
template <class T>
void check_rounding(const Cpu& cpu, T tap, float smallest) {
  constexpr Index side = 256;
  std::vector<T> x(side * side);
  for (Index i = 0; i < std::ssize(x); ++i) x[i].bits = static_cast<std::uint16_t>(i);
  const std::vector<T> taps(side, tap);
  std::vector<T> by_token(x.size());
  std::vector<T> by_channel(x.size());
  const View<const T> square{x.data(), side, side};
  cpu.run(op::CanonForward<T>{
      .x = square, .taps = {taps.data(), 1, side}, .y = {by_token.data(), side, side}, .residual = false});
  cpu.run(op::ChannelsFirstForward<T>{
      .x = square, .taps = {taps.data(), side, 1}, .y = {by_channel.data(), side, side}, .residual = false});
  Index wrong = 0;
  for (Index i = 0; i < std::ssize(x); ++i) {
    if (std::abs(x[i]) < smallest) continue;
    const float expected = T(x[i] * tap);
    for (const float actual : {by_token[i], by_channel[i]})
      wrong += actual == expected || (std::isnan(actual) && std::isnan(expected)) ? 0 : 1;
  }
  CHECK(wrong == 0);
}

}  // namespace

TEST_CASE("with channels first, the last tap multiplies the current token") {
  const std::vector<float> x{1, 2, 3, 4, 5, 5, 4, 3, 2, 1};
  const std::vector<float> digits{1000, 100, 10, 1};
  std::vector<float> y(x.size());
  Cpu{}.run(
      op::ChannelsFirstForward<float>{.x = {x.data(), 2, 5}, .taps = {digits.data(), 1, 4}, .y = {y.data(), 2, 5}});
  CHECK(y == std::vector<float>{2, 14, 126, 1238, 2350, 10, 58, 546, 5434, 4322});
}

TEST_CASE("Canon with channels first matches its definition for every option") {
  for_options([](Index taps, bool bias, bool residual, bool silu) {
    for (const Index tokens : {2, 133}) {
      const ChannelsFirstCase spec{.sequences = 2,
                                   .channels = 2,
                                   .tokens = tokens,
                                   .taps = taps,
                                   .bias = bias,
                                   .residual = residual,
                                   .silu = silu};
      for_each_isa([&, gap = taps % 2 * 3](Isa isa) {
        const Cpu cpu({.isa = isa});
        CHECK_NOTHROW(Kernel<double, ChannelsFirstCase>(spec, cpu, gap).check(true));
        CHECK_NOTHROW(Kernel<float, ChannelsFirstCase>(spec, cpu, gap).check(true));
        check_in_16_bits(spec, cpu, gap);
      });
    }
  });
}

TEST_CASE("Canon in 16 bits matches the same in double for every option") {
  for_options([](Index taps, bool bias, bool residual, bool silu) {
    const CanonCase spec{.rows = 47,
                         .cols = 37,
                         .taps = taps,
                         .bias = bias,
                         .residual = residual,
                         .silu = silu,
                         .offsets = {0, 1, 1, 3, 8, 47},
                         .history = bias == residual,
                         .slots = {2, 3, 0, no_slot, 1}};
    for_each_isa([&](Isa isa) { check_in_16_bits(spec, Cpu({.isa = isa}), taps % 2 * 3); });
  });
}

TEST_CASE("threads share Canon in 16 bits, and with channels first") {
  const Cpu cpu({.threads = 3});
  check_in_16_bits(CanonCase{.rows = 9, .cols = 6150, .bias = true, .history = true}, cpu, 0);
  check_in_16_bits(ChannelsFirstCase{.sequences = 2, .channels = 70, .tokens = 256, .bias = true}, cpu, 0);
}

TEST_CASE("Canon in 16 bits rounds once, to the nearest even value") {
  for_each_isa([](Isa isa) {
    check_rounding(Cpu({.isa = isa}), Bf16(1.5F), std::numeric_limits<float>::min());  // Less counts as zero.
    check_rounding(Cpu({.isa = isa}), F16(1.5F), 0);
  });
}

TEST_CASE("Canon with channels first refuses bad arguments") {
  using Op = op::ChannelsFirstForward<float>;
  const Cpu cpu;
  std::vector<float> memory(40);
  const View<float> x{memory.data(), 3, 4};
  const View<float> y{&memory[12], 3, 4};
  const auto taps = [&](Index channels, Index count) { return View<float>{&memory[24], channels, count}; };
  CHECK_ERROR("x has 3 rows, which is not a multiple of the 2", cpu.run(Op{.x = x, .taps = taps(2, 4), .y = y}));
  CHECK_ERROR("taps has no columns", cpu.run(Op{.x = x, .taps = taps(3, 0), .y = y}));
  CHECK_ERROR("bias is [1, 4], expected [1, 3]", cpu.run(Op{.x = x, .taps = taps(3, 4), .y = y, .bias = taps(1, 4)}));
  CHECK_ERROR("y overlaps x", cpu.run(Op{.x = x, .taps = taps(3, 4), .y = x}));
  CHECK_ERROR("dx overlaps dy",
              cpu.run(op::ChannelsFirstBackward<float>{.x = x, .taps = taps(3, 4), .dy = y, .dx = y}));
}
