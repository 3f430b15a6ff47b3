// The operations of ops/canon_forms.hpp as cases for Kernel.
#pragma once

#include <canon/testing/kernel.hpp>

namespace canon::detail::cases {

using namespace testing;

/// One of `head_size` and `rank` is set.
struct DynamicTapsCase {
  Index rows = 0, cols = 0, taps = 4;
  Index head_size = 0, rank = 0;
  bool residual = true;
  std::vector<Index> offsets{};

  Index codes() const { return rank > 0 ? rank : cols / head_size * taps; }
  Shapes shapes() const {
    const Operand x{.rows = rows, .cols = cols};
    return {.inputs = {x, parameter(taps, cols), {.rows = rows, .cols = codes()}, parameter(rank * taps, cols)},
            .output = x};
  }
  template <class T>
  op::DynamicTaps<T> inputs(const Operands<T>& o) const {
    return {.x = o.in[0],
            .taps = o.in[1],
            .codes = o.in[2],
            .basis = o.in[3],
            .residual = residual,
            .sequences = {.offsets = offsets}};
  }
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    run(op::DynamicTapsForward<T>{.in = inputs(o), .y = o.y});
  }
  template <class T>
  void backward(const auto& run, const Operands<T>& o) const {
    run(op::DynamicTapsBackward<T>{.in = inputs(o),
                                   .dy = o.dy,
                                   .dx = o.gradient[0],
                                   .dcodes = o.gradient[2],
                                   .dtaps = o.sum[1],
                                   .dbasis = o.sum[3]});
  }
};

/// The forward pass alone, of sequences that continue random histories.
struct ContinuedDynamicTapsCase {
  DynamicTapsCase form{};
  std::vector<Index> slots{};

  Shapes shapes() const {
    Shapes all = form.shapes();
    all.state = {.rows = (std::ranges::max(slots) + 1) * (form.taps - 1), .cols = form.cols};
    return all;
  }
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    op::DynamicTaps<T> in = form.inputs(o);
    in.sequences.slots = slots;
    run(op::DynamicTapsForward<T>{.in = in, .y = o.y, .history = o.state});
  }
};

/// For float and double only, where the accumulator is the scalar.
struct ShareTapsCase {
  Index taps = 4, heads = 0, head_size = 0;

  Shapes shapes() const {
    return {.inputs = {parameter(taps, heads)}, .output = {.rows = taps, .cols = heads * head_size}};
  }
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    run(op::ShareTapsForward<T>{.taps = o.in[0], .wide = o.y});
  }
  template <class T>
  void backward(const auto& run, const Operands<T>& o) const {
    run(op::ShareTapsBackward<T>{.dwide = o.dy, .dtaps = o.sum[0]});
  }
};

}  // namespace canon::detail::cases
