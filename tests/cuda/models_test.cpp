// Whole models on the CUDA back end, against the CPU and against the authors' outputs.
#include "reference/models.hpp"

#include <canon/model/presets.hpp>
#include <tuple>

#include "device_test.hpp"
#include "hybrid.hpp"
#include "playground/device_learner.hpp"
#include "support/canon_forms.hpp"

using namespace canon;
using namespace canon::testing;

namespace {

/// The logits of a few ragged calls with padding, a copy and a reset, one after another.
template <class Device>
Matrix<float> engine_logits(const DynamicModel& model, const Device& device) {
  const auto weights = lively_weights<float>(model.layout(), {}, device);
  Session session(model, weights, {.batch = 3, .capacity = 32, .max_chunk = 4});
  const std::vector<Token> tokens = random_tokens(18, 11);
  Arena memory(Device::allocate);
  const View<float> logits = memory.matrix<float>(24, 11);
  session.forward(tokens, logits.row_range(0, 18),
                  {std::array<Index, 4>{0, 1, 3, 18}, std::array<Index, 3>{2, no_slot, 0}});
  session.copy(0, 1);
  session.reset(0);
  session.forward(std::span(tokens).first(3), logits.row_range(18, 3));
  session.forward(std::span(tokens).first(9), logits.row_range(21, 3));
  return downloaded(device, logits);
}

/// One other process, which has the same batches.
struct Twin : Peers {
  void sum(std::span<float> values) const override {
    for (float& value : values) value *= 2;
  }
  void sum(std::span<double> values) const override {
    for (double& value : values) value *= 2;
  }
  std::vector<Token> gather(std::span<const Token> values) const override { return {values.begin(), values.end()}; }
};

/// Two steps of two batches each. With `resume`, a new learner takes the second from the state of the first.
template <class T, class Device>
std::vector<double> learner_results(const Device& device, const Peers* peers, bool resume) {
  const DynamicModel model({.vocab = 5,
                            .width = 8,
                            .block = {{.mixer = AttentionSpec{.position = Nope::Options{}},
                                       .mlp = MlpSpec{.options = {.width = 8}},
                                       .canon = {},
                                       .memory = PleNgrammerOptions{.rows = 7, .row_width = 2}}}});
  const auto make = [&] {
    return std::make_unique<detail::playground::DeviceLearner<T, Device>>(
        nullptr, model, Parameters<T, Device>(device, model.layout()),
        detail::playground::LearnerOptions{.trainer = {.peers = peers, .muon = MuonOptions{}}, .capacity = 4}, nullptr);
  };
  std::vector<Batch> batches(2);
  batches[0].add(std::vector<Token>{3, 1, 4, 1});
  batches[1].add(std::vector<Token>{0, 2});
  auto learner = make();
  const double norm = learner->step(batches).gradient_norm;
  if (resume) {
    const auto old = std::exchange(learner, make());
    const std::vector<detail::playground::StateTensor> saved = old->state(true);
    for (std::size_t i = 0; const detail::playground::StateTensor& tensor : learner->state(true))
      tensor.write(saved[i++].read());
    learner->set_steps(1);
  }
  return {norm, learner->step(batches).loss.total(), learner->prompt(batches[0].tokens)[1]};
}

void check_checkpoints(const std::vector<fs::path>& paths) {
  for (int order = 0; const fs::path& path : paths) {
    CAPTURE(path);
    set_thread_order(order++);
    const Checkpoint checkpoint(path);
    const DynamicModel model(checkpoint.spec());
    check_weights(model, checkpoint.load(test_device(), model), checkpoint.config().names,
                  Safetensors(path / "expected.safetensors"));
  }
}

}  // namespace

TEST_CASE("slots and ragged batches work as on the CPU", "[models]") {
  if (no_card()) return;
  set_thread_order(2);
  for (const DynamicModel* model : {&hybrid(), &rivals()})
    CHECK(difference(engine_logits(*model, test_device()).view(), engine_logits(*model, Cpu{}).view()) <
          Tolerance<float>::logits);
}

TEST_CASE("the forms of Canon give the CPU's logits and gradients", "[models]") {
  if (no_card()) return;
  set_thread_order(2);
  const DynamicModel model(every_canon_form());
  CHECK(difference(engine_logits(model, test_device()).view(), engine_logits(model, Cpu{}).view()) <
        Tolerance<float>::logits);
  Batch batch;
  batch.add(random_tokens(6, 11));
  const auto gradients_on = [&](const auto& device) {
    const auto weights = lively_weights<float>(model.layout(), {}, device);
    Gradients gradients(weights);
    Backprop(model, weights).backward(batch, gradients);
    std::vector<Matrix<float>> all;
    all.reserve(model.layout().params().size());
    for (Index i = 0; i < std::ssize(model.layout().params()); ++i)
      all.push_back(downloaded(device, gradients[Param{i}]));
    return all;
  };
  const std::vector<Matrix<float>> expected = gradients_on(Cpu{});
  for (std::size_t i = 0; const Matrix<float>& actual : gradients_on(test_device()))
    CHECK(relative_difference(actual.view(), expected[i++].view()) < 1e-3);
}

TEST_CASE("decoding reads many blocks of keys") {
  if (no_card()) return;
  set_thread_order(1);
  const presets::LlamaCanon model({.vocab = 11, .width = 8, .block = {{.window = 135}, {.width = 8}}});
  const std::vector<Token> tokens = random_tokens(142, 11);
  CHECK(
      difference(logits_of(model, lively_weights<float>(model.layout(), {}, test_device()), tokens, {139, 1, 2}).view(),
                 logits_of(model, lively_weights<float>(model.layout()), tokens).view()) < Tolerance<float>::logits);
}

TEST_CASE("training follows the CPU in every type, and repeats exactly", "[models]") {
  if (no_card()) return;
  for (const bool with_muon : {false, true}) {
    CAPTURE(with_muon);
    const auto on_cuda = [&](DType type) { return training_losses_on_cuda(test_device(), type, with_muon); };
    const std::vector<double> expected = training_losses<float>(Cpu{}, with_muon);
    REQUIRE(expected[1] < expected[0] - 0.1);
    set_thread_order(1);
    const std::vector<double> in_float = on_cuda(DType::F32);
    set_thread_order(2);
    CHECK(on_cuda(DType::F32) == in_float);
    CHECK(near(in_float[1], expected[1], 1e-4));
    CHECK(near(on_cuda(DType::BF16)[1], expected[1], 4 * 0x1p-8 * expected[1]));
    CHECK(near(on_cuda(DType::F16)[1], expected[1], 4 * 0x1p-11 * expected[1]));
  }
}

TEST_CASE("a learner sums its gradients with its peers', and resumes exactly", "[models]") {
  if (no_card()) return;
  set_thread_order(0);
  const Twin twin;
  const std::vector<double> expected = learner_results<float>(Cpu{}, nullptr, false);
  const std::vector<double> shared = learner_results<float>(test_device(), &twin, true);
  for (std::size_t i = 0; i < expected.size(); ++i) CHECK(near(shared[i], expected[i], 1e-4));
  CHECK(learner_results<Bf16>(test_device(), &twin, true) == learner_results<Bf16>(test_device(), &twin, false));
}

TEST_CASE("a model is inspected as on the CPU", "[models]") {
  if (no_card()) return;
  set_thread_order(0);
  Batch batch;
  batch.add(std::vector<Token>{3, 1, 4, 1, 5});
  const auto measured = [&](const auto& device) {
    const auto weights = lively_weights<float>(rivals().layout(), {}, device);
    const inspect::Trace trace = inspect::trace(rivals(), weights, batch);
    std::vector<double> values = inspect::gradient_norms(rivals(), weights, batch);
    for (const auto& list : {trace.cross_entropy, trace.state_rms, trace.mixing.sublayers.at(2)})
      values.insert(values.end(), list.begin(), list.end());
    for (const Index layer : {0, 1}) values.push_back(trace.gates.at(layer).mean);
    return values;
  };
  std::vector<double> expected = measured(Cpu{});
  std::vector<double> actual = measured(test_device());
  REQUIRE(actual.size() == expected.size());
  CHECK(difference(column(actual), column(expected)) < Tolerance<float>::logits);
}

TEST_CASE("in bf16, sums and updates too small for the type still add up") {
  if (no_card()) return;
  const Cuda& gpu = test_device();
  Arena memory(Cuda::allocate);
  const auto filled = [&]<class T>(T value) {
    const View<T> view = memory.matrix<T>(1, 1);
    gpu.upload(view, {&value, 1, 1});
    return view;
  };
  const View<Bf16> one = filled(Bf16(1));
  const View<float> state = filled(256.0F);
  const op::ScanForward<Bf16> add_one{
      .in = {one, one, one, filled(Bf16(0))}, .form = {1, 1, 1}, .y = filled(Bf16(0)), .state = state};
  const View<Bf16> weight = filled(Bf16(256));
  const detail::op::AdamWStep<Bf16> take_a_quarter{
      weight, filled(-1.0F), filled(0.0F), filled(0.0F), filled(1.0).data, 0, 0.25, 0, 0, 1e-9, 0, 1, filled(0.0F)};
  for (int step = 0; step < 256; ++step) {
    gpu.run(add_one);
    gpu.run(take_a_quarter);
  }
  CHECK(downloaded(gpu, state).view()(0, 0) == 512);
  CHECK(downloaded(gpu, weight).view()(0, 0) == 320);
}

TEST_CASE("a decoding step is captured in a graph and replayed", "[models]") {
  if (no_card()) return;
  const Cuda& gpu = test_device();
  const auto weights = lively_weights<float>(hybrid().layout(), {}, gpu);
  const std::vector<Token> tokens = random_tokens(8, 11);
  const Matrix<float> expected = logits_of(hybrid(), lively_weights<float>(hybrid().layout()), tokens);
  Session session(hybrid(), weights, {.batch = 2, .capacity = 8, .max_chunk = 4});
  Arena memory(Cuda::allocate);
  const View<Token> ids = memory.matrix<Token>(1, 2);
  const View<float> logits = memory.matrix<float>(2, 11);
  const std::array<Index, 3> offsets{0, 1, 2};
  const std::array<Index, 2> slots{1, 0};
  session.forward(std::span(tokens).first(4), {}, {.slots = std::span(slots).first(1)});

  // A capture fails if the step allocates, waits, or uses another stream.
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t step = nullptr;
  REQUIRE(cudaStreamBeginCapture(gpu.stream(), cudaStreamCaptureModeGlobal) == cudaSuccess);
  session.forward(DeviceTokens{{ids.data, 2}}, logits, {offsets, slots});
  REQUIRE(cudaStreamEndCapture(gpu.stream(), &graph) == cudaSuccess);
  REQUIRE(cudaGraphInstantiate(&step, graph, 0) == cudaSuccess);
  for (Index t = 0; t < 3; ++t) {
    const std::array<Token, 2> next{tokens[4 + t], tokens[t]};
    gpu.upload(ids, {next.data(), 1, 2});
    REQUIRE(cudaGraphLaunch(step, gpu.stream()) == cudaSuccess);
    const Matrix<float> got = downloaded(gpu, logits);
    CHECK(difference(got.view().row_range(0, 1), expected.view().row_range(4 + t, 1)) < Tolerance<float>::logits);
    CHECK(difference(got.view().row_range(1, 1), expected.view().row_range(t, 1)) < Tolerance<float>::logits);
  }
  session.synchronize();
  CHECK(session.position(1) == 7);
  CHECK(cudaGraphExecDestroy(step) == cudaSuccess);
  CHECK(cudaGraphDestroy(graph) == cudaSuccess);
}

TEST_CASE("with the CPU as the reference, every preset has its logits, loss and gradients", "[models]") {
  if (no_card()) return;
  const std::vector<Token> tokens = random_tokens(19, 11);
  Batch batch;
  batch.add(tokens);
  const auto check_model = [&](const char* name, const DynamicModel& model) {
    CAPTURE(name);
    const auto results = [&](const auto& device) {
      const auto weights = lively_weights<float>(model.layout(), {}, device);
      Gradients gradients(weights);
      const double loss = Backprop(model, weights).backward(batch, gradients).cross_entropy;
      return std::tuple{logits_of(model, weights, tokens, {17, 1}), loss, downloaded(device, gradients.flat())};
    };
    const auto [logits, loss, gradients] = results(test_device());
    const auto [cpu_logits, cpu_loss, cpu_gradients] = results(Cpu{});
    CHECK(difference(logits.view(), cpu_logits.view()) <= Tolerance<float>::logits);
    CHECK(near(loss, cpu_loss, Tolerance<float>::loss));
    CHECK(relative_difference(gradients.view(), cpu_gradients.view()) <= Tolerance<float>::gradient);
  };
  set_thread_order(2);
  presets::for_each([&]<class Preset>(const char* name, std::type_identity<Preset>) {
    check_model(name, DynamicModel(describe(Preset({.vocab = 11, .width = 16, .layers = 1}))));
  });
  check_model("the hybrid, which has experts, ALiBi and Mamba-1", hybrid());
}

TEST_CASE("the stock families give transformers' logits and gradients", "[models]") {
  if (no_card()) return;
  check_checkpoints(transformers_cases());
}

TEST_CASE("reference: every model", "[models]") {
  if (no_card() || skipped()) return;
  check_checkpoints(cases());
}
