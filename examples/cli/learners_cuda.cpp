#include <canon/cuda.cuh>
#include <canon/playground/config_learner.hpp>

#include "commands.hpp"

void cli::learn_on_cuda(canon::detail::playground::Machine& machine, char** /*command_line*/) {
  using namespace canon;
  using namespace canon::detail::playground;
  if (const char* missing = Cuda::unavailable()) detail::fail(missing);
  machine.cuda = [](const Config& config, const Machine& own, const LearnerOptions& options) {
    int cards = 1;
    detail::check(cudaGetDeviceCount(&cards), "count the cards");
    detail::check(cudaSetDevice(static_cast<int>(own.card % cards)), "choose a card");
    const Cuda gpu;
    return own.type == DType::BF16 ? config_learner<Bf16>(config, gpu, options)
                                   : config_learner<float>(config, gpu, options);
  };
}
