// The stand-ins for mma.sync and ldmatrix against CuTe's layouts.
#include <canon/core/random.hpp>
#include <canon/cuda/math.cuh>
#include <numeric>

#include "cute_layouts.hpp"
#include "support/test.hpp"

using namespace canon;
using namespace canon::detail::gpu;

namespace {

template <int Rows, int Cols>
using Grid = std::array<std::array<float, Cols>, Rows>;

/// Small whole numbers, so that the product is exact.
template <int Rows, int Cols>
Grid<Rows, Cols> random_grid(Random& random) {
  Grid<Rows, Cols> grid;
  for (auto& row : grid)
    std::ranges::generate(row, [&] { return std::round(static_cast<float>(random.uniform(-30, 30))); });
  return grid;
}

template <class T>
void check_product() {
  Random random(1);
  const auto a = random_grid<16, 16>(random);
  const auto b = random_grid<16, 8>(random);
  auto d = random_grid<16, 8>(random);
  auto expected = d;
  for (int r = 0; r < 16; ++r) {
    for (int c = 0; c < 8; ++c) {
      for (int k = 0; k < 16; ++k) expected[r][c] += a[r][k] * b[k][c];
    }
  }
  const auto kernel = [&] {
    const auto held = [](auto& grid, auto layout, int i) -> auto& {
      const cute_layouts::Entry entry = layout(simt::lane(), i);
      return grid[entry.row][entry.col];
    };
    const auto of_a = [&](int i) {
      return narrow_pair<T>(held(a, cute_layouts::of_a, i), held(a, cute_layouts::of_a, i + 1));
    };
    const auto of_b = [&](int i) {
      return narrow_pair<T>(held(b, cute_layouts::of_b, i), held(b, cute_layouts::of_b, i + 1));
    };
    const auto of_d = [&](int i) -> float& { return held(d, cute_layouts::of_d, i); };
    multiply_add<T>(of_d(0), of_d(1), of_d(2), of_d(3), {of_a(0), of_a(2), of_a(4), of_a(6)}, of_b(0), of_b(2));
  };
  REQUIRE(simt::run_grid(1, simt::warp_size, 0, kernel) == nullptr);
  CHECK(d == expected);
}

template <bool Transpose>
void check_load() {
  std::array<std::array<std::uint16_t, 8>, simt::warp_size> loaded{};
  const auto kernel = [&] {
    auto* values = reinterpret_cast<std::uint16_t*>(shared_memory());
    if (simt::lane() == 0) std::iota(values, values + 256, 0);
    __syncwarp();
    loaded[simt::lane()] = std::bit_cast<std::array<std::uint16_t, 8>>(
        load_matrices<Transpose>(values + cute_layouts::named_value(simt::lane())));
  };
  REQUIRE(simt::run_grid(1, simt::warp_size, 512, kernel) == nullptr);
  for (int lane = 0; lane < simt::warp_size; ++lane) {
    for (int i = 0; i < 8; ++i) CHECK(loaded[lane][i] == cute_layouts::loaded_value(lane, i, Transpose));
  }
}

}  // namespace

TEST_CASE("mma.sync has CuTe's layouts") {
  check_product<Bf16>();
  check_product<F16>();
}

TEST_CASE("ldmatrix has CuTe's layouts") {
  check_load<false>();
  check_load<true>();
}
