// The checks of ../hazards on the CUDA back end, and what only a stream can get wrong.
#include <canon/testing/cases.hpp>
#include <canon/testing/internal_cases.hpp>

#include "device_test.hpp"
#include "graph.hpp"
#include "hazards/buffer_checks.hpp"
#include "hazards/dlpack.hpp"
#include "hazards/site_checks.hpp"
#include "hazards/slot_checks.hpp"

using namespace hazards;

namespace {

using namespace canon::detail::cases;

/// A log-decay of -90 on the first token, and mild ones after it.
struct FirstTokenDecay : ScanCase {
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    const View<T> first = o.in[3].row_range(0, 1);
    run(detail::op::SoftplusForward<T>{first, {}, first, {.outer = -1, .low = 90}});
    ScanCase::forward(run, o);
  }
};

}  // namespace

TEST_CASE("an engine's slots follow their tokens", "[models]") {
  if (no_card()) return;
  set_thread_order(2);
  Engine engine(test_device(), every_mixer());
  engine.follow_script();
  engine.wander(25);
  check_memories_and_schemes(test_device(), 10);
  check_fullest_calls(test_device());
}

TEST_CASE("slots of 16-bit and 32-bit state move byte for byte") {
  if (no_card()) return;
  check_moves_are_exact<Bf16>(test_device(), every_mixer());
  check_moves_are_exact<Bf16>(test_device(), DynamicModel(every_memory_spec()));
}

TEST_CASE("a snapshot goes from one back end to the other") {
  if (no_card()) return;
  const std::vector<Token> tokens = random_tokens(8, vocab);
  Embedded<float, Cpu> cpu(Cpu{}, every_mixer(), {.capacity = 20});
  Embedded<float, Cuda> gpu(test_device(), every_mixer(), {.capacity = 7, .max_chunk = 1});
  cpu.session.forward(std::span(tokens).first(6), {});
  gpu.session.restore(0, snapshot_of(cpu.session, 0));
  gpu.session.forward(std::span(tokens).subspan(6, 1), {});
  cpu.session.restore(0, snapshot_of(gpu.session, 0));
  Matrix<float> logits(1, vocab);
  cpu.session.forward(std::span(tokens).last(1), logits.view());
  CHECK(difference(logits.view(), logits_of(every_mixer(), cpu.weights, tokens).view().row_range(7, 1)) < tolerance);
}

TEST_CASE("a refused call changes no byte of the state") {
  if (no_card()) return;
  check_refusals(test_device());
  check_overlaps_are_refused(test_device());
}

TEST_CASE("NaN in padding or in an old state stays out", "[models]") {
  if (no_card()) return;
  check_nan_stays_out(test_device());
}

TEST_CASE("unchecked tokens harm no other sequence") {
  if (no_card()) return;
  check_unchecked_tokens(test_device());
}

TEST_CASE("every mixer is causal, and stays within exact, strided and shared buffers", "[models]") {
  if (no_card()) return;
  set_thread_order(1);
  check_causality(test_device(), 19, 2);
  for (const Index rows : {63, 64, 65}) check_exact_buffers(test_device(), rows);
}

TEST_CASE("every mixer takes a strided gradient", "[models]") {
  if (no_card()) return;
  check_strided_gradients(test_device());
}

TEST_CASE("every residual scheme and memory has the CPU's gradients") {
  if (no_card()) return;
  Batch batch;
  batch.add(std::vector<Token>{3, 1, 4, 1, 5});
  batch.add(std::vector<Token>{9, 2});
  for (const ResidualSpec::Kind scheme : other_schemes) {
    CAPTURE(static_cast<int>(scheme));
    const DynamicModel model(every_memory_spec(scheme));
    const auto gradients_with = [&](const auto& device) {
      const auto weights = lively_weights<float>(model.layout(), {}, device);
      Gradients gradients(weights);
      Backprop(model, weights).backward(batch, gradients);
      return downloaded(device, gradients.flat());
    };
    CHECK(relative_difference(gradients_with(test_device()).view(), gradients_with(Cpu{}).view()) < tolerance);
  }
}

TEST_CASE("positions and strides are 64-bit") {
  if (no_card()) return;
  const Cuda& gpu = test_device();
  check_far_positions(gpu);

  constexpr Index stride = Index{1} << 29;  // 2 GiB, which is more than the runtime's copies take.
  const Buffer memory = Cuda::allocate((stride + width) * 4);
  const View<float> x{reinterpret_cast<float*>(memory.get()), 2, width, stride};
  gpu.upload(x, random_rows(2, width).view());
  Embedded<float, Cuda>(gpu, every_mixer(), {.capacity = 2, .max_chunk = 2}).session.forward(x, x);
  CHECK(relative_difference(downloaded(gpu, x).view(), plain_output(random_rows(2, width)).view()) < tolerance);
  gpu.zero(x);
  CHECK(difference(downloaded(gpu, x).view(), Matrix<float>(2, width).view()) == 0);
}

TEST_CASE("Canon sites run one at a time") {
  if (no_card()) return;
  for (const Index channels : {1, 8}) check_site_lifetime(test_device(), channels);
  check_model_sites(test_device());
}

TEST_CASE("Canon and the norm give the values worked out by hand") {
  if (no_card()) return;
  const Cuda& gpu = test_device();
  for (const Index channels : {3, 8}) {
    const Digits w(gpu, channels);
    const auto ones = w.spread(Values(5, 1));
    const auto y = w.spread(Values(5, nan_value));
    gpu.run(op::CanonForward<float>{.x = ones.view(), .taps = ones.view(), .y = y.view(), .residual = false});
    CHECK(w.last_channel(y) == Values{1, 2, 3, 4, 5});

    const auto x = w.spread({1, 2, 3, 4, 5});
    const auto dy = w.spread(Values(5, 1), channels % 2 * 4);
    const auto dtaps = w.spread(Values(4, 100));
    gpu.run(op::CanonBackward<float>{x.view(), w.taps(), dy.view(), y.view(), dtaps.view()});
    CHECK(w.last_channel(y) == Values{1112, 1112, 112, 12, 2});
    CHECK(w.last_channel(dtaps) == Values{103, 106, 110, 115});
  }

  Values row{1, 1, 7, 7};
  const detail::DeviceMatrix<float, Cuda> x(gpu, view_of(std::span(row), 4));
  const detail::DeviceMatrix<float, Cuda> y(gpu, view_of(std::span(row), 4));
  for (auto [groups, expected] : {std::pair{1, Values{0.2F, 0.2F, 1.4F, 1.4F}}, {2, Values{1, 1, 1, 1}}}) {
    gpu.run(op::NormForward<float>{x.view(), {}, y.view(), {.eps = 0, .groups = groups}});
    CHECK(difference(y.download().view(), view_of(std::span(expected), 4)) < 1e-6);
  }
}

TEST_CASE("scans stay exact after one very strong decay") {
  if (no_card()) return;
  using enum ScanCase::Family;
  for (const auto family : {Gla, GatedDeltaNet, Mamba2}) {
    const FirstTokenDecay spec{{family, {0, 64}, 1, 4, 4, 1, op::ScanMethod::Chunked}};
    CHECK_NOTHROW(DeviceKernel<float, Cuda, FirstTokenDecay>(spec, test_device()).check());
  }
  CHECK_NOTHROW(DeviceKernel<float, Cuda, SelectiveScanCase>({{0, 64}, 8, 4, 90}, test_device()).check());
}

TEST_CASE("slots that a graph has moved on are still reordered and saved whole") {
  if (no_card()) return;
  // Its weights belong to another stream, which the capture would notice.
  const auto weights = lively_weights<float>(every_mixer().layout(), {}, Cuda());
  weights.device().synchronize();
  const Cuda& gpu = test_device();
  const auto borrowed = borrow_weights(gpu, weights);
  Session session(every_mixer(), borrowed, {.batch = 2, .capacity = 8, .max_chunk = 1});
  const Matrix<float> host = random_rows(4, width);
  const detail::DeviceMatrix<float, Cuda> x(gpu, Matrix<float>(1, width).view());
  const Indices first_slot{0};
  const Graph step(gpu, [&] { session.forward(x.view(), x.view(), {.slots = first_slot}); });
  const Graph exchange(gpu, [&] { session.reorder(Indices{1, 0}); });
  const auto feed = [&](Index t) {
    gpu.upload(x.view(), host.view().row_range(t, 1));
    step.replay();
  };

  for (const Index t : {0, 1, 2}) feed(t);
  session.copy(0, 1);
  session.reset(0);
  exchange.replay();
  Bytes snapshot(session.snapshot_bytes_at(8));
  CHECK(session.save(0, snapshot) == session.snapshot_bytes_at(3));
  feed(3);
  CHECK(relative_difference(x.download().view(), plain_output(host).view().row_range(3, 1)) < tolerance);
}

TEST_CASE("a capture refuses host memory and goes on, and a reset in it does not happen yet") {
  if (no_card()) return;
  Embedded<float, Cuda> own(test_device(), every_mixer(), {.batch = 2, .capacity = 4, .max_chunk = 2});
  Session<float, Cuda>& session = own.session;
  const std::vector<Token> tokens = random_tokens(3, vocab);
  session.forward(tokens, {}, {});
  Bytes snapshot = snapshot_of(session, 0);
  const Graph restart(test_device(), [&] {
    CHECK_REFUSED("cannot hold tokens in host memory", session.forward(std::span(tokens).first(2), {}, status));
    CHECK_REFUSED("cannot hold a snapshot", session.save(0, snapshot, status));
    CHECK_REFUSED("cannot hold a snapshot", session.restore(1, snapshot, status));
    session.reset(0);
  });
  session.copy(0, 1);
  restart.replay();
  session.synchronize();
  CHECK(session.position(0) == 0);
  CHECK((snapshot_of(session, 1) == snapshot));
}

TEST_CASE("a device refuses to work while another card is current") {
  int cards = 0;
  if (no_card() || cudaGetDeviceCount(&cards) != cudaSuccess || cards < 2) {
    std::cout << "SKIPPED: this needs two cards\n";
    return;
  }
  Embedded<float, Cuda> own(test_device(), every_mixer(), {.capacity = 2, .max_chunk = 1});
  const detail::DeviceMatrix<float, Cuda> x(test_device(), random_rows(2, width).view());
  REQUIRE(cudaSetDevice((test_device().card() + 1) % cards) == cudaSuccess);
  CHECK_ERROR("call cudaSetDevice", own.session.forward(x.view(), x.view()));
  CHECK_ERROR("call cudaSetDevice", Session(every_mixer(), own.weights, {.capacity = 2, .max_chunk = 1}));
  CHECK_ERROR("call cudaSetDevice", test_device().run(op::Add<float>{x.view(), x.view(), x.view()}));
  REQUIRE(cudaSetDevice(test_device().card()) == cudaSuccess);
  CHECK(own.session.position() == 0);
}

TEST_CASE("a Canon site is captured in a graph") {
  if (no_card()) return;
  Digits w(test_device(), 8);
  const auto x = w.spread({1, 5});
  const auto y = w.spread({0, 0});
  const Graph step(test_device(), [&] {
    w.sites.forward(2, At::C, x.view(), y.view(), {Indices{0, 1, 2}, Indices{1, 0}});
    w.sites.reorder(Indices{1, 0});
  });
  step.replay();
  step.replay();
  CHECK(w.last_channel(y) == Values{52, 20});
}

TEST_CASE("a DLPack tensor must be on the device's card") {
  if (no_card()) return;
  const Cuda& gpu = test_device();
  const Buffer memory = Cuda::allocate(16);
  std::int64_t size = 8;
  DLTensor tensor{memory.get(), {kDLCUDA, gpu.card()}, 1, {kDLFloat, 16, 1}, &size, nullptr, 0};
  CHECK(view_of<F16>(tensor, gpu).data == tensor.data);
  ++tensor.device.device_id;
  CHECK_REFUSED("the tensor is on card", view_of<F16>(tensor, gpu, status));
  tensor.device.device_type = kDLCPU;
  CHECK_REFUSED("device type 1, which is not CUDA memory", view_of<F16>(tensor, gpu, status));
}
