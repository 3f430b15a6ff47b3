// Runs a kernel on random data and checks it against its plain reference. Tests and benchmarks share this.
#pragma once

#include <canon/core/hide_macros.inc>

#include <array>
#include <canon/cpu.hpp>
#include <canon/testing/expected.hpp>
#include <canon/testing/matrix.hpp>
#include <vector>

namespace canon::testing {

/// A matrix that a case needs, filled uniformly from `low` to `high`. One with no elements is left out.
struct Operand {
  Index rows = 0;               ///< Zero leaves it out.
  Index cols = 0;               ///< Zero leaves it out too.
  double low = -1;              ///< The lower end of its values.
  double high = 1;              ///< The upper end.
  bool gradient_added = false;  ///< The backward pass adds to its gradient, and does not overwrite it.
  bool scratch = false;         ///< Neither it nor its gradient is a result.
};

/// An operand whose gradient is added to, as a weight's is.
inline Operand parameter(Index rows, Index cols, double low = -1, double high = 1) {
  return {rows, cols, low, high, true};
}

/// What a case needs a Kernel to allocate.
struct Shapes {
  std::vector<Operand> inputs;   ///< At most five, in the order of Operands::in.
  Operand output;                ///< The shape of y and dy.
  Operand saved{};               ///< What the forward pass leaves for the backward one.
  bool in_place = false;         ///< y starts as the first input, and that input's gradient as dy.
  std::vector<Token> tokens{};   ///< Given to the case as Operands::tokens, in device memory.
  std::vector<Index> indices{};  ///< Given to the case as Operands::indices, in device memory.
  /// What the forward pass reads and then updates, such as Canon's history. The backward pass gets it as it was.
  Operand state{};

  /// Of the inputs and the output.
  Index elements() const {
    Index count = output.rows * output.cols;
    for (const Operand& input : inputs) count += input.scratch ? 0 : input.rows * input.cols;
    return count;
  }
};

/// The device memory that a case runs on, as its Shapes asked for.
template <class T>
struct Operands {
  std::array<View<T>, 5> in{}, gradient{};  ///< Each input, and its gradient if that is overwritten.
  std::array<View<Accum<T>>, 5> sum{};      ///< The gradients that are added to.
  View<T> y{}, dy{};                        ///< The output, and its gradient.
  View<Accum<T>> saved{};                   ///< What the forward pass leaves for the backward one.
  const Token* tokens = nullptr;            ///< The values of Shapes::tokens.
  const Index* indices = nullptr;           ///< The values of Shapes::indices.
  double* scalar = nullptr;                 ///< One more result, such as a loss. It starts at zero.
  View<T> state{};                          ///< What the forward pass reads and then updates.
  View<T> dstate{};  ///< On entry the gradient of the updated state, and on return that of the earlier one.
};

/// Runs a case on random data, and checks it against the plain reference and finite differences.
///
/// A Case has `Shapes shapes()`, and `forward(run, operands)`, which passes its operations to `run` for any scalar. It
/// may have `backward(run, operands)` too.
template <class T, class Case>
class Kernel {
 public:
  /// Whether the case has a backward pass.
  static constexpr bool has_backward =
      requires(const Case& c, Operands<T> operands) { c.backward([](const auto&) {}, operands); };

  /// With a `gap`, every matrix is strided and misaligned.
  explicit Kernel(Case spec, const Cpu& cpu = {}, Index gap = 0)
      : case_(std::move(spec)), shapes_(case_.shapes()), cpu_(cpu) {
    const T unwritten = detail::hidden_nan<T>();
    Random random(1);
    for (const Operand& input : shapes_.inputs) {
      inputs_.push_back(Matrix<T>::uniform(input.rows, input.cols, random, input.low, input.high, gap));
      if (has_backward) gradients_.emplace_back(input.rows, input.cols, input.gradient_added ? 1 : unwritten, gap);
    }
    y_ = shapes_.in_place ? inputs_[0] : Matrix<T>(shapes_.output.rows, shapes_.output.cols, unwritten, gap);
    saved_ = Matrix<T>(shapes_.saved.rows, shapes_.saved.cols, unwritten, gap);
    const auto random_state = [&](double low, double high) {
      return Matrix<T>::uniform(shapes_.state.rows, shapes_.state.cols, random, low, high, gap);
    };
    state_ = random_state(shapes_.state.low, shapes_.state.high);
    if (!has_backward) return;
    dstate_ = random_state(-1, 1);
    dy_ = Matrix<T>::uniform(shapes_.output.rows, shapes_.output.cols, random, -1, 1, gap);
    if (shapes_.in_place) gradients_[0] = dy_;
  }

  /// Runs the forward pass, and checks no result.
  void forward() { case_.forward(runner(), operands()); }
  /// The same for the backward pass, which must follow a forward one.
  void backward() { case_.backward(runner(), operands()); }

  /// Runs each pass once, on a new Kernel, and raises an Error if a result is wrong. The state, the scalar and the
  /// inputs that are not scratch are results too. The gradients are checked along a random direction: one for each
  /// input, or with `quick` one for all.
  void check(bool quick = false) {
    const Values start = widened();
    const Values expected = reference(start);
    const Matrix<T> earlier_state = state_;
    forward();
    check_result("the output", y_, expected.y);
    check_result("the updated state", state_, expected.state);
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      if (!shapes_.inputs[i].scratch) check_result(detail::join("input ", i), inputs_[i], expected.inputs[i]);
    }
    require(std::abs(scalar_ - expected.scalar) <= forward_tolerance * std::abs(expected.scalar), "the scalar is ",
            scalar_, ", not ", expected.scalar);
    require(saved_.gaps_untouched(), "the forward pass wrote between rows");
    if constexpr (has_backward) {
      const Matrix<T> dy = dy_;
      const Matrix<T> dstate = dstate_;
      state_ = earlier_state;
      backward();
      dy_ = dy;  // Some backward passes overwrite it.
      const double output_size = std::sqrt(inner_product(expected.y.view(), expected.y.view()));
      const Index count = std::ssize(inputs_) + (state_.view() ? 1 : 0);
      const Index step = quick ? count : 1;
      for (Index i = 0; i < count; i += step) check_gradients(start, dstate, i, i + step, output_size);
    }
  }

  /// Views of its matrices, for reading results or setting inputs.
  Operands<T> operands() {
    return {.in = views(inputs_),
            .gradient = views(gradients_),
            .sum = views(gradients_),
            .y = y_.view(),
            .dy = dy_.view(),
            .saved = present(saved_),
            .tokens = shapes_.tokens.data(),
            .indices = shapes_.indices.data(),
            .scalar = &scalar_,
            .state = present(state_),
            .dstate = present(dstate_)};
  }

 private:
  static constexpr double forward_tolerance = std::same_as<T, double> ? 1e-12 : 2e-5;
  static constexpr double gradient_tolerance = std::same_as<T, double> ? 1e-6 : 1e-4;

  /// All that a forward pass reads or writes, in double.
  struct Values {
    std::vector<Matrix<double>> inputs;
    Matrix<double> state, y;
    double scalar = 0;
  };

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

  Values widened() const {
    Values values;
    for (const Matrix<T>& input : inputs_) values.inputs.emplace_back(input.view());
    values.state = Matrix<double>(state_.view());
    return values;
  }

  /// The values after the reference's forward pass.
  Values reference(Values values) const {
    values.y = shapes_.in_place ? values.inputs[0] : Matrix<double>(shapes_.output.rows, shapes_.output.cols);
    Matrix<double> saved(shapes_.saved.rows, shapes_.saved.cols);
    const Operands<double> exact{.in = views(values.inputs),
                                 .y = values.y.view(),
                                 .saved = present(saved),
                                 .tokens = shapes_.tokens.data(),
                                 .indices = shapes_.indices.data(),
                                 .scalar = &values.scalar,
                                 .state = present(values.state)};
    case_.forward([](const auto& op) { detail::expected::run(op); }, exact);
    return values;
  }

  static void check_result(const std::string& name, const Matrix<T>& actual, const Matrix<double>& expected) {
    const double error = relative_difference(actual.view(), expected.view());
    require(error <= forward_tolerance, name, " is off by ", error, " of its largest entry");
    require(actual.gaps_untouched(), "the forward pass wrote between rows");
  }

  /// Checks the gradients of the inputs from `first` up to `end`. The state counts as one more input, after the others.
  /// `dstate` is the gradient of the updated state that the backward pass was given.
  void check_gradients(const Values& start, const Matrix<T>& dstate, Index first, Index end, double output_size) const {
    constexpr double step = 1e-5;
    Random random(first);
    Values ahead = start;
    Values behind = start;
    double analytic = 0;
    double squares = 0;
    for (Index i = first; i < end; ++i) {
      const bool is_state = i == std::ssize(inputs_);
      if (!is_state && shapes_.inputs[i].scratch) continue;
      const Matrix<T>& computed = is_state ? dstate_ : gradients_[i];
      require(computed.gaps_untouched(), "the backward pass wrote between the rows of gradient ", i);
      Matrix<double> gradient(computed.view());
      if (!is_state && shapes_.inputs[i].gradient_added) gradient.apply([](double value) { return value - 1; });
      const auto direction = Matrix<double>::uniform(gradient.view().rows, gradient.view().cols, random);
      add_scaled((is_state ? ahead.state : ahead.inputs[i]).view(), step, direction.view());
      add_scaled((is_state ? behind.state : behind.inputs[i]).view(), -step, direction.view());
      analytic += inner_product(gradient.view(), direction.view());
      squares += inner_product(gradient.view(), gradient.view());
    }
    ahead = reference(std::move(ahead));
    behind = reference(std::move(behind));
    add_scaled(ahead.y.view(), -1, behind.y.view());
    add_scaled(ahead.state.view(), -1, behind.state.view());
    const double numeric =
        (inner_product(ahead.y.view(), dy_.view()) + inner_product(ahead.state.view(), dstate.view())) / (2 * step);
    // Where a gradient is zero in exact arithmetic, what is left is the rounding of the differences or of T.
    const double rounding = std::max<double>(1e-9, std::numeric_limits<T>::epsilon()) * output_size;
    require(std::abs(analytic - numeric) <= gradient_tolerance * std::sqrt(squares) + rounding,
            "along a random direction, ",
            first == std::ssize(inputs_) ? "the state's gradient" : detail::join("gradient ", first), " gives ",
            analytic, ", but finite differences give ", numeric);
  }

  Case case_;
  Shapes shapes_;
  Cpu cpu_;
  Arena scratch_{Cpu::allocate};
  std::vector<Matrix<T>> inputs_, gradients_;
  Matrix<T> y_, dy_, saved_, state_, dstate_;
  double scalar_ = 0;
};

}  // namespace canon::testing

#include <canon/core/restore_macros.inc>
