// Every layer, as nvcc compiles it. It refuses some code that g++ accepts.
#include <canon/canon.hpp>

#include "hybrid.hpp"

std::vector<double> canon::testing::training_losses_on_cuda(const Cuda& gpu, DType type, bool with_muon) {
  if (type == DType::BF16) return training_losses<Bf16>(gpu, with_muon);
  return type == DType::F16 ? training_losses<F16>(gpu, with_muon) : training_losses<float>(gpu, with_muon);
}
