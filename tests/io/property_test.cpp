#include "fuzz/property.hpp"

#include "fuzz/config.hpp"
#include "fuzz/grammar.hpp"
#include "fuzz/safetensors.hpp"

TEST_CASE("a changed safetensors file or index loads or is refused") {
  fuzz::check_property(fuzz::Safetensors{}, 1000);
}
TEST_CASE("a changed config loads or is refused") { fuzz::check_property(fuzz::Config{}, 300); }
TEST_CASE("a changed grammar loads or is refused") { fuzz::check_property(fuzz::Grammar{}, 400); }
