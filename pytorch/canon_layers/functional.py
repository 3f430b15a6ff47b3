"""Canon and its fusions as functions.

`x` is [batch, tokens, C]. `weight` is [C, K] or [C, 1, K], with the oldest tap first, and `bias` is [C]. The result has
the type of `x`. `cu_seqlens` says where each sequence starts among the batch's tokens, and ends with their number. Left
out, each row of the batch is a sequence.
"""

import torch
from torch import Tensor

from ._arguments import as_matrix, check_shape, is_silu
from ._operators import call, ops
from ._sequences import last_inputs

__all__ = ["canon", "canon_gate", "canon_rotate", "canon_update", "norm_canon"]


def canon(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    history: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    residual: bool = True,
    activation: str | None = None,
) -> Tensor:
    """y[t] = x[t] + activation(bias + Σ_j weight[:, j] · x[t - (K - 1) + j]), where the first term is the residual.

    `history` is [sequences, K - 1, C], and holds the inputs before `x`. Left out, it is zeros.
    """
    return call(ops.canon_forward, x, as_matrix(weight), bias, history, cu_seqlens, residual, is_silu(activation))


def canon_update(
    x: Tensor,
    state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    cu_seqlens: Tensor | None = None,
    residual: bool = True,
    activation: str | None = None,
) -> Tensor:
    """Continues from `state`, and moves that on in place. No gradient passes through it.

    `state` is [sequences, L, C], for any L of at least K - 1, and holds the latest inputs with the newest last.
    """
    weight, state = as_matrix(weight), state.detach()
    learns = torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in (x, weight, bias))
    if cu_seqlens is None and not learns:
        return call(ops.canon_update, x, state, weight, bias, residual, is_silu(activation))

    check_shape("the state", state, "[sequences, earlier tokens, channels]", None, None, weight.shape[0])
    history = state[:, max(state.shape[1] - (weight.shape[-1] - 1), 0) :].clone()
    y = canon(x, weight, bias, history=history, cu_seqlens=cu_seqlens, residual=residual, activation=activation)
    state.copy_(last_inputs(x.detach(), state, cu_seqlens))
    return y


def norm_canon(
    x: Tensor,
    gain: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    eps: float = 1e-5,
    cu_seqlens: Tensor | None = None,
    residual: bool = True,
    activation: str | None = None,
) -> Tensor:
    """Canon-A or Canon-C: an RMS norm with a `gain` of [C], and then Canon."""
    silu = is_silu(activation)
    return call(ops.norm_canon_forward, x, gain, as_matrix(weight), bias, cu_seqlens, residual, silu, eps)


def canon_rotate(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    query_heads: int,
    key_heads: int,
    head_dim: int,
    rope_dim: int | None = None,
    theta: float = 10000.0,
    interleaved: bool = False,
    cu_seqlens: Tensor | None = None,
    residual: bool = True,
    activation: str | None = None,
) -> Tensor:
    """Canon-B on [queries | keys | values], and then RoPE on the queries and keys. Each sequence starts at position 0.

    The first `rope_dim` channels of a head turn, by default all. They pair as two halves, or as neighbours if they are
    `interleaved`.
    """
    rotation = (query_heads, key_heads, head_dim, head_dim if rope_dim is None else rope_dim, theta, interleaved)
    silu = is_silu(activation)
    return call(ops.canon_rotate_forward, x, as_matrix(weight), bias, cu_seqlens, residual, silu, *rotation)


def canon_gate(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    cu_seqlens: Tensor | None = None,
    residual: bool = True,
    activation: str | None = None,
) -> Tensor:
    """Canon-D on [gates | values], and then silu(gates) · values, which has half as many channels."""
    return call(ops.canon_gate_forward, x, as_matrix(weight), bias, cu_seqlens, residual, is_silu(activation))
