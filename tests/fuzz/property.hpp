// The fuzz targets as short tests that are the same on every run.
#pragma once

#include "mutator.hpp"
#include "support/test.hpp"

namespace fuzz {

/// Every seed loads, and each of `trials` changed ones either loads or is refused as it should be.
inline void check_property(Target&& target, Index trials) {
  const std::vector<std::string> seeds = target.seeds();
  for (const std::string& seed : seeds) REQUIRE_NOTHROW(target.read(seed));
  const Mutator mutator(seeds);
  canon::Random random(1);
  Index accepted = 0;
  for (Index trial = 0; trial < trials; ++trial) {
    std::string input = seeds[trial % std::ssize(seeds)];
    for (Index changes = 1 + random.below(2); changes > 0; --changes)
      input = random.below(4) == 0 ? Mutator::change_byte(input, random) : mutator.change_value(input, random);
    CAPTURE(input);
    REQUIRE_NOTHROW(accepted += accepts(target, input) ? 1 : 0);
  }
  CHECK((accepted > 0 && accepted < trials));
}

}  // namespace fuzz
