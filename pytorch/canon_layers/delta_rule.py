"""The gated delta rule, with the arguments of flash-linear-attention."""

import torch
from torch import Tensor

from . import _rule_gradient  # noqa: F401 (It registers the gradient.)
from ._arguments import check_packed, check_shape, refuse
from ._operators import call, ops


def chunk_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    chunk_indices: Tensor | None = None,
    cp_context: object = None,
    *,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    **kwargs: object,
) -> tuple[Tensor, Tensor | None]:
    """Returns the outputs, and the final state if it is asked for. Each head takes these steps for a token:

        S = exp(g) S        S = S + k (beta (v - Sᵀ k))ᵀ        output = scale · Sᵀ q

    Args:
        q, k: [batch, tokens, H, n].
        v: [batch, tokens, H', m], where each head of q and k serves H' / H neighbours.
        g, beta: [batch, tokens, H']. The log-decay `g` must not be positive.
        scale: by default 1/√n.
        initial_state: [sequences, H', n, m], or with `state_v_first` [sequences, H', m, n]. The final one is float32.
        use_qk_l2norm_in_kernel: first gives each head of q and k the length 1.
        use_beta_sigmoid_in_kernel: puts `beta` through a sigmoid, which `allow_neg_eigval` doubles.
        cu_seqlens: where each sequence starts in a batch of one row, and then the number of tokens.
        cu_seqlens_cpu: a copy of `cu_seqlens`, which saves waiting for the card.
        chunk_indices: follows from `cu_seqlens`, and is not read.
        cp_context: not supported.
        use_gate_in_kernel: takes -exp(A_log) · softplus(g + dt_bias) as the log-decay.
    """
    refuse("chunk_gated_delta_rule", {"cp_context": cp_context, **kwargs})
    check_shape("q", q, "[batch, tokens, heads, key_dim]", None, None, None, None)
    check_packed(q, cu_seqlens)
    if use_qk_l2norm_in_kernel:
        q, k = _unit_length(q), _unit_length(k)
    if use_beta_sigmoid_in_kernel:
        beta = _widened(beta).sigmoid() * (2 if allow_neg_eigval else 1)
    elif allow_neg_eigval:
        raise ValueError("allow_neg_eigval needs use_beta_sigmoid_in_kernel")
    if use_gate_in_kernel:
        if A_log is None:
            raise ValueError("use_gate_in_kernel needs A_log")
        g = -_widened(A_log).exp() * torch.nn.functional.softplus(_widened(g) + (0 if dt_bias is None else dt_bias))
    if state_v_first and initial_state is not None:
        initial_state = initial_state.mT

    offsets = cu_seqlens if cu_seqlens_cpu is None else cu_seqlens_cpu
    scale = q.shape[3] ** -0.5 if scale is None else scale
    y, state = call(ops.gated_delta_rule_forward, q, k, v, g, beta, initial_state, offsets, scale)
    if not output_final_state:
        return y, None
    return y, state.mT.contiguous() if state_v_first else state


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _unit_length(x: Tensor) -> Tensor:
    if not x.is_floating_point():
        raise TypeError(f"q and k must have a floating-point type, not {x.dtype}")
    wide = _widened(x)
    return (wide * torch.rsqrt(wide.square().sum(-1, keepdim=True) + 1e-6)).to(x.dtype)
