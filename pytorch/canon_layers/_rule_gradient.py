"""The gradient of the gated delta rule, with those of its initial and final states.

The kernels have no gradient for a state, so where one is needed each sequence gets key_dim more tokens at each end.
Those before it have the unit vectors as keys and the initial state's rows as values, and so write that state. Those
after it have the unit vectors as queries, and so read the final one.
"""

from typing import Any

import torch
from torch import Tensor

from ._operators import keep_arguments, ops


def _with_states(
    inputs: list[Tensor], initial: Tensor | None, cu_seqlens: Tensor | None, dy: Tensor, dfinal: Tensor | None
) -> list[Tensor]:
    """Returns the gradients of q, k, v, g, beta and the initial state, for a scale of 1."""
    q, _, v, *_ = inputs
    batch, tokens, key_heads, key_dim = q.shape
    wide = torch.promote_types(q.dtype, torch.float32)

    def count(end: int) -> Tensor:
        return torch.arange(end, device=q.device)

    offsets = count(batch + 1) * tokens if cu_seqlens is None else cu_seqlens.to(q.device, torch.int64)
    sequences = offsets.shape[0] - 1
    longer_offsets = offsets + 2 * key_dim * count(sequences + 1)
    sequence_of = torch.bucketize(count(batch * tokens), offsets, right=True) - 1
    own_places = count(batch * tokens) + key_dim * (2 * sequence_of + 1)
    writing_places = longer_offsets[:-1, None] + count(key_dim)
    reading_places = longer_offsets[1:, None] - key_dim + count(key_dim)

    def lengthened(tensor: Tensor, places: Tensor | None = None, values: Tensor | None = None) -> Tensor:
        longer = tensor.new_zeros(batch * tokens + 2 * key_dim * sequences, *tensor.shape[2:], dtype=wide)
        longer[own_places] = tensor.flatten(0, 1).to(wide)
        if values is not None:
            longer[places] = values.to(wide)
        return longer[None]

    def as_tokens(state: Tensor | None) -> Tensor | None:
        return None if state is None else state.transpose(1, 2)

    units = torch.eye(key_dim, device=q.device)[:, None].expand(key_dim, key_heads, key_dim)
    gradients = ops.gated_delta_rule_backward(
        lengthened(dy, reading_places, as_tokens(dfinal)),
        lengthened(q, reading_places, units),
        lengthened(inputs[1], writing_places, units),
        lengthened(v, writing_places, as_tokens(initial)),
        lengthened(inputs[3]),
        lengthened(inputs[4], writing_places, q.new_ones(())),
        None,
        longer_offsets,
        1.0,
    )
    of_inputs = [d[0, own_places].view(x.shape).to(x.dtype) for d, x in zip(gradients, inputs, strict=True)]
    return [*of_inputs, gradients[2][0, writing_places].transpose(1, 2)]


def _keep(ctx: Any, inputs: tuple[object, ...], output: object) -> None:
    keep_arguments(ctx, inputs, output)
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, dy: Tensor | None, dfinal: Tensor | None) -> tuple[Tensor | None, ...]:
    *inputs, initial, cu_seqlens = ctx.saved_tensors
    (scale,) = ctx.settings
    dy = torch.zeros_like(inputs[2]) if dy is None else dy
    if dfinal is None and not ctx.needs_input_grad[len(inputs)]:
        gradients = ops.gated_delta_rule_backward(dy, *inputs, initial, cu_seqlens, scale)
    else:
        gradients = _with_states(inputs, initial, cu_seqlens, dy * scale, dfinal)
    return tuple(gradients[i] if needed else None for i, needed in enumerate(ctx.needs_input_grad))


torch.library.register_autograd("canon_layers::gated_delta_rule_forward", _backward, setup_context=_keep)
