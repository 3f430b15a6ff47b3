// Defines the operators, and gives them the CPU's kernels.
#include <canon/cpu.hpp>

#include "linked.hpp"
#include "operators.hpp"

namespace canon_layers::detail {
namespace {

/// Runs on PyTorch's threads, with the processor's best instruction set.
class OnCpu {
 public:
  using Scalars = detail::Scalars<float, double>;
  using ConvolutionScalars = detail::Scalars<float, double, canon::Bf16, canon::F16>;

  explicit OnCpu(const Tensor& /*x*/)
      : cpu_({.threads = std::clamp<Index>(stable::get_num_threads(), 1, most_threads), .parallel_for = share}) {}

  void run(const auto& operation) const { cpu_.run(operation); }

 private:
  static constexpr Index most_threads = 1024;

  static void share(Index count, const std::function<void(Index)>& job) {
    stable::parallel_for(0, count, 1, [&](std::int64_t first, std::int64_t end) {
      for (Index i = first; i < end; ++i) job(i);
    });
  }

  canon::Cpu cpu_;
};

}  // namespace

void link_cpu_operators() {}

STABLE_TORCH_LIBRARY(canon_layers, library) { define_operators(library); }

STABLE_TORCH_LIBRARY_IMPL(canon_layers, CPU, library) { implement_operators<OnCpu>(library); }

}  // namespace canon_layers::detail
