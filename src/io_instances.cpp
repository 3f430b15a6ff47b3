// Defines what this project's own programs would each compile again: the functions that core/prebuilt.hpp marks with
// CANON_PREBUILT_IO, and a DynamicModel's forward pass on the CPU.
#define CANON_BUILDS_IO_INSTANCES
#include <canon/io.hpp>

namespace canon::detail {

template Tensor<float> DynamicBlock::run(Context<float, Cpu>&, const Tensor<float>&, ReadRows) const;
template Tensor<double> DynamicBlock::run(Context<double, Cpu>&, const Tensor<double>&, ReadRows) const;

// The table of families defines this inline, and the other files do not include that table.
[[gnu::used]] constexpr void (Registry::*add_family)(const Family&) = &Registry::add;

}  // namespace canon::detail
