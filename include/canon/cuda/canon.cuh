// The Canon operation: chooses between the kernels in canon/.
#pragma once

#include <canon/cuda/canon/backward.cuh>
#include <canon/cuda/canon/forward.cuh>
#include <canon/cuda/canon/simple.cuh>

namespace canon::detail::gpu {

CANON_KERNEL(canon_forward);
CANON_KERNEL(canon_step);
CANON_KERNEL(canon_backward);
CANON_KERNEL(canon_silu_forward);
CANON_KERNEL(canon_silu_step);
CANON_KERNEL(canon_silu_backward);

template <int Tokens, class Name, class SiluName, class T>
void in_tiles(const Launch& launch, Name name, SiluName silu_name, const op::CanonForward<T>& op) {
  if (!op.silu) {
    return for_forward_tiles<Tokens>(launch, name, op, op.x.cols, [=] __device__(const TokenTile& tile, Index c) {
      store_rows(op.y, Place::of(tile.sequence, tile.first), c, convolve<Tokens>(op, tile, c));
    });
  }
  for_forward_tiles<Tokens>(launch, silu_name, op, op.x.cols, [=] __device__(const TokenTile& tile, Index c) {
    const Taps<T> taps(op, c);
    const Window<T, Tokens> x = take_window<Tokens>(op, tile, c);
    store_rows(op.y, Place::of(tile.sequence, tile.first), c, make_rows<T, Tokens>([&](int r, int i) {
                 return silu(taps.forward(x, r, i)).value + (op.residual ? x[r + halo][i] : 0);
               }));
  });
}

template <class T>
void kernel(const Launch& launch, const op::CanonForward<T>& op) {
  if (!suits_registers(op)) return convolve_simply(launch, op);
  is_decoding_step(op.sequences, op.x.rows) ? in_tiles<1>(launch, canon_step, canon_silu_step, op)
                                            : in_tiles<forward_tokens>(launch, canon_forward, canon_silu_forward, op);
}

/// e = dy ⊙ silu'(u), with u computed again.
template <class T>
struct SiluGradient : StoredGradient<T> {
  static constexpr bool has_activation = true;

  __device__ __forceinline__ static Rows<T, backward_tokens> rows(const op::CanonBackward<T>& op, const Taps<T>& taps,
                                                                  const Place& place, Index /*t*/, Index c) {
    const auto x = load_rows<halo + backward_tokens>(op.x, place.moved(-halo), c);
    const auto dy = load_rows<backward_tokens>(op.dy, place, c);
    return make_rows<T, backward_tokens>(
        [&](int r, int i) { return place.has(r) ? dy[r][i] * silu(taps.forward(x, r, i)).slope : 0; });
  }
};

template <class T>
void kernel(const Launch& launch, const op::CanonBackward<T>& op) {
  const bool has_history = op.history || op.dhistory;
  // The history's gradient needs e in memory.
  launch.either(
      suits_registers(op) && !(op.silu && has_history),
      [&] {
        if (op.silu) return convolve_backward(launch, canon_silu_backward, op, SiluGradient<T>{});
        convolve_backward(launch, canon_backward, op, StoredGradient<T>{});
        if (has_history) history_backward(launch, op, op.dy);
      },
      [&] { convolve_backward_simply(launch, op); });
}

}  // namespace canon::detail::gpu
