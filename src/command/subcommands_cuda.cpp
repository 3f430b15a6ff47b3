// What `canon-cuda` does itself, and `canon` hands over to it.
#include <canon/cuda.cuh>

#include "logits.hpp"
#include "time.hpp"

namespace canon::detail::command {

void logits_on_cuda(const LogitsArguments& arguments) {
  require(arguments.dtype != "f64", "--dtype f64 needs --device cpu");
  const Cuda gpu;
  if (arguments.dtype == "bf16") return write_logits<Bf16>(arguments, gpu);
  arguments.dtype == "f16" ? write_logits<F16>(arguments, gpu) : write_logits<float>(arguments, gpu);
}

Figures time_on_cuda(const TimeArguments& arguments) {
  const Cuda gpu;
  if (arguments.dtype == "bf16") return Timer<Bf16, Cuda>(arguments, gpu).run();
  return arguments.dtype == "f16" ? Timer<F16, Cuda>(arguments, gpu).run() : Timer<float, Cuda>(arguments, gpu).run();
}

void use_cuda(playground::Machine& machine, char** /*command_line*/) { learn_on_cuda(machine); }

}  // namespace canon::detail::command
