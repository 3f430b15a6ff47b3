// The fusions as cases. Each runs as one operation, or with `fused` false as its parts.
#pragma once

#include <canon/core/hide_macros.inc>

#include <canon/testing/cases.hpp>

namespace canon::testing {

/// Input 0 is x, 1 the taps and 2 the bias. Input 3 and its gradient are the scratch between the parts.
struct FusionCase {
  CanonCase canon;    ///< The convolution, whose sizes are those of the whole case.
  bool fused = true;  ///< False runs the parts one after another.

  /// Canon's shapes with this output, and with the scratch as input 3.
  Shapes shapes_with(Operand output) const {
    Shapes shapes = canon.shapes();
    shapes.inputs.push_back({.rows = canon.rows, .cols = canon.cols, .scratch = true});
    shapes.output = output;
    return shapes;
  }
  /// Passes `run` the fusion or its parts, as `fused` says.
  void dispatch(const auto& run, const auto& fusion) const { fused ? run(fusion) : fusion.unfused(run); }

  /// The Canon part, from `x` to `y`.
  template <class T>
  op::CanonForward<T> conv(const Operands<T>& o, View<T> x, View<T> y) const {
    return {x, o.in[1], y, o.state, o.in[2], canon.residual, canon.silu, {canon.offsets, canon.slots}};
  }
  /// Its backward pass, from `dy` to `dx`.
  template <class T>
  op::CanonBackward<T> conv_backward(const Operands<T>& o, View<T> x, View<T> dy, View<T> dx) const {
    return {.x = x,
            .taps = o.in[1],
            .dy = dy,
            .dx = dx,
            .dtaps = o.sum[1],
            .history = o.state,
            .bias = o.in[2],
            .residual = canon.residual,
            .silu = canon.silu,
            .sequences = {canon.offsets, canon.slots},
            .dbias = o.sum[2],
            .dhistory = o.dstate};
  }
};

/// op::NormCanonForward and op::NormCanonBackward.
struct NormCanonCase : FusionCase {
  /// Input 4 is the norm's gain.
  Shapes shapes() const {
    Shapes shapes = shapes_with({canon.rows, canon.cols});
    shapes.inputs.push_back(parameter(1, canon.cols));
    return shapes;
  }
  ///@{
  /// Passes `run` the operation of that pass, on the operands.
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    dispatch(run, op::NormCanonForward<T>{{o.in[0], o.in[4], o.in[3]}, conv(o, o.in[3], o.y)});
  }
  template <class T>
  void backward(const auto& run, const Operands<T>& o) const {
    dispatch(run, op::NormCanonBackward<T>{{o.in[0], o.in[4], o.in[3]},
                                           conv_backward(o, o.in[3], o.dy, o.gradient[3]),
                                           {o.in[0], o.in[4], o.gradient[3], o.gradient[0], o.sum[4]}});
  }
  ///@}
};

/// op::CanonRotateForward and op::CanonRotateBackward.
struct CanonRotateCase : FusionCase {
  op::QkRotation rotation;  ///< Its heads must fit in Canon's channels.

  /// Canon's own, since rotating in place needs no scratch.
  Shapes shapes() const { return canon.shapes(); }
  ///@{
  /// Passes `run` the operation of that pass, on the operands.
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    dispatch(run, op::CanonRotateForward<T>{conv(o, o.in[0], o.y), rotation});
  }
  template <class T>
  void backward(const auto& run, const Operands<T>& o) const {
    dispatch(run, op::CanonRotateBackward<T>{o.dy, rotation, conv_backward(o, o.in[0], o.dy, o.gradient[0])});
  }
  ///@}
};

/// op::CanonGateForward and op::CanonGateBackward. The backward pass takes no history.
struct CanonGateCase : FusionCase {
  Activation function = Activation::Silu;  ///< What the first half of Canon's channels goes through.

  /// The output is half as wide as x.
  Shapes shapes() const { return shapes_with({canon.rows, canon.cols / 2}); }
  /// The left half of a view's columns for 0, and the right half for 1.
  static auto half(auto view, Index which) { return view.columns(which * view.cols / 2, view.cols / 2); }
  ///@{
  /// Passes `run` the operation of that pass, on the operands.
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    dispatch(run,
             op::CanonGateForward<T>{conv(o, o.in[0], o.in[3]), {half(o.in[3], 0), half(o.in[3], 1), o.y, function}});
  }
  template <class T>
  void backward(const auto& run, const Operands<T>& o) const {
    require(!canon.history, "CanonGateCase: the backward pass of this fusion takes no history");
    const View<T> du = o.gradient[3];
    dispatch(run,
             op::CanonGateBackward<T>{conv(o, o.in[0], o.in[3]),
                                      {half(o.in[3], 0), half(o.in[3], 1), o.dy, half(du, 0), half(du, 1), function},
                                      conv_backward(o, o.in[0], du, o.gradient[0])});
  }
  ///@}
};

}  // namespace canon::testing

#include <canon/core/restore_macros.inc>
