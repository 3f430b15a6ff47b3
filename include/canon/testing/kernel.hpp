// Runs a kernel on random data and checks it against its plain reference. Tests and benchmarks share this.
#pragma once

#include <array>
#include <canon/cpu.hpp>
#include <canon/testing/matrix.hpp>
#include <canon/testing/plain.hpp>
#include <vector>

namespace canon::testing {

/// A matrix that a case needs, filled uniformly from `low` to `high`. One with no elements is left out.
struct Operand {
  Index rows = 0;
  Index cols = 0;
  double low = -1;
  double high = 1;
  bool gradient_added = false;  ///< The backward pass adds to its gradient, and does not overwrite it.
  bool scratch = false;         ///< Neither it nor its gradient is a result.
};

inline Operand parameter(Index rows, Index cols, double low = -1, double high = 1) {
  return {rows, cols, low, high, true};
}

struct Shapes {
  std::vector<Operand> inputs;
  Operand output;
  Operand saved{};        ///< What the forward pass leaves for the backward one.
  bool in_place = false;  ///< y starts as the first input, and that input's gradient as dy.
  std::vector<Token> tokens{};
  std::vector<Index> indices{};

  /// Of the inputs and the output.
  Index elements() const {
    Index count = output.rows * output.cols;
    for (const Operand& input : inputs) count += input.scratch ? 0 : input.rows * input.cols;
    return count;
  }
};

template <class T>
struct Operands {
  std::array<View<T>, 5> in{}, gradient{};
  std::array<View<Accum<T>>, 5> sum{};  ///< The gradients that are added to.
  View<T> y{}, dy{};
  View<Accum<T>> saved{};
  const Token* tokens = nullptr;
  const Index* indices = nullptr;
  double* scalar = nullptr;
};

/// A Case has `Shapes shapes()`, and `forward(run, operands)`, which passes its operations to `run` for any scalar.
/// It may have `backward(run, operands)` too.
template <class T, class Case>
class Kernel {
 public:
  static constexpr bool has_backward =
      requires(const Case& c, Operands<T> operands) { c.backward([](const auto&) {}, operands); };

  /// With a `gap`, every matrix is strided and misaligned.
  explicit Kernel(Case spec, const Cpu& cpu = {}, Index gap = 0)
      : case_(std::move(spec)), shapes_(case_.shapes()), cpu_(cpu) {
    constexpr T unwritten = std::numeric_limits<T>::quiet_NaN();
    Random random(1);
    for (const Operand& input : shapes_.inputs) {
      inputs_.push_back(Matrix<T>::uniform(input.rows, input.cols, random, input.low, input.high, gap));
      if (has_backward) gradients_.emplace_back(input.rows, input.cols, input.gradient_added ? 1 : unwritten, gap);
    }
    y_ = shapes_.in_place ? inputs_[0] : Matrix<T>(shapes_.output.rows, shapes_.output.cols, unwritten, gap);
    saved_ = Matrix<T>(shapes_.saved.rows, shapes_.saved.cols, unwritten, gap);
    if (!has_backward) return;
    dy_ = Matrix<T>::uniform(shapes_.output.rows, shapes_.output.cols, random, -1, 1, gap);
    if (shapes_.in_place) gradients_[0] = dy_;
  }

  void forward() { case_.forward(runner(), operands()); }
  void backward() { case_.backward(runner(), operands()); }

  /// Runs each pass once, on a new Kernel, and raises an Error if a result is wrong. The gradients are checked along
  /// a random direction: one for each input, or with `quick` one for all.
  void check(bool quick = false) {
    constexpr bool is_double = std::same_as<T, double>;
    const Inputs exact = widened();
    const Matrix<double> expected = reference(exact);
    forward();
    const double error = relative_difference(y_.view(), expected.view());
    require(error <= (is_double ? 1e-12 : 2e-5), "the output is off by ", error, " of its largest entry");
    require(y_.gaps_untouched() && saved_.gaps_untouched(), "the forward pass wrote between rows");
    if constexpr (has_backward) {
      const Matrix<T> dy = dy_;
      backward();
      dy_ = dy;  // Some backward passes overwrite it.
      const double output_size = std::sqrt(inner_product(expected.view(), expected.view()));
      const Index step = quick ? std::ssize(exact) : 1;
      for (Index i = 0; i < std::ssize(exact); i += step)
        check_gradients(exact, i, i + step, output_size, is_double ? 1e-6 : 1e-4);
    }
  }

  Operands<T> operands() {
    return {views(inputs_),  views(gradients_),     views(gradients_),      y_.view(), dy_.view(),
            present(saved_), shapes_.tokens.data(), shapes_.indices.data(), &scalar_};
  }

 private:
  using Inputs = std::vector<Matrix<double>>;

  auto runner() {
    scratch_.reset();
    return [this](const auto& op) { cpu_.run(op, scratch_); };
  }

  template <class U>
  static std::array<View<U>, 5> views(std::vector<Matrix<U>>& matrices) {
    std::array<View<U>, 5> result{};
    for (std::size_t i = 0; i < matrices.size(); ++i) result.at(i) = present(matrices[i]);
    return result;
  }
  template <class U>
  static View<U> present(Matrix<U>& matrix) {
    return matrix.view() ? matrix.view() : View<U>{};
  }

  Inputs widened() const {
    Inputs exact;
    for (const Matrix<T>& input : inputs_) exact.emplace_back(input.view());
    return exact;
  }

  Matrix<double> reference(Inputs inputs) const {
    Matrix<double> y = shapes_.in_place ? inputs[0] : Matrix<double>(shapes_.output.rows, shapes_.output.cols);
    Matrix<double> saved(shapes_.saved.rows, shapes_.saved.cols);
    double scalar = 0;
    case_.forward([](const auto& op) { detail::plain::run(op); }, Operands<double>{.in = views(inputs),
                                                                                   .y = y.view(),
                                                                                   .saved = present(saved),
                                                                                   .tokens = shapes_.tokens.data(),
                                                                                   .indices = shapes_.indices.data(),
                                                                                   .scalar = &scalar});
    return y;
  }

  void check_gradients(const Inputs& exact, Index first, Index end, double output_size, double tolerance) const {
    constexpr double step = 1e-5;
    Random random(first);
    Inputs ahead = exact;
    Inputs behind = exact;
    double analytic = 0;
    double squares = 0;
    for (Index i = first; i < end; ++i) {
      if (shapes_.inputs[i].scratch) continue;
      require(gradients_[i].gaps_untouched(), "the backward pass wrote between the rows of gradient ", i);
      Matrix<double> own(gradients_[i].view());
      if (shapes_.inputs[i].gradient_added) own.apply([](double value) { return value - 1; });
      const auto direction = Matrix<double>::uniform(own.view().rows, own.view().cols, random);
      add_scaled(ahead[i].view(), step, direction.view());
      add_scaled(behind[i].view(), -step, direction.view());
      analytic += inner_product(own.view(), direction.view());
      squares += inner_product(own.view(), own.view());
    }
    Matrix<double> change = reference(std::move(ahead));
    add_scaled(change.view(), -1, reference(std::move(behind)).view());
    const double numeric = inner_product(change.view(), dy_.view()) / (2 * step);
    // Where a gradient is zero in exact arithmetic, what is left is the rounding of the differences or of T.
    const double rounding = std::max<double>(1e-9, std::numeric_limits<T>::epsilon()) * output_size;
    require(std::abs(analytic - numeric) <= tolerance * std::sqrt(squares) + rounding,
            "along a random direction, gradient ", first, " gives ", analytic, ", but finite differences give ",
            numeric);
  }

  Case case_;
  Shapes shapes_;
  Cpu cpu_;
  Arena scratch_{Cpu::allocate};
  std::vector<Matrix<T>> inputs_, gradients_;
  Matrix<T> y_, dy_, saved_;
  double scalar_ = 0;
};

}  // namespace canon::testing
