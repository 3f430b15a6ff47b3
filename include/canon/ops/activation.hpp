// An activation, optionally gating a second input: y = f(x) ⊙ value.
#pragma once

#include <canon/core/view.hpp>
#include <numbers>

namespace canon {

/// A function of each element x:
/// - Silu is x · σ(x), and Sigmoid is σ(x) = 1 / (1 + exp(-x)).
/// - Gelu is the exact form, with erf, and GeluTanh is x/2 · (1 + tanh(√(2/π) · (x + 0.044715 x³))).
/// - Relu is max(x, 0), and SquaredRelu is its square.
/// - Identity is x itself, which makes a gate a plain product.
enum class Activation : std::uint8_t { Silu, Gelu, SquaredRelu, Sigmoid, Relu, GeluTanh, Identity };

namespace detail {

/// GeluTanh is also x · σ(linear · x + cubic · x³), which is how the kernels compute it.
inline constexpr double gelu_tanh_linear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
inline constexpr double gelu_tanh_cubic = 0.044715 * gelu_tanh_linear;
/// Beyond this the sigmoid is 0 or 1 to rounding. Its input is held there, so that the cube cannot overflow.
inline constexpr double gelu_tanh_reach = 10;

}  // namespace detail

namespace op {

/// y = f(x) ⊙ value, element by element, or f(x) alone.
template <class T>
struct ActivationForward {
  View<const T> x{};                       ///< [tokens, channels]
  View<const T> value{};                   ///< Shaped like x; optional.
  View<T> y{};                             ///< Shaped like x.
  Activation function = Activation::Silu;  ///< The f of the formula.

  /// Refuses shapes that do not fit. Running it does this too.
  void check() const {
    const detail::Arguments arguments("ActivationForward");
    arguments.valid("x", x);
    arguments.optional("value", value, x.rows, x.cols);
    arguments.shape("y", y, x.rows, x.cols);
  }
};

/// The gradients of ActivationForward. All the views have one shape.
template <class T>
struct ActivationBackward {
  View<const T> x{};                       ///< As in the forward call.
  View<const T> value{};                   ///< As in the forward call.
  View<const T> dy{};                      ///< The gradient of its y.
  View<T> dx{};                            ///< Overwritten.
  View<T> dvalue{};                        ///< Overwritten. Given exactly when `value` is.
  Activation function = Activation::Silu;  ///< As in the forward call.

  /// Refuses shapes that do not fit. Running it does this too.
  void check() const {
    const detail::Arguments arguments("ActivationBackward");
    arguments.valid("x", x);
    arguments.optional("value", value, x.rows, x.cols);
    arguments.shape("dy", dy, x.rows, x.cols);
    arguments.shape("dx", dx, x.rows, x.cols);
    arguments.shape("dvalue", dvalue, value.rows, value.cols);
  }
};

}  // namespace op
}  // namespace canon
