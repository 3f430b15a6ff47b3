// The playground's learners on a card.
#include <canon/cuda.cuh>

#include "playground/added_learner.hpp"
#include "playground/config_learner.hpp"
#include "subcommands.hpp"

namespace canon::detail::command {
namespace {

using playground::LearnerOptions;
using playground::Machine;

Cuda device_of(const Machine& machine) {
  int cards = 1;
  check(cudaGetDeviceCount(&cards), "count the cards");
  check(cudaSetDevice(static_cast<int>(machine.card % cards)), "choose a card");
  return Cuda();
}

}  // namespace

void learn_on_cuda(Machine& machine) {
  if (const char* missing = Cuda::unavailable()) fail(missing);
  machine.cuda = [](const Config& config, const Machine& on, const LearnerOptions& options) {
    return on.type == DType::BF16 ? playground::config_learner<Bf16>(config, device_of(on), options)
                                  : playground::config_learner<float>(config, device_of(on), options);
  };
  machine.added_on_cuda = [](const playground::Models::Built& built, const Machine& on, const LearnerOptions& options) {
    require(built.on_cuda != nullptr, "this block type was added in a file that was built without CUDA");
    return on.type == DType::BF16 ? playground::added_learner(built.owner, built.on_cuda->bf16, device_of(on), options)
                                  : playground::added_learner(built.owner, built.on_cuda->f32, device_of(on), options);
  };
}

}  // namespace canon::detail::command
