// The elementwise steps that turn projections into step sizes and decays.
#pragma once

#include <canon/core/finite.hpp>
#include <canon/ops/internal.hpp>

namespace canon::op {

/// y = outer · clamp(softplus(inner · x + bias), low, high)
struct Softplus {
  double inner = 1;                 ///< Multiplies x, but not the bias.
  double outer = 1;                 ///< Multiplies the result, after the clamp.
  double low = 0;                   ///< The least that the softplus counts as.
  double high = detail::unlimited;  ///< The most. By default there is no limit.
};

}  // namespace canon::op

namespace canon::detail::op {

template <class T>
struct SoftplusForward {
  View<const T> x{};
  View<const T> bias{};  ///< [1, channels], optional.
  View<T> y{};
  Softplus form{};

  void check() const {
    const detail::Arguments arguments("SoftplusForward");
    arguments.valid("x", x);
    arguments.optional("bias", bias, 1, x.cols);
    arguments.shape("y", y, x.rows, x.cols);
  }
};

template <class T>
struct SoftplusBackward {
  View<const T> x{};
  View<const T> bias{};
  View<const T> dy{};
  View<T> dx{};            ///< Overwritten.
  View<Accum<T>> dbias{};  ///< Added to; optional.
  Softplus form{};

  void check() const {
    const detail::Arguments arguments("SoftplusBackward");
    arguments.valid("x", x);
    arguments.optional("bias", bias, 1, x.cols);
    arguments.optional("dbias", dbias, 1, x.cols);
    arguments.shape("dy", dy, x.rows, x.cols);
    arguments.shape("dx", dx, x.rows, x.cols);
  }
};

}  // namespace canon::detail::op

namespace canon::op {

/// What multiplies a head, given its parameter p.
enum class Factor : std::uint8_t {
  Plain,     ///< p
  MinusExp,  ///< -exp(p), which makes a log-decay from a step size.
  Sigmoid,   ///< σ(p)
};

}  // namespace canon::op

namespace canon::detail::op {

/// Multiplies each head's channels by a factor of its own.
template <class T>
struct ScaleHeadsForward {
  View<const T> x{};
  View<const T> parameter{};  ///< [1, heads]
  View<T> y{};
  Factor factor = Factor::Plain;

  void check() const {
    const detail::Arguments arguments("ScaleHeadsForward");
    arguments.valid("x", x);
    arguments.shape("parameter", parameter, 1, parameter.cols);
    arguments.expect(parameter.cols > 0 && x.cols % parameter.cols == 0, x.cols, " channels do not make ",
                     parameter.cols, " heads");
    arguments.shape("y", y, x.rows, x.cols);
  }
};

template <class T>
struct ScaleHeadsBackward {
  View<const T> x{};
  View<const T> parameter{};
  View<const T> dy{};
  View<T> dx{};                 ///< Overwritten.
  View<Accum<T>> dparameter{};  ///< Added to; optional.
  Factor factor = Factor::Plain;

  void check() const {
    ScaleHeadsForward<T>{x, parameter, dx}.check();
    const detail::Arguments arguments("ScaleHeadsBackward");
    arguments.shape("dy", dy, x.rows, x.cols);
    arguments.optional("dparameter", dparameter, 1, parameter.cols);
  }
};

}  // namespace canon::detail::op
