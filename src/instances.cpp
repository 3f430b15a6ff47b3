#include <canon/canon.hpp>
