// Operations that only the library's own layers and optimisers run are in detail::op. Within detail, `op::` finds both
// kinds.
#pragma once

#include <canon/core/view.hpp>

namespace canon::op {}

namespace canon::detail::op {
using namespace canon::op;
}
