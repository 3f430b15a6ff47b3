// Checks of a ProductKernels against plain loops in double.
#pragma once

#include <canon/core/narrow.hpp>
#include <canon/cpu/products.hpp>
#include <canon/testing/cases.hpp>
#include <numeric>

#include "support/test.hpp"

namespace product_checks {

using namespace canon;
using namespace canon::testing;
using canon::detail::Product;
using canon::detail::ProductKernels;
using canon::detail::Write;

struct Shape {
  Index rows, depth, cols;
};

/// A matrix in some format, in exactly the memory that it covers, and its values.
struct Stored {
  std::vector<std::byte> bytes;
  AnyView view;
  Matrix<double> values;

  /// With a `gap`, rows lie that many values apart.
  Stored(DType type, View<const float> from, Index gap = 0)
      : bytes(size_of(type, from.rows * (from.cols + gap) - gap)),
        view(canon::detail::converted(from, type, bytes.data(), from.cols + gap, "the matrix")),
        values(from.rows, from.cols) {
    canon::detail::decode_into(values.view(), view);
  }
};

inline Matrix<double> transpose_of(View<const double> from) {
  Matrix<double> result(from.cols, from.rows);
  for (Index r = 0; r < from.rows; ++r) {
    for (Index c = 0; c < from.cols; ++c) result.view()(c, r) = from(r, c);
  }
  return result;
}

/// start + x·wᵀ
inline Matrix<double> plain_product(double start, View<const double> x, View<const double> w) {
  Matrix<double> y(x.rows, w.rows);
  for (Index r = 0; r < x.rows; ++r) {
    for (Index c = 0; c < w.rows; ++c)
      y.view()(r, c) = std::inner_product(x.row(r), x.row(r) + x.cols, w.row(c), start);
  }
  return y;
}

/// Runs a kernel on scratch that is full of NaN.
template <class Work>
void run(canon::detail::KernelPointer<Work> kernel, const Cpu& cpu, const Work& work) {
  Arena measure = Arena::measuring();
  kernel(cpu, work, measure);
  const Buffer memory = Cpu::allocate(measure.peak());
  std::memset(memory.get(), 0xff, measure.peak());
  Arena scratch({memory.get(), static_cast<std::size_t>(measure.peak())});
  kernel(cpu, work, scratch);
}

/// Moves each value to the nearest of the 255 steps of its block, and then by up to 0.49 of a step from there.
/// Returns the steps, which are what the kernels must multiply.
inline Matrix<double> keep_off_ties(View<float> x, Random& random) {
  Matrix<double> steps(x.rows, x.cols);
  for (Index r = 0; r < x.rows; ++r) {
    for (Index first = 0; first < x.cols; first += 32) {
      const std::span block(&x(r, first), 32);
      const double step = std::abs(std::ranges::max(block, {}, [](float value) { return std::abs(value); })) / 127.0;
      for (Index i = 0; i < 32; ++i) {
        const double count = std::round(block[i] / step);
        steps.view()(r, first + i) = count * step;
        block[i] = static_cast<float>((count + (std::abs(count) < 127 ? random.uniform(-0.49, 0.49) : 0)) * step);
      }
    }
  }
  return steps;
}

inline void check_integer_product(const ProductKernels& kernels, const Cpu& cpu, Shape shape) {
  Random random(3);
  auto x = Matrix<float>::uniform(shape.rows, shape.depth, random, -1, 1, 3);
  auto weights = Matrix<float>::uniform(shape.cols, shape.depth, random);
  // The largest products, which are the first to overflow a narrow sum.
  std::fill_n(x.view().row(0), 32, -1.0F);
  std::fill_n(weights.view().row(0), 32, 1.0F);
  std::fill_n(weights.view().row(shape.cols - 1) + 1, 31, -1.0F);
  weights.view()(shape.cols - 1, 0) = 1;
  const Matrix<double> steps = keep_off_ties(x.view(), random);
  for (const auto& [type, write] : {std::pair{DType::Q8, Write::Add}, {DType::Q4, Write::Overwrite}}) {
    CAPTURE(shape.rows, shape.depth, shape.cols, type == DType::Q8);
    const Stored w(type, weights.view(), 32);
    Matrix<float> y(shape.rows, shape.cols, 2, 5);
    run(kernels.integer, cpu,
        {.c = y.view(), .a = x.view(), .b = {.view = w.view, .transposed = true}, .write = write});
    const Matrix<double> expected = plain_product(write == Write::Add ? 2 : 0, steps.view(), w.values.view());
    CHECK(relative_difference(y.view(), expected.view()) < 2e-6);
    CHECK(y.gaps_untouched());
  }
}

/// Covers both methods, each edge of a tile, a depth in several parts, and both ways to share among threads.
inline void check_integer_products(const ProductKernels& kernels, const Cpu& cpu) {
  for (const Shape shape : {Shape{1, 32, 1},
                            {1, 128, 64},
                            {2, 160, 7},
                            {4, 224, 131},
                            {1, Index{32} * 515, 5},
                            {5, 32, 32},
                            {19, Index{32} * 27, 41},
                            {530, 64, 17}})
    check_integer_product(kernels, cpu, shape);
}

/// Tries each factor as it is and transposed.
inline void check_bf16_product(const ProductKernels& kernels, const Cpu& cpu, Shape shape, DType type) {
  Random random(4);
  const auto rounded = [](Matrix<double> values, bool turn) {
    values.apply([](double value) { return static_cast<double>(Bf16(static_cast<float>(value))); });
    return turn ? transpose_of(values.view()) : values;
  };
  for (const auto& [turn_a, turn_b] : {std::pair{false, true}, {false, false}, {true, false}}) {
    CAPTURE(shape.rows, shape.depth, shape.cols, static_cast<int>(type), turn_a, turn_b);
    const auto draw = [&](Index rows, Index cols, bool turn) {
      return Matrix<float>::uniform(turn ? cols : rows, turn ? rows : cols, random, -1, 1, 3);
    };
    const Matrix<float> a = draw(shape.rows, shape.depth, turn_a);
    const Stored b(type, draw(shape.depth, shape.cols, turn_b).view());
    canon::detail::Strided<float> left(a.view());
    if (turn_a) {
      std::swap(left.rows, left.cols);
      std::swap(left.row_step, left.col_step);
    }
    Matrix<float> c(shape.rows, shape.cols, 2, 5);
    const Write write = turn_b ? Write::Overwrite : Write::Add;
    run(kernels.bf16, cpu, {.c = c.view(), .a = left, .b = {.view = b.view, .transposed = turn_b}, .write = write});
    const Matrix<double> expected = plain_product(turn_b ? 0 : 2, rounded(Matrix<double>(a.view()), turn_a).view(),
                                                  rounded(b.values, !turn_b).view());
    CHECK(relative_difference(c.view(), expected.view()) < 2e-5);
    CHECK(c.gaps_untouched());
  }
}

inline void check_bf16_products(const ProductKernels& kernels, const Cpu& cpu) {
  for (const Shape shape : {Shape{1, 1, 1}, {64, 64, 64}, {53, 19, 35}, {7, 563, 9}, {3, 6, 530}}) {
    check_bf16_product(kernels, cpu, shape, DType::F32);
  }
  for (const DType type : {DType::BF16, DType::F16, DType::F64}) check_bf16_product(kernels, cpu, {5, 67, 35}, type);
  check_bf16_product(kernels, cpu, {5, 96, 32}, DType::Q4);
}

/// Attention's output and gradients, side by side.
template <class T>
Matrix<T> attention_results(const auto& forward, const auto& backward, op::DistanceRule rule) {
  constexpr Index rows = 120;
  constexpr Index head = 9;
  Random random(5);
  const auto draw = [&](Index heads) { return Matrix<T>(Matrix<float>::uniform(rows, heads * head, random).view()); };
  const std::array drawn{draw(2), draw(1), draw(1), draw(2)};
  const std::vector<Index> offsets{0, 2, 13, rows};
  const op::AttentionInputs<T> in{.q = drawn[0].view(),
                                  .k = drawn[1].view(),
                                  .v = drawn[2].view(),
                                  .head_dim = head,
                                  .rule = rule,
                                  .sequences = {.offsets = offsets}};
  Matrix<T> results(rows, 6 * head);
  Matrix<T> log_sum_exp(rows, 2);
  const auto heads = [&](Index first, Index count) { return results.view().columns(first * head, count * head); };
  forward(op::AttentionForward<T>{.in = in, .y = heads(0, 2), .log_sum_exp = log_sum_exp.view()});
  backward(op::AttentionBackward<T>{.in = in,
                                    .y = heads(0, 2),
                                    .log_sum_exp = log_sum_exp.view(),
                                    .dy = drawn[3].view(),
                                    .dq = heads(2, 2),
                                    .dk = heads(4, 1),
                                    .dv = heads(5, 1)});
  return results;
}

/// Each result has been through two or three products, whose factors were rounded by up to 2^-8.
inline void check_bf16_attention(const ProductKernels& kernels, const Cpu& cpu) {
  for (const op::DistanceRule rule : {op::DistanceRule{}, {.window = 41, .alibi = true}}) {
    const auto exactly = [](const auto& op) { Cpu{}.run(op); };
    const Matrix<double> expected = attention_results<double>(exactly, exactly, rule);
    const Matrix<float> actual =
        attention_results<float>([&](const auto& op) { run(kernels.attention_forward, cpu, op); },
                                 [&](const auto& op) { run(kernels.attention_backward, cpu, op); }, rule);
    for (Index first = 0; first < 54; first += 9) {
      const double error = relative_difference(actual.view().columns(first, 9), expected.view().columns(first, 9));
      CAPTURE(first, error);
      CHECK((error > 1e-5 && error < 3 * 0x1p-8));
    }
  }
}

}  // namespace product_checks
