// A memory's options may name a layer that has another block, which only the whole model can tell.
#pragma once

#include <canon/core/scope.hpp>

namespace canon::detail {

inline Index& requests_for_memory(const Scope& scope, Index layer) {
  return scope.counter(join("requests for a memory at ", layer));
}

/// False for a memory policy that leaves its layer out.
template <class Memory>
bool is_active(const Memory& memory) {
  if constexpr (std::constructible_from<bool, Memory>) return static_cast<bool>(memory);
  return true;
}

}  // namespace canon::detail
