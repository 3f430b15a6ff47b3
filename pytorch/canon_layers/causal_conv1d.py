"""The two functions of Dao-AILab's causal-conv1d, with its arguments. They take any number of taps, and no residual."""

import torch
from torch import Tensor

from ._arguments import check_integers, check_shape, masked
from ._sequences import last_inputs, offsets_of
from .functional import canon, canon_update


def causal_conv1d_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    seq_idx: Tensor | None = None,
    initial_states: Tensor | None = None,
    return_final_states: bool = False,
    final_states_out: Tensor | None = None,
    activation: str | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """Convolves `x` of [batch, C, tokens] with `weight` of [C, K]. Gradients pass through both states.

    Args:
        seq_idx: [batch, tokens]. A new sequence starts wherever it changes, and a negative index gives the output 0.
        initial_states: [batch, C, K - 1], the inputs before `x`.
        return_final_states: also returns the last K - 1 inputs, in `final_states_out` if that is given.
    """
    check_shape("x", x, "[batch, channels, tokens]", None, None, None)
    batch, channels, _ = x.shape
    check_shape("weight", weight, "[channels, taps]", channels, None)
    kept = weight.shape[1] - 1
    for name, states in (("initial_states", initial_states), ("final_states_out", final_states_out)):
        if states is not None:
            check_shape(name, states, "[batch, channels, taps - 1]", batch, channels, kept)
    x = x.mT
    if seq_idx is not None:
        if initial_states is not None or return_final_states:
            raise ValueError("seq_idx cannot go with initial_states or return_final_states")
        y = canon(x, weight, bias, cu_seqlens=offsets_of(seq_idx, x), residual=False, activation=activation)
        return _laid_out_as(x.mT, masked(y, (seq_idx >= 0).to(y.device)).mT)

    history = None if initial_states is None else initial_states.mT
    y = _laid_out_as(x.mT, canon(x, weight, bias, history=history, residual=False, activation=activation).mT)
    if not return_final_states:
        return y
    final_states = last_inputs(x, x.new_zeros(batch, kept, channels) if history is None else history).mT
    return y, final_states if final_states_out is None else final_states_out.copy_(final_states)


def causal_conv1d_update(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    cache_seqlens: Tensor | None = None,
    conv_state_indices: Tensor | None = None,
) -> Tensor:
    """Decodes `x` of [batch, C] or [batch, C, tokens], and moves `conv_state` on in place. It has no gradient.

    Args:
        conv_state: [batch, C, L], for any L of at least K - 1, with the newest input last.
        cache_seqlens: [batch]. The state is then a ring, where input t goes to column (cache_seqlens + t) mod L.
        conv_state_indices: [batch], the rows of a larger state. A negative one gives the output 0, and writes nothing.
    """
    has_tokens = x.dim() != 2
    x = x if has_tokens else x[..., None]
    check_shape("x", x, "[batch, channels, tokens]", None, None, None)
    batch, channels, tokens = x.shape
    rows = batch if conv_state_indices is None else None
    check_shape("conv_state", conv_state, "[batch, channels, earlier tokens]", rows, channels, None)
    for name, indices in (("cache_seqlens", cache_seqlens), ("conv_state_indices", conv_state_indices)):
        if indices is not None:
            check_integers(name, indices, "[batch]", batch)

    with torch.no_grad():
        chosen = conv_state if conv_state_indices is None else conv_state[conv_state_indices.clamp(min=0)]
        in_order = chosen if cache_seqlens is None else _turned(chosen, cache_seqlens)
        y = canon_update(x.mT, in_order.mT, weight, bias, residual=False, activation=activation).mT
        if cache_seqlens is not None:
            chosen.copy_(_turned(in_order, -(cache_seqlens + tokens)))
        if conv_state_indices is not None and batch > 0:
            _write_rows(conv_state, conv_state_indices, chosen)
            y = y.masked_fill((conv_state_indices < 0)[:, None, None], 0)
    return _laid_out_as(x, y) if has_tokens else y[..., 0]


def _laid_out_as(x: Tensor, y: Tensor) -> Tensor:
    """The kernels for states and packed sequences give channels that are neighbours, whatever x has."""
    return y.contiguous() if x.stride(2) == 1 and y.stride(2) != 1 else y


def _turned(rings: Tensor, starts: Tensor) -> Tensor:
    """Each ring's columns, from its start on."""
    length = rings.shape[2]
    columns = (starts[:, None] + torch.arange(length, device=rings.device)) % length
    return rings.take_along_dim(columns[:, None], 2)


def _write_rows(states: Tensor, indices: Tensor, rows: Tensor) -> None:
    """Leaving out the negative indices would wait for the card. So each of those repeats a write that is wanted."""
    is_wanted = indices >= 0
    source = torch.where(is_wanted, torch.arange(indices.shape[0], device=indices.device), indices.argmax())
    places = indices[source].clamp(min=0)
    states[places] = torch.where(is_wanted.any(), rows[source], states[places])
