#pragma once

#include <canon/cpu/kernels/launch.hpp>
#include <canon/cpu/simd/math.hpp>
#include <canon/ops/gates.hpp>

namespace canon::detail::inline CANON_ISA {

/// op::Softplus as a Curve of x + bias.
template <class T>
struct SoftplusCurve {
  Pack<T> inner, outer, low, high;

  explicit SoftplusCurve(const op::Softplus& form)
      : inner(static_cast<T>(form.inner)), outer(static_cast<T>(form.outer)), low(static_cast<T>(form.low)),
        high(static_cast<T>(form.high)) {}

  /// The slope is with respect to the bias.
  CANON_INLINE Curve<T> operator()(Pack<T> x, Pack<T> bias) const {
    const Pack<T> z = mul_add(inner, x, bias);
    const Pack<T> value = softplus(z);
    const auto unless_clamped = [&](Pack<T> free, Pack<T> below, Pack<T> above) {
      return if_less(value, low, below, if_less(high, value, above, free));
    };
    return {outer * unless_clamped(value, low, high), outer * unless_clamped(sigmoid(z), T{0}, T{0})};
  }
};

template <class T>
void kernel(const Launch& launch, const op::SoftplusForward<T>& op) {
  launch.for_rows(op.y, [&](Index r) {
    const SoftplusCurve<T> curve(op.form);
    for_packs<T>(op.y.cols, [&, x = op.x.row(r), bias = op.bias.data, y = op.y.row(r)](Index c, auto lanes) {
      store(y + c, curve(load(x + c, lanes), load_or(T{0}, bias, c, lanes)).value, lanes);
    });
  });
}

template <class T>
void kernel(const Launch& launch, const op::SoftplusBackward<T>& op) {
  launch.for_columns(op.dx, [&](Range cols) {
    const SoftplusCurve<T> curve(op.form);
    for (Index r = 0; r < op.x.rows; ++r) {
      for_packs<T>(cols.count, [&](Index offset, auto lanes) {
        const Index c = cols.first + offset;
        const Pack<T> slope = curve(load(op.x.row(r) + c, lanes), load_or(T{0}, op.bias.data, c, lanes)).slope;
        const Pack<T> dz = load(op.dy.row(r) + c, lanes) * slope;
        store(op.dx.row(r) + c, dz * curve.inner, lanes);
        if (op.dbias) add_to(op.dbias.data + c, dz, lanes);
      });
    }
  });
}

/// Calls body(row, head, first column, size, factor) for every head of every row.
template <class T, class Op>
void for_scaled_heads(const Launch& launch, const Op& op, const auto& body) {
  const Index heads = op.parameter.cols;
  const Index size = op.x.cols / heads;
  T* factors = launch.arena().template take<T>(heads);
  const Index parts = launch.parts_for(op.x.size());
  launch.for_each(parts, [&](Index i) {
    const Range part_heads = part_of(heads, i, parts);
    for (Index h = part_heads.first; h < part_heads.end(); ++h) {
      const T p = op.parameter.data[h];
      factors[h] = op.factor == op::Factor::Plain ? p : op.factor == op::Factor::MinusExp ? -std::exp(p) : sigmoid(p);
    }
    for (Index r = 0; r < op.x.rows; ++r) {
      for (Index h = part_heads.first; h < part_heads.end(); ++h) body(r, h, h * size, size, factors[h]);
    }
  });
}

template <class T>
void kernel(const Launch& launch, const op::ScaleHeadsForward<T>& op) {
  for_scaled_heads<T>(launch, op, [&](Index r, Index, Index c, Index size, T factor) {
    if (size > 1) return set_scaled(&op.y(r, c), factor, &op.x(r, c), size);
    op.y(r, c) = factor * op.x(r, c);
  });
}

template <class T>
void kernel(const Launch& launch, const op::ScaleHeadsBackward<T>& op) {
  for_scaled_heads<T>(launch, op, [&](Index r, Index h, Index c, Index size, T factor) {
    if (op.dparameter) {
      const T along = size > 1 ? dot(&op.dy(r, c), &op.x(r, c), size) : op.dy(r, c) * op.x(r, c);
      const T slope = op.factor == op::Factor::Plain      ? 1
                      : op.factor == op::Factor::MinusExp ? factor
                                                          : factor * (1 - factor);
      op.dparameter.data[h] += along * slope;
    }
    if (size > 1) return set_scaled(&op.dx(r, c), factor, &op.dy(r, c), size);
    op.dx(r, c) = factor * op.dy(r, c);
  });
}

}  // namespace canon::detail::inline CANON_ISA
