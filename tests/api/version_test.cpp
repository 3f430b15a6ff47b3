// The version macros, which every front door defines.
#include <canon/cpu.hpp>

#include "support/test.hpp"

#if CANON_VERSION < 200
#error "the version macros came with 0.2.0"
#endif

TEST_CASE("api: the version is one number, and its three parts") {
  CHECK(CANON_VERSION / 10000 == CANON_VERSION_MAJOR);
  CHECK(CANON_VERSION / 100 % 100 == CANON_VERSION_MINOR);
  CHECK(CANON_VERSION % 100 == CANON_VERSION_PATCH);
}
