// Defines what every other file leaves to canon::compiled: the functions of core/prebuilt.hpp, and the templates of
// model/instances.hpp.
#define CANON_BUILDS_INSTANCES
#include <canon/canon.hpp>
