// The CUDA back end of the operators.
#pragma once

#include <canon/cuda.cuh>
#include <map>
#include <mutex>

#include "tensors.hpp"

namespace canon_layers::detail {

/// Queues work on a stream of the current card, with scratch from PyTorch's allocator.
class OnStream {
 public:
  using Scalars = detail::Scalars<float, canon::Bf16, canon::F16>;
  using ConvolutionScalars = Scalars;

  OnStream(const Tensor& x, cudaStream_t stream) : x_(x), cuda_(device_for(x.get_device_index()).on(stream)) {}

  void run(const auto& operation) const {
    canon::Arena dry_run = canon::Arena::measuring();
    cuda_.run(operation, dry_run);
    // The allocator gives this memory out again only to later work on the same stream.
    const Tensor memory = allocate(x_, {dry_run.peak()}, ScalarType::Byte);
    canon::Arena scratch(
        {static_cast<std::byte*>(memory.mutable_data_ptr()), static_cast<std::size_t>(memory.numel())});
    cuda_.run(operation, scratch);
  }

 private:
  /// No operator uses a device's cuBLAS handle, so all threads share one device for each card.
  static const canon::Cuda& device_for(int card) {
    static std::mutex mutex;
    static auto& devices = *new std::map<int, canon::Cuda>;  // Never freed, since CUDA may shut down first.
    const std::scoped_lock lock(mutex);
    return devices.try_emplace(card).first->second;
  }

  Tensor x_;
  canon::Cuda cuda_;
};

}  // namespace canon_layers::detail
