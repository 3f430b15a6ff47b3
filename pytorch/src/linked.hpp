// The operators register themselves as a program starts. Calling these, which do nothing, makes the linker take their
// files from a static library.
#pragma once

namespace canon_layers::detail {

void link_cpu_operators();
void link_cuda_operators();

}  // namespace canon_layers::detail
