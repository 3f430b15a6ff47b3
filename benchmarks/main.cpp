#include "suites.hpp"

void canon::testing::add_benchmarks() {
  bench::add_kernels();
  bench::add_formats();
  bench::add_eigen();
  bench::add_models();
  bench::add_ratios();
}
