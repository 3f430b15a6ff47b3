// Each kernel against its plain reference, on awkward shapes.
#include <canon/testing/cases.hpp>
#include <canon/testing/internal_cases.hpp>

#include "support/isas.hpp"

using namespace canon;
using namespace canon::testing;
using namespace canon::detail::cases;

namespace {

/// In double on strided, misaligned memory, and in float on three threads.
template <class Case>
void check(const Case& spec, Index gap = 3) {
  for_each_isa([&](Isa isa) {
    CHECK_NOTHROW(Kernel<double, Case>(spec, Cpu({.isa = isa}), gap).check());
    CHECK_NOTHROW(Kernel<float, Case>(spec, Cpu({.threads = 3, .isa = isa})).check());
  });
}

}  // namespace

TEST_CASE("products") {
  for (const Index rows : {1, 2, 3, 7, 13, 53}) {
    for (const auto& [inputs, outputs] : {std::pair<Index, Index>{1, 1}, {19, 27}, {64, 48}, {263, 5}, {8, 290}}) {
      CAPTURE(rows, inputs, outputs);
      check(LinearCase{rows, inputs, outputs, rows % 2 == 1});
    }
  }
  check(LinearCase{270, 275, 9});
  check(LinearCase{14, 300, 790});
  check(LinearCase{.rows = 40, .inputs = 17, .outputs = 23, .groups = {0, 2, 2, 33, 36}});
}

TEST_CASE("products read 16-bit weights in pieces") {
  Random random(1);
  const auto values = Matrix<float>::uniform(45, 37, random);
  std::vector<Bf16> first;
  std::vector<F16> second;
  std::vector<float> widened;
  for (Index i = 0; i < values.view().size(); ++i) {
    const float value = values.view().data[i];
    widened.push_back(i / 37 < 20 ? static_cast<float>(first.emplace_back(value))
                                  : static_cast<float>(second.emplace_back(value)));
  }
  const std::vector<AnyView> pieces{View<Bf16>{first.data(), 20, 37}, View<F16>{second.data(), 25, 37}};
  const std::vector<AnyView> whole{View<float>{widened.data(), 45, 37}};
  for (const Index rows : {1, 5, 30}) {
    const auto x = Matrix<float>::uniform(rows, 37, random);
    const auto there_and_back = [&](const Cpu& cpu, std::span<const AnyView> weight) {
      Matrix<float> y(rows, 45);
      Matrix<float> dx(rows, 37);
      cpu.run(op::LinearForward<float>{x.view(), {weight}, y.view()});
      cpu.run(op::LinearBackward<float>{x.view(), {weight}, y.view(), dx.view()});
      return dx;
    };
    for_each_isa([&](Isa isa) {
      const Cpu cpu({.isa = isa});
      CHECK(relative_difference(there_and_back(cpu, pieces).view(), there_and_back(cpu, whole).view()) < 1e-6);
    });
  }
}

TEST_CASE("norms") {
  check(NormCase{5, 37});
  check(NormCase{3, 30, {.eps = 0.01, .groups = 5, .scale = 0.3}, false});
  check(NormCase{300, 144, {.groups = 2, .offset = 1}});

  std::vector<float> x{1, 1, 7, 7};
  std::vector<float> y(4);
  for (const Index groups : {1, 2}) {
    Cpu{}.run(op::NormForward<float>{{x.data(), 1, 4}, {}, {y.data(), 1, 4}, {.eps = 0, .groups = groups}});
    CHECK(near(y[0], groups == 1 ? 0.2 : 1, 1e-6));
    CHECK(near(y[3], groups == 1 ? 1.4 : 1, 1e-6));
  }
}

TEST_CASE("activations") {
  for (const Activation function :
       {Activation::Silu, Activation::Gelu, Activation::SquaredRelu, Activation::Sigmoid, Activation::Identity}) {
    CAPTURE(static_cast<int>(function));
    check(ActivationCase{5, 37, function});
    check(ActivationCase{3, 19, function, false, 200});
  }
  check(ActivationCase{300, 120});
}

TEST_CASE("step sizes and decays") {
  check(SoftplusCase{6, 21});
  check(SoftplusCase{6, 21, {}, -30, -20, false});
  check(SoftplusCase{6, 21, {}, 90, 200});
  check(SoftplusCase{9, 5, {.inner = -1, .outer = -0.0625, .low = 0.1, .high = 2}});
  check(ScaleHeadsCase{5, 3, 11});
  check(ScaleHeadsCase{5, 1, 37, op::Factor::Sigmoid});
  check(ScaleHeadsCase{2000, 17, 1, op::Factor::MinusExp});
}

TEST_CASE("sums, lookups, losses and updates") {
  check(AddCase{7, 19});
  check(EmbeddingCase{5, 19, {4, 0, 4, 2, 4}});
  check(CrossEntropyCase{37, {0, no_target, 36, 5}});
  check(CrossEntropyCase{37, {0, no_target, 36, 5}, 0.1});
  check(ScatterCase{6, 19, {4, 0, 5, 2}});
  check(BlendCase{37}, 0);
  check(BlendCase{40003, 0.9}, 0);
  check(AdamWCase{37, 0}, 0);
  check(AdamWCase{40003}, 0);
}

TEST_CASE("hyper-connections") {
  check(HyperConnectionCase{11, 19});
  check(HyperConnectionCase{1, 8, {.streams = 2}});
  check(HyperConnectionCase{9, 5, {.streams = 5, .constrained = false}});
  check(HyperConnectionCase{7, 3, {.streams = 3}, 40});  // Some sums are below their floor.
  check(HyperConnectionCase{70, 128});
  check(UniformMixCase{3, 19, 6, 1});
  check(UniformMixCase{3, 19, 1, 5});
}

TEST_CASE("memory gates") {
  check(MemoryGateCase{5, 19});
  check(MemoryGateCase{300, 37, 3, 0.25});
}

TEST_CASE("rotations") {
  for (const RopePairs pairs : {RopePairs::Halves, RopePairs::Adjacent}) {
    check(RotateCase{9, 30, {3, 10, 6, 500, pairs}, {0, 1, 4, 9}});
    check(RotateCase{9, 30, {3, 10, 6, 500, pairs, RopeScaling::yarn(4, 64)}, {0, 1, 4, 9}});
    check(RotateCase{600, 80, {1, 40, 40, 1e4, pairs, {8, 64, 1, 4}}, {0, 7, 600}});
  }
}

TEST_CASE("RoPE's scaling keeps fast pairs, divides slow ones and blends the rest") {
  const op::Rotation llama3{.channels = 8, .theta = 1e4, .scaling = {8, 128, 1, 4}};
  const double kept = (128 * 0.1 / (2 * std::numbers::pi) - 1) / 3;
  CHECK(near(llama3.frequency(0), 1, 1e-15));
  CHECK(near(llama3.frequency(1), 0.1 * (kept + (1 - kept) / 8), 1e-15));
  CHECK(near(llama3.frequency(2), 0.01 / 8, 1e-15));
  CHECK(near(op::Rotation{.channels = 8, .scaling = {4}}.frequency(1), 0.025, 1e-15));
}

TEST_CASE("attention") {
  for (const op::DistanceRule rule :
       {op::DistanceRule{}, {.window = 1}, {.window = 41}, {.alibi = true}, {.window = 3, .masked_heads = 5}}) {
    CAPTURE(rule.window, rule.alibi);
    check(AttentionCase{{0, 1, 1, 4, 9, 140}, 6, 2, 5, rule});
  }
  check(AttentionCase{{0, 64}, 1, 1, 72});
  check(AttentionCase{{0, 3, 8}, 70, 1, 2});
}

TEST_CASE("scans in chunks and token by token") {
  using enum ScanCase::Family;
  for (const auto family : {Gla, GatedDeltaNet, Mamba2}) {
    for (const auto method : {op::ScanMethod::Chunked, op::ScanMethod::Recurrent}) {
      CAPTURE(static_cast<int>(family), static_cast<int>(method));
      check(ScanCase{family, {0, 1, 1, 64, 128, 193}, 4, 5, 7, family == GatedDeltaNet ? 4 : 2, method});
      check(ScanCase{family, {0, 45}, 1, 35, 67, 1, method});
    }
    check(ScanCase{family, {0, 255, 785, 790}, 2, 3, 4});
    // Heads of whole tiles, which need no padding.
    check(ScanCase{.family = family,
                   .offsets = {0, 300},
                   .heads = 2,
                   .key_dim = 64,
                   .value_dim = 32,
                   .groups = 1,
                   .method = op::ScanMethod::Chunked});
  }
}

TEST_CASE("scans pad their tiles whatever the scratch held") {
  using enum ScanCase::Family;
  for (const auto family : {Gla, GatedDeltaNet, Mamba2}) {
    CAPTURE(static_cast<int>(family));
    const ScanCase spec{.family = family,
                        .offsets = {0, 3, 20, 97},
                        .heads = 2,
                        .key_dim = 5,
                        .value_dim = 37,
                        .method = op::ScanMethod::Chunked};
    for_each_isa([&](Isa isa) {
      constexpr Index bytes = Index{1} << 20;
      const Cpu cpu({.isa = isa});
      const Buffer memory = Cpu::allocate(bytes);
      const auto run_among_nans = [&](const auto& op) {
        std::fill_n(memory.get(), bytes, std::byte{0xFF});
        Arena scratch({memory.get(), bytes});
        cpu.run(op, scratch);
      };
      Kernel<float, ScanCase> expected(spec, cpu);
      expected.check(true);
      Kernel<float, ScanCase> actual(spec, cpu);
      spec.forward(run_among_nans, actual.operands());
      spec.backward(run_among_nans, actual.operands());
      CHECK(difference(actual.operands().y, expected.operands().y) == 0);
      for (std::size_t i = 0; i < 5; ++i)
        CHECK(difference(actual.operands().gradient[i], expected.operands().gradient[i]) == 0);
    });
  }
}

TEST_CASE("scans stay exact under strong decay") {
  using enum ScanCase::Family;
  for (const auto family : {Gla, GatedDeltaNet, Mamba2}) {
    for (const auto& [low, high] : {std::pair{-20.0, -20.0}, {-90.0, -90.0}, {-12.0, 0.0}, {-1000.0, 0.0}}) {
      CAPTURE(static_cast<int>(family), low, high);
      check(ScanCase{family, {0, 64}, 2, 8, 8, 2, op::ScanMethod::Chunked, low, high});
    }
  }
}

namespace {

/// A log-decay of -90 on the first token, and mild ones after it.
struct FirstTokenDecay : ScanCase {
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    std::fill_n(o.in[3].row(0), o.in[3].cols, T{-90});
    ScanCase::forward(run, o);
  }
};

struct WrongGradient : CanonCase {
  void backward(const auto& run, const Operands<float>& o) const {
    CanonCase::backward(run, o);
    o.gradient[0](17, 3) += 0.1F;
  }
};

}  // namespace

TEST_CASE("scans stay exact after one very strong decay") {
  using enum ScanCase::Family;
  for (const auto family : {Gla, GatedDeltaNet, Mamba2})
    check(FirstTokenDecay{{family, {0, 64}, 2, 8, 8, 2, op::ScanMethod::Chunked}});
}

TEST_CASE("selective scans") {
  check(SelectiveScanCase{{0, 1, 1, 40}, 19, 5});
  check(SelectiveScanCase{{0, 530, 790}, 27, 2});
  check(SelectiveScanCase{{0, 64}, 8, 4, 90});
  check(SelectiveScanCase{.offsets = {0, 9}, .channels = 8, .size = 1, .largest_step = 1e4});
  // Threads share the channels: one has none, and then each has several strips.
  check(SelectiveScanCase{.offsets = {0, 258, 261}, .channels = 20, .size = 7});
  check(SelectiveScanCase{.offsets = {0, 7, 9}, .channels = 3100, .size = 2});
}

TEST_CASE("a wrong kernel fails its check") {
  CHECK_ERROR("gradient 0", Kernel<float, WrongGradient>(WrongGradient{{64, 32}}).check());
}
