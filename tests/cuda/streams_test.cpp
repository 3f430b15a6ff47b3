// One device on several streams. The emulator refuses a product while another stream has its workspace, and spoils a
// capture if work goes to another stream.
#include <canon/model/presets.hpp>
#include <canon/testing/model_checks.hpp>

#include "graph.hpp"

using namespace canon;
using namespace canon::testing;

namespace {

struct OwnStream {
  cudaStream_t handle = nullptr;

  OwnStream() { REQUIRE(cudaStreamCreate(&handle) == cudaSuccess); }
  OwnStream(const OwnStream&) = delete;
  OwnStream& operator=(const OwnStream&) = delete;
  ~OwnStream() { cudaStreamDestroy(handle); }
};

/// A product with enough rows for cuBLAS, each of whose results is 8 × `value`, and exactly the scratch that it needs.
struct StreamProduct {
  Cuda gpu;
  detail::DeviceMatrix<float, Cuda> x, w, y;
  AnyView weights = w.view();
  op::LinearForward<float> linear{.x = x.view(), .weight = {.slices = {&weights, 1}}, .y = y.view()};
  Index scratch_bytes = measured();
  Buffer memory = Cuda::allocate(scratch_bytes + Arena::alignment);
  Arena scratch{{memory.get() + Arena::alignment, static_cast<std::size_t>(scratch_bytes)}};

  StreamProduct(const Cuda& device, float value)
      : gpu(device), x(gpu, Matrix<float>(20, 8, value).view()), w(gpu, Matrix<float>(3, 8, 1).view()),
        y(gpu, Matrix<float>(20, 3).view()) {}

  Index measured() const {
    Arena dry = Arena::measuring();
    gpu.run(linear, dry);
    return dry.peak();
  }
  void run() { gpu.run(linear, scratch); }
  double result() const { return y.download().view()(19, 2); }
};

}  // namespace

TEST_CASE("products on three streams share a cuBLAS handle, but no workspace") {
  if (no_card()) return;
  const OwnStream first;
  const OwnStream second;
  const Cuda& gpu = test_device();
  StreamProduct home(gpu, 1);
  StreamProduct a(gpu.on(first.handle), 2);
  StreamProduct b(gpu.on(second.handle), 3);
  CHECK((a.gpu.stream() == first.handle && a.gpu.blas() == gpu.blas()));
  CHECK((home.scratch_bytes == 0 && a.scratch_bytes >> 20 == 32));
  for (StreamProduct* product : {&home, &a, &b, &home, &b, &a}) product->run();
  if (is_emulated()) CHECK_ERROR("another has its workspace", b.gpu.run(b.linear, a.scratch));
  CHECK(home.result() == 8);
  CHECK(a.result() == 16);
  CHECK(b.result() == 24);
}

TEST_CASE("a product on another stream is captured there, and allocates nothing") {
  if (no_card()) return;
  const OwnStream other;
  StreamProduct product(test_device().on(other.handle), 2);
  const Graph graph(product.gpu, [&] { test_device().on(other.handle).run(product.linear, product.scratch); });
  CHECK(product.result() == 0);
  graph.replay();
  CHECK(product.result() == 16);
}

TEST_CASE("a session follows its device from stream to stream, and into a capture") {
  if (no_card()) return;
  const std::array<OwnStream, 3> streams;
  const Cuda gpu(streams[0].handle);
  const presets::LlamaCanon model({.vocab = 11, .width = 8, .layers = 1, .block = {.mlp = {.width = 8}}});
  const auto weights = lively_weights<float>(model.layout(), {}, gpu);
  const std::vector<Token> tokens = random_tokens(24, 11);
  Session session(model, weights, {.capacity = 24, .max_chunk = 6});
  Arena memory(Cuda::allocate);
  const View<Token> ids = memory.matrix<Token>(1, 24);
  const View<float> logits = memory.matrix<float>(24, 11);
  gpu.upload(ids, {tokens.data(), 1, 24});
  const auto feed = [&](Index part, cudaStream_t stream) {
    gpu.switch_to(stream);
    CHECK(session.device().stream() == stream);
    session.forward(DeviceTokens{{ids.data + 6 * part, 6}}, logits.row_range(6 * part, 6));
  };

  const Cuda fixed = gpu.on(streams[0].handle);
  for (const Index part : {0, 1, 2}) feed(part, streams[part].handle);
  CHECK(fixed.stream() == streams[0].handle);
  CHECK_ERROR("keeps its stream", fixed.switch_to(streams[1].handle));
  gpu.synchronize();
  const Graph last(fixed, [&] {
    feed(3, streams[0].handle);
    gpu.switch_to(nullptr);
  });
  last.replay();
  const Matrix<float> expected = logits_of(model, lively_weights<float>(model.layout()), tokens);
  CHECK(relative_difference(downloaded(fixed, logits).view(), expected.view()) < 1e-4);
}
