// RMS normalisation: y = scale · (gain + offset) ⊙ x / √(mean(x²) + eps), with the mean over each group of channels.
#pragma once

#include <canon/core/view.hpp>

namespace canon::op {

/// RMS normalisation: y = scale · (gain + offset) ⊙ x / √(mean(x²) + eps).
struct Norm {
  double eps = 1e-5;  ///< Added to the mean square, under the root.
  Index groups = 1;   ///< A row divides into this many equal runs of channels, each with its own mean.
  double scale = 1;   ///< Multiplies the result.
  double offset = 0;  ///< 1 for a zero-centred gain.

  // Returns the size of a group.
  Index check(const detail::Arguments& arguments, detail::Extent x) const {
    arguments.valid("x", x);
    arguments.expect(groups >= 1 && x.cols % groups == 0, x.cols, " channels do not make ", groups, " groups");
    return x.cols / groups;
  }
};

/// Normalises each token's channels, as Norm says.
template <class T>
struct NormForward {
  View<const T> x{};     ///< [tokens, channels]
  View<const T> gain{};  ///< [1, channels of one group], shared by the groups; optional.
  View<T> y{};           ///< Shaped like x.
  Norm norm{};           ///< The constants of the formula.

  /// Refuses shapes that do not fit. Running it does this too.
  void check() const {
    const detail::Arguments arguments("NormForward");
    arguments.optional("gain", gain, 1, norm.check(arguments, x));
    arguments.shape("y", y, x.rows, x.cols);
  }
};

/// The gradients of NormForward. It needs nothing saved but the input.
template <class T>
struct NormBackward {
  View<const T> x{};       ///< As in the forward call.
  View<const T> gain{};    ///< As in the forward call.
  View<const T> dy{};      ///< Shaped like x.
  View<T> dx{};            ///< Overwritten, unless `add_to_dx`.
  View<Accum<T>> dgain{};  ///< Added to; optional.
  Norm norm{};             ///< As in the forward call.
  bool add_to_dx = false;  ///< For an input that already has a gradient from elsewhere.

  /// Refuses shapes that do not fit. Running it does this too.
  void check() const {
    const detail::Arguments arguments("NormBackward");
    const Index size = norm.check(arguments, x);
    arguments.optional("gain", gain, 1, size);
    arguments.optional("dgain", dgain, 1, size);
    arguments.shape("dy", dy, x.rows, x.cols);
    arguments.shape("dx", dx, x.rows, x.cols);
  }
};

}  // namespace canon::op
