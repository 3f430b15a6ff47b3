// Each CUDA kernel against the CPU's, on awkward shapes, in every type and in changing thread orders.
#include <canon/testing/device_kernel.hpp>
#include <canon/testing/form_cases.hpp>
#include <canon/testing/fusion_cases.hpp>
#include <canon/testing/internal_cases.hpp>

#include "device_test.hpp"
#include "support/test.hpp"

using namespace canon;
using namespace canon::testing;
using namespace canon::detail::cases;

namespace {

template <class T, class Case>
void check_in(const Case& spec, Index gap, int order) {
  CAPTURE(sizeof(T), gap, order);
  set_thread_order(order);
  CHECK_NOTHROW(DeviceKernel<T, Cuda, Case>(spec, test_device(), gap).check());
}

/// `gap` is for the last run, whose matrices are then strided and misaligned.
template <class Case>
void check(const Case& spec, Index gap = 3) {
  check_in<float>(spec, 0, 1);
  check_in<Bf16>(spec, 0, 2);
  check_in<F16>(spec, 0, 1);
  check_in<float>(spec, gap, 2);
}

/// Two calls on each of two slots and some padding, then back through both.
struct CarriedHistory {
  Index cols, taps;
  bool silu;
  std::vector<Index> offsets{0, 2, 5, 24};
  std::vector<Index> slots{1, no_slot, 0};

  Shapes shapes() const {
    const Operand history{2 * (taps - 1), cols};
    return {{{48, cols}, parameter(taps, cols), history, {.rows = 2 * history.rows, .cols = cols, .scratch = true}},
            {48, cols}};
  }
  template <class T>
  View<T> history(const Operands<T>& o, Index call) const {
    return o.in[3].row_range(call * o.in[2].rows, o.in[2].rows);
  }
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    for (const Index call : {0, 1}) {
      run(op::Add<T>{o.in[2], {}, history(o, call)});
      run(op::CanonForward<T>{o.in[0].row_range(24 * call, 24),
                              o.in[1],
                              o.y.row_range(24 * call, 24),
                              o.in[2],
                              {},
                              true,
                              silu,
                              {offsets, slots}});
    }
  }
  template <class T>
  void backward(const auto& run, const Operands<T>& o) const {
    run(op::Add<T>{o.in[2], {}, o.gradient[2]});  // Any values will do for the final history's gradient.
    for (const Index call : {1, 0}) {
      const auto own = [&](View<T> view) { return view.row_range(24 * call, 24); };
      run(op::CanonBackward<T>{own(o.in[0]),
                               o.in[1],
                               own(o.dy),
                               own(o.gradient[0]),
                               o.sum[1],
                               history(o, call),
                               {},
                               true,
                               silu,
                               {offsets, slots},
                               {},
                               o.gradient[2]});
    }
  }
};

/// Routes, dispatches and combines. The experts are the identity, so only the weights differ among them.
struct Routing {
  Index tokens, experts, top_k, cols;
  detail::op::Router router;

  Shapes shapes() const {
    const auto scratch = [](Index rows, Index width) { return Operand{.rows = rows, .cols = width, .scratch = true}; };
    return {.inputs = {{tokens, experts, -2, 2}, {tokens, cols}, scratch(tokens, top_k), scratch(tokens * top_k, cols)},
            .output = {tokens, cols},
            .indices = std::vector<Index>(2 * (tokens * top_k + experts) + 1)};
  }
  detail::op::Routes routes(const Index* memory) const {
    auto* next = const_cast<Index*>(memory);
    const auto take = [&](Index rows, Index width) {
      return View<Index>{std::exchange(next, next + rows * width), rows, width};
    };
    return {take(tokens, top_k), take(tokens, top_k), take(1, experts + 1), take(1, experts)};
  }
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    run(detail::op::RouteForward<T>{o.in[0], router, o.in[2], routes(o.indices), o.scalar});
    run(detail::op::Dispatch<T>{o.in[1], routes(o.indices), o.in[3]});
    run(detail::op::Combine<T>{o.in[3], routes(o.indices), o.y, o.in[2]});
  }
  template <class T>
  void backward(const auto& run, const Operands<T>& o) const {
    run(detail::op::Dispatch<T>{o.dy, routes(o.indices), o.gradient[3], o.in[2], o.in[3], o.gradient[2]});
    run(detail::op::Combine<T>{o.gradient[3], routes(o.indices), o.gradient[1]});
    run(detail::op::RouteBackward<T>{o.in[0], router, o.gradient[2], routes(o.indices), o.gradient[0]});
  }
};

}  // namespace

TEST_CASE("Canon") {
  if (no_card()) return;
  for (const Index taps : {1, 2, 3, 4, 7}) {
    for (const int options : {2, 3, 4, 7}) {
      CAPTURE(taps, options);
      check(CanonCase{65, 24, taps, (options & 1) != 0, (options & 2) != 0, (options & 4) != 0, {0, 1, 1, 3, 12, 65}});
    }
    if (taps > 1) check(CarriedHistory{16, taps, taps % 2 == 1});
  }
  check(CanonCase{.rows = 126, .cols = 136, .offsets = {0, 63, 126}});
  check(CanonCase{64, 3}, 4);
  check(CanonCase{.rows = 24, .cols = 16, .offsets = {0, 2, 5, 24}, .history = true, .slots = {2, no_slot, 0}});
}

TEST_CASE("Canon with channels first") {
  if (no_card()) return;
  check(ChannelsFirstCase{.sequences = 2, .channels = 3, .tokens = 70});
  check(ChannelsFirstCase{.sequences = 3, .channels = 2, .tokens = 33, .taps = 7, .bias = true, .silu = true}, 3);
  check(ChannelsFirstCase{.channels = 5, .tokens = 2, .taps = 3, .residual = false});
}

TEST_CASE("Canon with dynamic taps, and with shared ones") {
  if (no_card()) return;
  for (const Index rank : {0, 3}) {
    CAPTURE(rank);
    const DynamicTapsCase form{.rows = 70, .cols = 34, .head_size = 17, .rank = rank, .offsets = {0, 2, 2, 70}};
    check(form);
    check(DynamicTapsCase{.rows = 3, .cols = 4, .taps = 5, .head_size = 2, .rank = rank, .residual = false}, 3);
    check(ContinuedDynamicTapsCase{.form = form, .slots = {2, no_slot, 0}});
  }
  check_in<float>(ShareTapsCase{.heads = 3, .head_size = 7}, 0, 2);
}

TEST_CASE("Canon on 65,536 channels or sequences") {
  if (no_card()) return;
  std::vector<Index> ragged = equal_offsets(65536, 1);
  ragged.back() += 2;
  check_in<Bf16>(CanonCase{3, 65536}, 0, 2);
  check_in<float>(CanonCase{.rows = ragged.back(), .cols = 4, .offsets = ragged}, 0, 2);
}

TEST_CASE("Canon at a stride of 2^31") {
  if (no_card()) return;
  const Cuda& gpu = test_device();
  constexpr Index stride = Index{1} << 31;
  const Buffer memory = Cuda::allocate((2 * stride + 16) * 2);
  const View<F16> both{reinterpret_cast<F16*>(memory.get()), 3, 16, stride};
  const detail::DeviceMatrix<F16, Cuda> taps(gpu, Matrix<float>(4, 8, 10).view());
  for (Index t = 0; t < 3; ++t)
    gpu.upload(both.row_range(t, 1), {std::vector(16, F16(static_cast<float>(t + 1))).data(), 1, 16});
  for (const Index cols : {1, 8}) {
    gpu.run(op::CanonForward<F16>{both.columns(0, cols), taps.view().columns(0, cols), both.columns(8, cols)});
    F16 last{};
    gpu.download(View<F16>{&last, 1, 1}, {&both(2, 7 + cols), 1, 1});
    CHECK(last == 63);
  }
}

TEST_CASE("the fusions") {
  if (no_card()) return;
  for (const Index taps : {2, 4, 5}) {
    CAPTURE(taps);
    const CanonCase canon{41, 96, taps, taps == 2, taps != 2, false, {0, 1, 1, 12, 41}};
    check(NormCanonCase{{canon}});
    check(CanonGateCase{{canon}, taps == 2 ? Activation::Gelu : Activation::Silu});
    check(CanonRotateCase{{canon}, {{2, 16, taps == 2 ? 16 : 8}, 4, 1}});
    check(CanonRotateCase{{canon}, {{2, 16, 6, 100, RopePairs::Adjacent}, 2, 2}});
  }
}

TEST_CASE("the fusions continue a history") {
  if (no_card()) return;
  const CanonCase canon{.rows = 13, .cols = 32, .offsets = {0, 2, 3, 13}, .history = true, .slots = {1, no_slot, 0}};
  check(NormCanonCase{{canon}});
  check(CanonRotateCase{{canon}, {{1, 16, 16}, 1, 1}});
}

TEST_CASE("products") {
  if (no_card()) return;
  check(LinearCase{1, 19, 27, true});
  check(LinearCase{53, 8, 35});
  check(LinearCase{.rows = 80, .inputs = 37, .outputs = 41, .bias = true, .groups = {0, 2, 2, 70, 76}});
}

TEST_CASE("routing") {
  if (no_card()) return;
  check(Routing{45, 5, 2, 37, {.balance = 3, .z_loss = 2}});
  check(Routing{45, 4, 1, 5, {.renormalize = false, .capacity = 7}});
  check_fast(Routing{.tokens = 19, .experts = 4, .top_k = 2, .cols = 264, .router = {.capacity = 7}},
             {"dispatch_rows", "combine_rows"});
}

TEST_CASE("norms and elementwise operations") {
  if (no_card()) return;
  check(NormCase{35, 37});
  check(NormCase{3, 30, {.eps = 0.01, .groups = 5, .scale = 0.3}, false});
  for (const Activation function : {Activation::Silu, Activation::Gelu, Activation::SquaredRelu, Activation::Sigmoid}) {
    check(ActivationCase{5, 37, function});
    check(ActivationCase{3, 19, function, false, 20});
  }
  check(SoftplusCase{36, 21});
  check(SoftplusCase{9, 5, {.inner = -1, .outer = -0.0625, .low = 0.1, .high = 2}});
  check(ScaleHeadsCase{5, 3, 11});
  check(ScaleHeadsCase{70, 17, 1, op::Factor::MinusExp});
  check(AddCase{7, 19});
  for (const RopePairs pairs : {RopePairs::Halves, RopePairs::Adjacent})
    check(RotateCase{300, 30, {2, 10, 6, 500, pairs, {8, 64}}, {0, 1, 4, 300}});
}

TEST_CASE("lookups, losses and updates") {
  if (no_card()) return;
  check(EmbeddingCase{8, 19, {4, 0, 4, 7, 8, -1, 4}});
  check(CrossEntropyCase{37, {0, no_target, 36, 5, 5}});
  check_in<float>(AdamWCase{5003}, 0, 2);
}

TEST_CASE("attention") {
  if (no_card()) return;
  check(AttentionCase{{0, 1, 1, 6, 76}, 4, 2, 5});
  check(AttentionCase{{0, 70}, 2, 1, 18, {.window = 35, .alibi = true, .masked_heads = 1}});
  check(AttentionCase{{0, 3, 5}, 3, 1, 130, {.window = 2, .alibi = true}});
  check_in<float>(AttentionCase{{0, 19}, 1, 1, 200}, 0, 2);  // Too wide for full tiles on some cards.
  check_in<Bf16>(AttentionCase{{0, 19}, 2, 1, 256}, 0, 2);   // As in Qwen3.5.
}

TEST_CASE("scans") {
  if (no_card()) return;
  using enum ScanCase::Family;
  for (const auto family : {Gla, GatedDeltaNet, Mamba2}) {
    CAPTURE(static_cast<int>(family));
    check(ScanCase{family, {0, 1, 1, 34}, 2, 5, 35, family == GatedDeltaNet ? 2 : 1});
    check_in<float>(ScanCase{family, {0, 290}, 1, 3, 4}, 0, 2);
    for (const auto& [low, high] : {std::pair{-20.0, -20.0}, {-90.0, 0.0}}) {
      check_in<float>(ScanCase{family, {0, 64}, 1, 4, 4, 1, op::ScanMethod::Chunked, low, high}, 0, 1);
    }
  }
  check_in<float>(ScanCase{Gla, {0, 18}, 2, 260, 3}, 0, 2);  // Too long for shared memory on some cards.
  check(SelectiveScanCase{{0, 1, 1, 20}, 35, 3});
  check_in<float>(SelectiveScanCase{{0, 270, 275}, 3, 2}, 0, 2);
}

TEST_CASE("a bad call is refused, and the device goes on working") {
  if (no_card()) return;
  CHECK_ERROR("CUDA cannot allocate", Cuda::allocate(Index{1} << 50));
  CHECK_ERROR("taps has no rows", test_device().run(op::CanonForward<float>{}));
  check_in<float>(AddCase{2, 2}, 0, 0);
}

TEST_CASE("hyper-connections, memory gates, and the steps of sparse updates and Muon") {
  if (no_card()) return;
  check(HyperConnectionCase{5, 35});
  check(HyperConnectionCase{3, 5, {.streams = 6, .constrained = false}});
  check(UniformMixCase{3, 7, 3, 2});
  check(MemoryGateCase{3, 19});
  check(MemoryGateCase{9, 37, 3, 0.25});
  check(ScatterCase{6, 19, {4, 0, 5, 2}});
  check(NormCase{3, 38, {.groups = 2, .offset = 1}});
  check(ScaleHeadsCase{5, 1, 37, op::Factor::Sigmoid});
  check(CrossEntropyCase{37, {0, no_target, 36}, 0.1});
  check_in<float>(BlendCase{300}, 0, 1);
  check_in<float>(BlendCase{300, 0.9}, 0, 2);
}
