// RMS normalisation: y = scale · (gain + offset) ⊙ x / √(mean(x²) + eps), with the mean over each group of channels.
#pragma once

#include <canon/core/view.hpp>

namespace canon::op {

struct Norm {
  double eps = 1e-5;
  Index groups = 1;
  double scale = 1;
  double offset = 0;  ///< 1 for a zero-centred gain.

  /// Returns the size of a group.
  Index check(const detail::Arguments& arguments, detail::Extent x) const {
    arguments.valid("x", x);
    arguments.expect(groups >= 1 && x.cols % groups == 0, x.cols, " channels do not make ", groups, " groups");
    return x.cols / groups;
  }
};

template <class T>
struct NormForward {
  View<const T> x{};
  View<const T> gain{};  ///< [1, channels of one group], shared by the groups; optional.
  View<T> y{};
  Norm norm{};

  void check() const {
    const detail::Arguments arguments("NormForward");
    arguments.optional("gain", gain, 1, norm.check(arguments, x));
    arguments.shape("y", y, x.rows, x.cols);
  }
};

template <class T>
struct NormBackward {
  View<const T> x{};
  View<const T> gain{};
  View<const T> dy{};
  View<T> dx{};            ///< Overwritten, unless `add_to_dx`.
  View<Accum<T>> dgain{};  ///< Added to; optional.
  Norm norm{};
  bool add_to_dx = false;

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
