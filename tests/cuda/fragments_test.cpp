#include "fragments.hpp"

#include "device_test.hpp"

using namespace canon;
using namespace canon::testing;

namespace {

/// Small whole numbers, so that every product is exact.
template <class T>
void check_every_form(int order) {
  constexpr Index size = detail::gpu::form_size;
  Random random(order);
  auto a = Matrix<double>::uniform(size - 3, size, random, -3, 3);
  auto b = Matrix<double>::uniform(size - 1, size - 8, random, -2, 2);
  for (auto* factor : {&a, &b}) factor->apply([](double value) { return std::round(value); });
  const auto entry = [](View<double> m, Index r, Index c, bool transposed) {
    if (transposed) std::swap(r, c);
    return r < m.rows && c < m.cols ? m(r, c) : 0;
  };
  Matrix<double> expected(4 * size, size, 0);
  const detail::DeviceMatrix<T, Cuda> products(test_device(), expected.view());
  for (Index r = 0; r < 4 * size; ++r) {
    for (Index c = 0; c < size; ++c) {
      for (Index k = 0; k < size; ++k)
        expected.view()(r, c) += entry(a.view(), r % size, k, r >= 2 * size) * entry(b.view(), k, c, r / size % 2 == 1);
    }
  }
  const detail::DeviceMatrix<T, Cuda> left(test_device(), a.view());
  const detail::DeviceMatrix<T, Cuda> right(test_device(), b.view());
  set_thread_order(order);
  detail::gpu::multiply_in_every_form<T>(test_device(), left.view(), right.view(), products.view());
  CHECK(relative_difference(products.download().view(), expected.view()) == 0);
}

}  // namespace

TEST_CASE("tensor cores multiply tiles and registers, either way round") {
  if (no_card()) return;
  for (const int order : {0, 1, 2}) {
    check_every_form<Bf16>(order);
    check_every_form<F16>(order);
  }
}
