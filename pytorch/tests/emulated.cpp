// Gives CPU tensors the CUDA kernels, on the emulator, so that the tests can check cuda.cpp's half without a card.
#include <simt.hpp>

#include "../src/on_cuda.hpp"
#include "../src/operators.hpp"

namespace canon_layers::detail {
namespace {

struct OnEmulator : OnStream {
  explicit OnEmulator(const Tensor& x) : OnStream(x, nullptr) { simt::share_all_memory(); }
};

}  // namespace

STABLE_TORCH_LIBRARY(canon_layers, library) { define_operators(library); }
STABLE_TORCH_LIBRARY_IMPL(canon_layers, CPU, library) { implement_operators<OnEmulator>(library); }

}  // namespace canon_layers::detail
