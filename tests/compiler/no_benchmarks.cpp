// With canon::benchmark's `main`, this leaves only the roofs.
#include <canon/testing/benchmark.hpp>

void canon::testing::add_benchmarks() {}
