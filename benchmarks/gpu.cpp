// The CUDA back end, timed with events from a flushed cache. Beside Google Benchmark's options it takes:
//   --smoke         every size is tiny, which shows only that this program works
//   --figures FILE  each timing is also appended to FILE, for peers/gpu_table.py
#include <iostream>

#include "gpu/kernels.hpp"
#include "gpu/models.hpp"

int main(int argc, char** argv) try {
  if (const char* reason = canon::Cuda::unavailable()) {
    std::cerr << "cannot time the GPU: " << reason << '\n';
    return 1;
  }
  benchmark::Initialize(&argc, argv);
  for (int i = 1; i < argc; ++i) {
    const std::string_view option = argv[i];
    if (option == "--smoke") {
      bench::sizes = bench::smoke_sizes;
    } else if (option == "--figures" && i + 1 < argc) {
      bench::figures.open(argv[++i], std::ios::app);
      canon::require(bench::figures.is_open(), "cannot write ", argv[i]);
    } else {
      std::cerr << "there is no option " << option << ", or it needs a value\n";
      return 2;
    }
  }
  bench::add_gpu_roofs();
  bench::add_canon();
  bench::add_others();
  bench::add_block();
  bench::add_training_step();
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return canon::detail::failed_benchmarks > 0 ? 1 : 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
