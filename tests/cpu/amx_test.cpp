// The AMX kernels' own source on any processor, with plain loops in place of the tile instructions.
#include <canon/cpu/kernels/product_kernels.hpp>

#include "plain_tiles.hpp"
#include "product_checks.hpp"

using namespace product_checks;

namespace {

constexpr ProductKernels amx = canon::detail::amx_products<PlainTiles>();

}  // namespace

TEST_CASE("AMX's integer products, on plain tiles") { check_integer_products(amx, Cpu({.threads = 2})); }

TEST_CASE("AMX's bf16 products, on plain tiles") { check_bf16_products(amx, Cpu({.threads = 2})); }

TEST_CASE("AMX's attention, on plain tiles") { check_bf16_attention(amx, Cpu({.threads = 2})); }
