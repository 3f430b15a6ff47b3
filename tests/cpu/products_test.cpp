// Each instruction set's products in bf16 and in integers.
#include "product_checks.hpp"
#include "support/isas.hpp"

using namespace product_checks;

TEST_CASE("products with 8-bit and 4-bit weights are the exact products of the rounded factors") {
  for_each_isa([](Isa isa) {
    const Cpu cpu({.threads = 2, .isa = isa});
    check_integer_products(canon::detail::product_kernels(cpu), cpu);
  });
}

TEST_CASE("bf16 products take factors of any format, shape and order") {
  for_each_isa([](Isa isa) {
    const Cpu cpu({.threads = 2, .isa = isa});
    const ProductKernels kernels = canon::detail::product_kernels(cpu);
    check_bf16_products(kernels, cpu);
    if (kernels.attention_forward != nullptr) check_bf16_attention(kernels, cpu);
  });
}

TEST_CASE("integer products pass on NaN and infinity, and keep zeros") {
  Random random(1);
  const Stored w(DType::Q4, Matrix<float>::uniform(3, 160, random).view());
  for (const Index rows : {4, 9}) {
    Matrix<float> x(rows, 160);
    x.view()(1, 7) = std::numeric_limits<float>::quiet_NaN();
    x.view()(2, 159) = -std::numeric_limits<float>::infinity();
    x.view()(3, 40) = 1e-20F;
    for_each_isa([&](Isa isa) {
      Matrix<float> y(rows, 3, 1);
      Cpu({.isa = isa}).run(op::LinearForward<float>{.x = x.view(), .weight = {.slices = {&w.view, 1}}, .y = y.view()});
      CHECK(y.view()(0, 0) == 0);
      CHECK(std::isnan(y.view()(1, 1)));
      CHECK(std::isnan(y.view()(2, 2)));
      CHECK(std::abs(y.view()(3, 0) * 1e20 - w.values.view()(0, 40)) < 1e-6);
    });
  }
}

TEST_CASE("in double, and backward, blocks of weights count as their values") {
  Random random(2);
  const auto x = Matrix<double>::uniform(3, 288, random);
  const auto dy = Matrix<float>::uniform(3, 37, random);
  for (const DType type : {DType::Q8, DType::Q4}) {
    const Stored w(type, Matrix<float>::uniform(37, 288, random).view());
    for_each_isa([&](Isa isa) {
      const Cpu cpu({.isa = isa});
      Matrix<double> y(3, 37);
      cpu.run(op::LinearForward<double>{.x = x.view(), .weight = {.slices = {&w.view, 1}}, .y = y.view()});
      CHECK(relative_difference(y.view(), plain_product(0, x.view(), w.values.view()).view()) < 1e-14);
      Matrix<float> dx(3, 288);
      cpu.run(op::LinearBackward<float>{
          .x = Matrix<float>(x.view()).view(), .weight = {.slices = {&w.view, 1}}, .dy = dy.view(), .dx = dx.view()});
      const auto expected = plain_product(0, Matrix<double>(dy.view()).view(), transpose_of(w.values.view()).view());
      CHECK(relative_difference(dx.view(), expected.view()) < 1e-6);
    });
  }
}

TEST_CASE("a product takes no more scratch with blocks of weights than a dry run finds with floats") {
  const Matrix<float> x(300, 64);
  const Matrix<float> floats(40, 64);
  Matrix<float> y(300, 40);
  for_each_isa([&](Isa isa) {
    for (const bool bf16 : {false, true}) {
      const auto scratch_for = [&](const AnyView& weights, Arena arena) {
        Cpu({.threads = 2, .bf16_products = bf16, .isa = isa})
            .run(op::LinearForward<float>{.x = x.view(), .weight = {.slices = {&weights, 1}}, .y = y.view()}, arena);
        return arena.peak();
      };
      for (const DType type : {DType::Q8, DType::Q4}) {
        CHECK(scratch_for(Stored(type, floats.view()).view, Arena(Cpu::allocate)) <=
              scratch_for(floats.view(), Arena::measuring()));
      }
    }
  });
}

TEST_CASE("a view of blocks must have whole blocks") {
  const Stored w(DType::Q8, Matrix<float>(2, 64).view());
  AnyView cut = w.view;
  cut.cols = 40;
  Matrix<float> y(1, 2);
  CHECK_ERROR("multiples of its format's block of 32",
              Cpu{}.run(op::LinearForward<float>{
                  .x = Matrix<float>(1, 40).view(), .weight = {.slices = {&cut, 1}}, .y = y.view()}));
}

TEST_CASE("an expert with blocks of weights gives a row the same bits, however many rows it gets") {
  Random random(6);
  const auto x = Matrix<float>::uniform(12, 288, random);
  for (const DType type : {DType::Q8, DType::Q4}) {
    const Stored w(type, Matrix<float>::uniform(37, 288, random).view());
    // With 2 experts the rows are many, and with 4 they are few.
    for (const Index experts : {2, 4}) {
      const std::vector<AnyView> slices(experts, w.view);
      for_each_isa([&](Isa isa) {
        const auto with_rows_for_first = [&](Index rows) {
          std::vector<Index> groups(experts + 1, 12);
          groups[0] = 0;
          groups[1] = rows;
          Matrix<float> y(12, 37);
          const op::Weight weight{.slices = slices, .experts = experts, .groups = groups.data()};
          Cpu({.isa = isa}).run(op::LinearForward<float>{.x = x.view(), .weight = weight, .y = y.view()});
          return y;
        };
        CAPTURE(type == DType::Q8, experts);
        CHECK(difference(with_rows_for_first(2).view(), with_rows_for_first(11).view()) == 0);
      });
    }
  }
}
