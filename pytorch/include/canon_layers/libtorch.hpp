// Canon for programs that use LibTorch. Link the CMake target canon::torch.
//
// x is [batch, tokens, C], and `weight` is [C, K] or [C, 1, K], with the oldest tap first. All but canon_update have
// gradients. Bad arguments raise canon::Error, which is a std::runtime_error.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>

namespace canon_layers {

/// What a convolution has beside its taps.
struct Options {
  std::optional<at::Tensor> bias{};  ///< [C]
  /// Where each sequence starts among the batch's tokens, and then their number. Left out, each row is a sequence.
  std::optional<at::Tensor> cu_seqlens{};
  bool residual = true;  ///< Adds x to the result, after any SiLU.
  bool silu = false;     ///< Puts the convolution through SiLU.
};

/// RoPE on queries and keys that lie side by side at the start of each token's channels.
struct Rotation {
  std::int64_t query_heads = 0, key_heads = 0, head_dim = 0;
  std::int64_t rope_dim = head_dim;  ///< How many of a head's channels turn.
  double theta = 10000;
  bool interleaved = false;  ///< Pairs neighbouring channels, and not the two halves.
};

/// y[t] = x[t] + Σ_j weight[:, j] ⊙ x[t - (K - 1) + j]. `history` is [sequences, K - 1, C]: the inputs before x.
at::Tensor canon_forward(const at::Tensor& x, const at::Tensor& weight, const Options& options = {},
                         const std::optional<at::Tensor>& history = {});

/// The same for decoding. `state` is [batch, at least K - 1, C], starts as zeros, and is moved on in place.
at::Tensor canon_update(const at::Tensor& x, const at::Tensor& state, const at::Tensor& weight,
                        const Options& options = {});

/// An RMS norm with a `gain` of [C], and then Canon.
at::Tensor norm_canon(const at::Tensor& x, const at::Tensor& gain, double eps, const at::Tensor& weight,
                      const Options& options = {});

/// Canon, and then RoPE. Each sequence starts at position 0.
at::Tensor canon_rotate(const at::Tensor& x, const at::Tensor& weight, const Rotation& rotation,
                        const Options& options = {});

/// Canon, and then silu(first half of the channels) ⊙ second half.
at::Tensor canon_gate(const at::Tensor& x, const at::Tensor& weight, const Options& options = {});

}  // namespace canon_layers
