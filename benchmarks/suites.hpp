// The parts of `bench`.
#pragma once

#include <canon/testing/benchmark.hpp>
#include <string>

namespace bench {

using namespace canon;
using namespace canon::testing;

std::string shape(auto first, auto... rest) { return (std::to_string(first) + ... + ("x" + std::to_string(rest))); }

void add_kernels();
void add_formats();
void add_eigen();
void add_models();
void add_ratios();

}  // namespace bench
