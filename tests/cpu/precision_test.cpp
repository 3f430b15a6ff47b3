#include <canon/testing/cases.hpp>

#include "support/isas.hpp"

using namespace canon;
using namespace canon::testing;

namespace {

template <class T>
Matrix<T> rounded(View<const float> values) {
  Matrix<T> result(values);
  result.apply([](T value) { return static_cast<T>(Bf16(static_cast<float>(value))); });
  return result;
}

template <class T>
struct Results {
  Matrix<T> y, dx, dweight;
};

template <class T>
Results<T> there_and_back(const Cpu& cpu, const Matrix<T>& x, AnyView weight, const Matrix<T>& dy) {
  Results<T> results{Matrix<T>(dy.view().rows, weight.rows), Matrix<T>(x.view().rows, weight.cols),
                     Matrix<T>(weight.rows, weight.cols, 1)};
  cpu.run(op::LinearForward<T>{x.view(), {{&weight, 1}}, results.y.view()});
  cpu.run(op::LinearBackward<T>{x.view(), {{&weight, 1}}, dy.view(), results.dx.view(), results.dweight.view()});
  return results;
}

}  // namespace

TEST_CASE("bf16 products are the exact products of the rounded factors") {
  for (const auto& [rows, inputs, outputs] :
       {std::array<Index, 3>{13, 1, 1}, {53, 19, 27}, {14, 541, 6}, {515, 2, 275}}) {
    CAPTURE(rows, inputs, outputs);
    Random random(1);
    const auto x = Matrix<float>::uniform(rows, inputs, random, -1, 1, 3);
    const auto weight = Matrix<float>::uniform(outputs, inputs, random);
    const auto dy = Matrix<float>::uniform(rows, outputs, random, -1, 1, 1);
    const auto exact = there_and_back({}, rounded<double>(x.view()), rounded<double>(weight.view()).view(),
                                      rounded<double>(dy.view()));
    std::vector<Bf16> stored(weight.view().data, weight.view().data + weight.view().size());
    for (const AnyView& matrix : {AnyView(weight.view()), AnyView(View<Bf16>{stored.data(), outputs, inputs})}) {
      for_each_isa([&](Isa isa) {
        const auto actual = there_and_back(Cpu({.threads = 2, .bf16_products = true, .isa = isa}), x, matrix, dy);
        CHECK(relative_difference(actual.y.view(), exact.y.view()) < 2e-5);
        CHECK(relative_difference(actual.dx.view(), exact.dx.view()) < 2e-5);
        CHECK(relative_difference(actual.dweight.view(), exact.dweight.view()) < 2e-5);
      });
    }
  }
}

TEST_CASE("bf16 products round ties to even, and keep NaN") {
  std::vector<float> x(13, 0);
  x[0] = 1 + 0x1p-8F;
  x[1] = 1 + 0x3p-8F;
  x[2] = std::bit_cast<float>(0x7fffffffU);
  std::vector<float> one{1};
  std::vector<float> y(x.size());
  const AnyView weight = column(one);
  for_each_isa([&](Isa isa) {
    Cpu({.bf16_products = true, .isa = isa}).run(op::LinearForward<float>{column(x), {{&weight, 1}}, column(y)});
    CHECK(y[0] == 1);
    CHECK(y[1] == 1 + 0x1p-6F);
    CHECK(std::isnan(y[2]));
  });
}

TEST_CASE("the sigmoid keeps its relative accuracy over the whole range of exp") {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  std::vector<float> x{-infinity, -1e30F, 1e30F, infinity, std::numeric_limits<float>::quiet_NaN()};
  for (int i = -87'000; i <= 87'000; i += 7) x.push_back(static_cast<float>(i) / 1000);
  std::vector<float> y(x.size());
  const Index count = std::ssize(x);
  for_each_isa([&](Isa isa) {
    Cpu({.isa = isa})
        .run(op::ActivationForward<float>{{x.data(), 1, count}, {}, {y.data(), 1, count}, Activation::Sigmoid});
    CHECK(std::vector(y.begin(), y.begin() + 4) == std::vector<float>{0, 0, 1, 1});
    CHECK(std::isnan(y[4]));
    double worst = 0;
    for (Index i = 5; i < count; ++i) worst = std::max(worst, std::abs(y[i] / detail::plain::sigmoid(x[i]) - 1));
    CHECK(worst < 4e-7);
  });
}
