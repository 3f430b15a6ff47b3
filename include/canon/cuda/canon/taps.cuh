// Up to four taps in one thread's registers, and the arithmetic of both passes on 16 bytes of channels.
#pragma once

#include <canon/cuda/rows.cuh>
#include <canon/ops/canon.hpp>

namespace canon::detail::gpu {

inline constexpr int max_taps = 4;
/// The earlier tokens that an output needs, and the later ones that an input reaches.
inline constexpr int halo = max_taps - 1;

/// Whether the kernels of this folder can take a convolution.
template <class T>
bool suits_registers(const op::CanonForward<T>& op) {
  return op.taps.rows <= max_taps && allow_vectors<widest<T>>(op.x, op.taps, op.y, op.history, op.bias);
}
template <class T>
bool suits_registers(const op::CanonBackward<T>& op) {
  return op.taps.rows <= max_taps && allow_vectors<widest<T>>(op.x, op.taps, op.dy, op.dx, op.bias);
}

template <class T>
class Taps {
 public:
  /// Those from channel c of a CanonForward or a CanonBackward.
  template <class Op>
  __device__ __forceinline__ Taps(const Op& op, Index c)
      : count_(static_cast<int>(op.taps.rows)), residual_(op.residual && !op.silu ? 1 : 0) {
    bias_ = load_packed_if(static_cast<bool>(op.bias), op.bias.columns(c, 1).data);
#pragma unroll
    for (int lag = 0; lag < max_taps; ++lag) {
      by_lag_[lag] = load_packed_if(lag < count_, op.taps.row(count_ - 1 - lag) + c);
    }
  }

  /// u[r] = bias + Σ_lag tap[lag] · x[r - lag] in channel i, where `x` starts `halo` tokens before token 0.
  template <class Window>
  __device__ __forceinline__ float forward(const Window& x, int r, int i) const {
    float u = bias_[i];
#pragma unroll
    for (int lag = max_taps - 1; lag >= 0; --lag) u = add_term(u, lag, i, x[r + halo - lag][i]);
    return u;
  }

  /// dx[r] = Σ_lag tap[lag] · e[r + lag], where e is the gradient of u.
  template <class Window>
  __device__ __forceinline__ float backward(const Window& e, int r, int i) const {
    float dx = 0;
#pragma unroll
    for (int lag = 0; lag < max_taps; ++lag) dx = add_term(dx, lag, i, e[r + lag][i]);
    return dx;
  }

 private:
  /// A tap that does not exist is skipped, since zero times an infinite input would spread NaN. Without an activation
  /// the residual is part of the latest tap.
  __device__ __forceinline__ float add_term(float sum, int lag, int i, float value) const {
    if (lag == 0) return sum + (by_lag_[0][i] + residual_) * value;
    return lag < count_ ? sum + by_lag_[lag][i] * value : sum;
  }

  int count_;
  float residual_;
  Packed<T> bias_;
  Rows<T, max_taps> by_lag_;
};

}  // namespace canon::detail::gpu
