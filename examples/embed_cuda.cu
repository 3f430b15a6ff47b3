// A block on the caller's CUDA stream and activations, in bf16. It is the type of embed.cpp with another device.
#include <canon/canon.hpp>
#include <canon/cuda.cuh>
#include <cmath>
#include <cstdio>
#include <vector>

using namespace canon;

namespace {

void expect(cudaError_t status) { require(status == cudaSuccess, cudaGetErrorString(status)); }

float last_output(cudaStream_t stream) {
  constexpr Index width = 64;
  const Cuda gpu{stream};
  const Stack<Block<Attention<Rope>, SwiGlu, Canon<At::ABCD>>> block({.width = width});
  const Parameters<Bf16, Cuda> weights(gpu, block.layout());
  Session session(block, weights, {.capacity = 4096});

  Arena memory(Cuda::allocate);
  const View<Bf16> x = memory.matrix<Bf16>(8, width);
  std::vector<Bf16> host(x.size(), Bf16(0.5F));
  gpu.upload(x, view_of(std::span(host), width));
  session.forward(x, x);  // A prompt. It is queued on the stream, and nothing waits.

  // So a decoding step can go into a graph. Each replay moves the sequence on.
  const View<Bf16> last = x.row_range(7, 1);
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t step = nullptr;
  expect(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  session.forward(last, last);
  expect(cudaStreamEndCapture(stream, &graph));
  expect(cudaGraphInstantiate(&step, graph, 0));
  for (int token = 0; token < 3; ++token) expect(cudaGraphLaunch(step, stream));
  session.synchronize();
  require(session.position() == 11, "the graph left the sequence at ", session.position(), " tokens");
  expect(cudaGraphExecDestroy(step));
  expect(cudaGraphDestroy(graph));

  gpu.download(view_of(std::span(host), width), x);
  return host.back();
}

}  // namespace

int main() try {
  if (const char* reason = Cuda::unavailable()) return std::printf("SKIPPED: %s\n", reason) < 0;
  cudaStream_t stream = nullptr;
  expect(cudaStreamCreate(&stream));
  const float output = last_output(stream);
  expect(cudaStreamDestroy(stream));
  require(std::isfinite(output) && output != 0.5F, "the block changed nothing");
  std::printf("the last output is %g\n", static_cast<double>(output));
} catch (const Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
