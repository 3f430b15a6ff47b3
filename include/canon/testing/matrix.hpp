// Host matrices for tests, and comparing them.
#pragma once

#include <canon/core/hide_macros.inc>

#include <algorithm>
#include <canon/core/finite.hpp>
#include <canon/core/random.hpp>
#include <canon/core/view.hpp>
#include <cmath>
#include <functional>
#include <limits>
#include <vector>

namespace canon::testing {

/// Owns exactly the memory that its view covers, so a sanitizer sees any access outside it.
template <class T>
class Matrix {
 public:
  Matrix() = default;
  /// With a `gap`, rows lie that many elements apart and the first is misaligned.
  Matrix(Index rows, Index cols, T value = 0, Index gap = 0)
      : rows_(rows), cols_(cols), gap_(gap),
        values_(rows * cols == 0 ? 0 : start() + rows * (cols + gap) - gap, guard) {
    apply([&](T) { return value; });
  }
  /// A copy of a host view, converted to T.
  template <class U>
  explicit Matrix(View<U> from, Index gap = 0) : Matrix(from.rows, from.cols, 0, gap) {
    for (Index r = 0; r < rows_; ++r) {
      for (Index c = 0; c < cols_; ++c) view()(r, c) = static_cast<T>(from(r, c));
    }
  }

  /// Filled with values drawn between `low` and `high`.
  static Matrix uniform(Index rows, Index cols, Random& random, double low = -1, double high = 1, Index gap = 0) {
    Matrix matrix(rows, cols, 0, gap);
    matrix.apply([&](T) { return static_cast<T>(random.uniform(low, high)); });
    return matrix;
  }

  /// Of all its elements. An empty matrix gives an absent view.
  View<T> view() { return {values_.empty() ? nullptr : values_.data() + start(), rows_, cols_, cols_ + gap_}; }
  /// The same, read-only.
  View<const T> view() const {
    return {values_.empty() ? nullptr : values_.data() + start(), rows_, cols_, cols_ + gap_};
  }

  /// Replaces each element by f(element), row by row.
  void apply(auto f) {
    const View<T> whole = view();
    for (Index r = 0; r < rows_ && cols_ > 0; ++r)
      std::transform(whole.row(r), whole.row(r) + cols_, whole.row(r), std::ref(f));
  }

  /// False if anything was written between the rows, or before the first.
  bool gaps_untouched() const {
    for (Index r = 0; r < rows_ && gap_ > 0 && cols_ > 0; ++r) {
      const T* row = view().row(r);
      if (!std::all_of(row - (r == 0 ? start() : gap_), row, [](T value) { return value == guard; })) return false;
    }
    return true;
  }

 private:
  static constexpr T guard = 12345;
  Index start() const { return gap_ > 0 ? 1 : 0; }

  Index rows_ = 0, cols_ = 0, gap_ = 0;
  std::vector<T> values_;
};

/// The largest absolute difference. Infinite if there is a NaN.
template <class A, class B>
double difference(View<A> a, View<B> b) {
  detail::Arguments("difference").shape("the second matrix", b, a.rows, a.cols);
  double worst = 0;
  for (Index r = 0; r < a.rows; ++r) {
    for (Index c = 0; c < a.cols; ++c) {
      const double gap = std::abs(static_cast<double>(a(r, c)) - static_cast<double>(b(r, c)));
      if (detail::is_nan(gap)) return detail::hidden_infinity();
      worst = std::max(worst, gap);
    }
  }
  return worst;
}

/// The largest difference over the largest expected entry.
template <class A, class B>
double relative_difference(View<A> actual, View<B> expected) {
  double largest = std::numeric_limits<double>::min();
  for (Index r = 0; r < expected.rows; ++r) {
    for (Index c = 0; c < expected.cols; ++c)
      largest = std::max(largest, std::abs(static_cast<double>(expected(r, c))));
  }
  return difference(actual, expected) / largest;
}

/// The sum of the products of their elements.
template <class A, class B>
double inner_product(View<A> a, View<B> b) {
  double total = 0;
  for (Index r = 0; r < a.rows; ++r) {
    for (Index c = 0; c < a.cols; ++c) total += static_cast<double>(a(r, c)) * static_cast<double>(b(r, c));
  }
  return total;
}

/// to += scale · from
inline void add_scaled(View<double> to, double scale, View<const double> from) {
  for (Index r = 0; r < to.rows; ++r) {
    for (Index c = 0; c < to.cols; ++c) to(r, c) += scale * from(r, c);
  }
}

}  // namespace canon::testing

#include <canon/core/restore_macros.inc>
