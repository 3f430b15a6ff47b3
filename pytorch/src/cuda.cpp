// Gives the operators the CUDA kernels.
#include <torch/csrc/stable/accelerator.h>

#include "linked.hpp"
#include "on_cuda.hpp"
#include "operators.hpp"

namespace canon_layers::detail {
namespace {

int card_of(const Tensor& x) {
  require(x.is_cuda(), "the input is on the CPU, but another argument is on a card");
  return x.get_device_index();
}

cudaStream_t current_stream(int card) {
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(card, &stream));
  return static_cast<cudaStream_t>(stream);
}

/// Makes the input's card the current one, and then takes PyTorch's current stream there.
struct OnCurrentStream : stable::accelerator::DeviceGuard, OnStream {
  explicit OnCurrentStream(const Tensor& x) : DeviceGuard(card_of(x)), OnStream(x, current_stream(card_of(x))) {}
};

}  // namespace

void link_cuda_operators() {}

STABLE_TORCH_LIBRARY_IMPL(canon_layers, CUDA, library) { implement_operators<OnCurrentStream>(library); }

}  // namespace canon_layers::detail
