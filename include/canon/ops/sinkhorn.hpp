// Sinkhorn's iteration on a small positive matrix, for both back ends. A number may be a pack of several tokens'.
#pragma once

#include <canon/core/scalar.hpp>

namespace canon::detail::sinkhorn {

/// Columns and rows take turns, so rows end up exact.
inline constexpr Index passes = 40;
inline constexpr double smallest_sum = 1e-12;

/// A pack has its own.
constexpr float if_less(float a, float b, float yes, float no) { return a < b ? yes : no; }

/// Where element `i` of a line lies in an n × n matrix.
constexpr Index place(Index pass, Index n, Index line, Index i) { return pass % 2 == 0 ? i * n + line : line * n + i; }

/// Works in place, and leaves the passes × n divisors in `sums`.
template <class Number>
constexpr void forward(Number* matrix, Index n, Number* sums) {
  for (Index pass = 0; pass < passes; ++pass) {
    for (Index line = 0; line < n; ++line) {
      Number total(0);
      for (Index i = 0; i < n; ++i) total = total + matrix[place(pass, n, line, i)];
      sums[pass * n + line] = total = if_less(total, Number(smallest_sum), Number(smallest_sum), total);
      const Number inverse = Number(1) / total;
      for (Index i = 0; i < n; ++i) matrix[place(pass, n, line, i)] = matrix[place(pass, n, line, i)] * inverse;
    }
  }
}

/// Undoes forward(), and turns the gradient of its result into that of Z, where its input was exp(Z - max Z).
template <class Number>
constexpr void backward(Number* matrix, Index n, const Number* sums, Number* gradient) {
  for (Index pass = passes - 1; pass >= 0; --pass) {
    for (Index line = 0; line < n; ++line) {
      const Number total = sums[pass * n + line];
      Number along(0);
      for (Index i = 0; i < n; ++i) along = along + gradient[place(pass, n, line, i)] * matrix[place(pass, n, line, i)];
      along = if_less(Number(smallest_sum), total, along, Number(0));
      const Number inverse = Number(1) / total;
      for (Index i = 0; i < n; ++i) {
        const Index at = place(pass, n, line, i);
        gradient[at] = (gradient[at] - along) * inverse;
        matrix[at] = matrix[at] * total;
      }
    }
  }
  // The input was divided by its largest entry, which matters only if a sum was below the floor.
  Number top(0), rest(0);
  for (Index i = 0; i < n * n; ++i) {
    gradient[i] = gradient[i] * matrix[i];
    rest = rest + gradient[i];
    top = if_less(top, matrix[i], matrix[i], top);
  }
  for (Index i = 0; i < n * n; ++i) {
    const Number share = if_less(matrix[i], top, Number(0), rest);
    gradient[i] = gradient[i] - share;
    rest = rest - share;
  }
}

}  // namespace canon::detail::sinkhorn
