#pragma once

#include <canon/cpu/kernels/launch.hpp>
#include <canon/cpu/simd/math.hpp>
#include <canon/ops/activation.hpp>

namespace canon::detail::inline CANON_ISA {

template <class T>
CANON_INLINE Curve<T> gelu_tanh(Pack<T> x) {
  constexpr auto linear = static_cast<T>(gelu_tanh_linear);
  constexpr auto cubic = static_cast<T>(gelu_tanh_cubic);
  constexpr auto reach = static_cast<T>(gelu_tanh_reach);
  const Pack<T> held = min(max(x, Pack<T>(-reach)), Pack<T>(reach));
  const Pack<T> square = held * held;
  const Pack<T> s = sigmoid(held * (square * cubic + linear));
  return {if_less(x, held, held, x) * s, s + held * s * (T{1} - s) * (square * (3 * cubic) + linear)};
}

/// Calls body(curve), where curve(x) gives the function's value and slope.
template <class T>
void with_curve(Activation function, const auto& body) {
  switch (function) {
    case Activation::Silu: return body([](Pack<T> x) { return silu(x); });
    case Activation::Gelu: return body([](Pack<T> x) { return gelu(x); });
    case Activation::SquaredRelu:
      return body([](Pack<T> x) {
        const Pack<T> positive = if_less(x, Pack<T>(0), Pack<T>(0), x);
        return Curve<T>{positive * positive, positive + positive};
      });
    case Activation::Sigmoid:
      return body([](Pack<T> x) {
        const Pack<T> s = sigmoid(x);
        return Curve<T>{s, s * (T{1} - s)};
      });
    case Activation::Relu:
      return body([](Pack<T> x) {
        const Pack<T> zero(0);
        return Curve<T>{if_less(x, zero, zero, x), if_less(zero, x, Pack<T>(1), zero)};
      });
    case Activation::GeluTanh: return body([](Pack<T> x) { return gelu_tanh(x); });
    case Activation::Identity: return body([](Pack<T> x) { return Curve<T>{x, Pack<T>(1)}; });
  }
}

/// `value` may be null.
template <class T>
[[gnu::noinline]] void activate_row(Activation function, const T* x, const T* value, T* y, Index count) {
  with_curve<T>(function, [&](auto curve) {
    for_packs<T>(count, [=](Index c, auto lanes) {
      store(y + c, curve(load(x + c, lanes)).value * load_or(T{1}, value, c, lanes), lanes);
    });
  });
}

template <class T>
void kernel(const Launch& launch, const op::ActivationForward<T>& op) {
  launch.for_rows(op.y,
                  [&](Index r) { activate_row(op.function, op.x.row(r), op.value.row(r), op.y.row(r), op.y.cols); });
}

/// A row of x and one of `value`, or of their gradients.
template <class T>
struct GateRows {
  T* x;
  T* value;
};

/// The gradients may replace the inputs.
template <class T>
[[gnu::noinline]] void activate_row_backward(Activation function, GateRows<const T> in, const T* dy,
                                             GateRows<T> gradients, Index count) {
  with_curve<T>(function, [&](auto curve) {
    for_packs<T>(count, [=](Index c, auto lanes) {
      const Curve<T> f = curve(load(in.x + c, lanes));
      const Pack<T> incoming = load(dy + c, lanes);
      store(gradients.x + c, incoming * f.slope * load_or(T{1}, in.value, c, lanes), lanes);
      if (gradients.value != nullptr) store(gradients.value + c, incoming * f.value, lanes);
    });
  });
}

template <class T>
void kernel(const Launch& launch, const op::ActivationBackward<T>& op) {
  launch.for_rows(op.dx, [&](Index r) {
    activate_row_backward<T>(op.function, {op.x.row(r), op.value.row(r)}, op.dy.row(r),
                             {op.dx.row(r), op.dvalue.row(r)}, op.x.cols);
  });
}

}  // namespace canon::detail::inline CANON_ISA
