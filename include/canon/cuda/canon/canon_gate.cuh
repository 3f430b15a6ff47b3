// Canon-D, then the gate, in one kernel each way.
#pragma once

#include <canon/cuda/activation.cuh>
#include <canon/cuda/canon.cuh>
#include <canon/ops/fusions.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(canon_gate_forward);
CANON_KERNEL(canon_gate_step);
CANON_KERNEL(canon_gate_backward);

/// A thread convolves a run of gates and the run of values that they multiply.
template <int Tokens, class Name, class T>
void in_tiles(const Launch& launch, Name name, const op::CanonGateForward<T>& op) {
  for_forward_tiles<Tokens>(launch, name, op.canon, op.gate.y.cols, [=] __device__(const TokenTile& tile, Index c) {
    Rows<T, Tokens> rows = convolve<Tokens>(op.canon, tile, c);
    const Rows<T, Tokens> values = convolve<Tokens>(op.canon, tile, c + op.gate.y.cols);
#pragma unroll
    for (int r = 0; r < Tokens; ++r) {
      rows[r] = Packed<T>::of(
          through_curves<widest<T>>(op.gate.function, rows[r], [&](int i, Curve f) { return f.value * values[r][i]; }));
    }
    store_rows(op.gate.y, Place::of(tile.sequence, tile.first), c, rows);
  });
}

template <class T>
void kernel(const Launch& launch, const op::CanonGateForward<T>& op) {
  launch.either(
      suits_registers(op.canon) && !op.canon.silu && allow_vectors<widest<T>>(op.gate.y) && !overwrites_input(op),
      [&] {
        is_decoding_step(op.canon.sequences, op.canon.x.rows) ? in_tiles<1>(launch, canon_gate_step, op)
                                                              : in_tiles<fused_tokens>(launch, canon_gate_forward, op);
      },
      [&] { run_unfused(launch, op); });
}

/// One lane convolves the gates again and its partner the values. They exchange those, and each finds its own e:
///
///   e_gate = dy ⊙ value ⊙ f'(gate)        e_value = dy ⊙ f(gate)
template <class T>
struct GateGradient : StoredGradient<T> {
  View<const T> dy;
  Activation function;

  __device__ Index column(const op::CanonBackward<T>& /*op*/, Index run) const {
    const PairedRun paired = PairedRun::of(run);
    return paired.pair * widest<T> < dy.cols ? paired.pair * widest<T> + paired.side * dy.cols : -1;
  }

  __device__ __forceinline__ Rows<T, backward_tokens> rows(const op::CanonBackward<T>& op, const Taps<T>& taps,
                                                           const Place& place, Index /*t*/, Index c) const {
    const bool has_gates = c < dy.cols;
    const auto x = load_rows<halo + backward_tokens>(op.x, place.moved(-halo), c);
    Rows<T, backward_tokens> e = load_rows<backward_tokens>(dy, place, has_gates ? c : c - dy.cols);
    const auto u = make_rows<T, backward_tokens>([&](int r, int i) { return taps.forward(x, r, i); });
#pragma unroll
    for (int r = 0; r < backward_tokens; ++r) {
      Packed<T> gates;
      Packed<T> partner;
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        partner.words[word] = __shfl_xor_sync(all_lanes, u[r].words[word], partner_distance);
        gates.words[word] = has_gates ? u[r].words[word] : partner.words[word];
      }
      keep_order();
      if (!place.has(r)) continue;
      e[r] = Packed<T>::of(through_curves<widest<T>>(
          function, gates, [&](int i, Curve f) { return e[r][i] * (has_gates ? partner[i] * f.slope : f.value); }));
    }
    return e;
  }
};

template <class T>
void kernel(const Launch& launch, const op::CanonGateBackward<T>& op) {
  const op::CanonBackward<T>& canon = op.canon;
  launch.either(
      suits_registers(canon) && suits_registers(op.again) && !canon.silu && !op.again.history && !canon.history &&
          !canon.dhistory && allow_vectors<widest<T>>(op.gate.dy) && !overwrites_input(op),
      [&] {
        op::CanonBackward<T> with_bias = canon;
        with_bias.bias = op.again.bias;  // The backward pass alone has no use for it, so a caller may have left it out.
        convolve_backward(launch, canon_gate_backward, with_bias, GateGradient<T>{{}, op.gate.dy, op.gate.function});
      },
      [&] { run_unfused(launch, op); });
}

}  // namespace canon::detail::gpu
