// Running a check on every set of CPU kernels.
#pragma once

#include <canon/cpu/device.hpp>

#include "test.hpp"

/// Calls `check` with each instruction set that this processor has. `check` should make its devices with that set.
void for_each_isa(const auto& check) {
  for (const canon::Isa isa : canon::available_isas()) {
    INFO("with the kernels for " << to_string(isa));
    check(isa);
  }
}
