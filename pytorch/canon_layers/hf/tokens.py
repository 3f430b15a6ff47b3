"""Which tokens of a forward pass are padding, and where packed sequences meet."""

from typing import Any, NamedTuple

import torch
from torch.nn.attention.flex_attention import BlockMask
from transformers import Cache
from transformers.utils.import_utils import is_tracing

# An additive mask hides a key with this value or any lower one.
HIDDEN_SCORE = -1e4


class Tokens(NamedTuple):
    """The arguments of Canon that all sites of a pass share. Each is [batch, tokens], or None if it has no effect."""

    mask: torch.Tensor | None = None
    seq_idx: torch.Tensor | None = None


def padding_mask(attention_mask: Any, inputs: torch.Tensor, cache: Cache | None) -> torch.Tensor | None:
    """True for the tokens of `inputs` that are not padding. `attention_mask` is the first layer's, in any form."""
    if attention_mask is None:
        return None
    batch, count = inputs.shape[:2]
    is_blocks = isinstance(attention_mask, BlockMask)
    device = attention_mask.kv_indices.device if is_blocks else attention_mask.device
    queries = torch.arange(count, device=device)
    past = 0 if cache is None else cache.get_query_offset()
    past = past.to(device) if isinstance(past, torch.Tensor) else past

    if len(attention_mask.shape) == 2:
        # It may run on to the end of a static cache, or have lost the tokens that have left a sliding window.
        real = attention_mask[:, torch.minimum(queries + past, queries + attention_mask.shape[1] - count)] != 0
    else:
        # This is what `generate` passes with a static cache. Padding is what does not attend to itself.
        keys = queries + past - (0 if cache is None else cache.get_mask_sizes(count, 0)[1])
        if is_blocks:
            rows = torch.arange(batch, device=device)[:, None]
            real = attention_mask.mask_mod(rows, torch.zeros_like(rows), queries, keys)
        else:
            own = attention_mask[:, 0, queries, keys]
            real = own.float() > HIDDEN_SCORE if own.is_floating_point() else own != 0
    if not is_tracing(real) and real.all():
        return None
    return real.to(inputs.device).expand(batch, count)


def sequence_indices(
    position_ids: torch.Tensor | None, inputs: torch.Tensor, mask: torch.Tensor | None
) -> torch.Tensor | None:
    """Numbers the sequences that are packed in each row. One starts wherever the positions do not count up by one."""
    batch, count = inputs.shape[:2]
    if position_ids is None or count <= 1:
        return None
    positions = position_ids.to(inputs.device).expand(batch, count)
    starts = positions[:, 1:] != positions[:, :-1] + 1
    if mask is not None:  # The positions of padding mean nothing.
        starts = mask[:, 1:] & torch.where(mask[:, :-1], starts, positions[:, 1:] == 0)
    if not is_tracing(starts) and not starts.any():
        return None
    return torch.nn.functional.pad(starts.cumsum(1, dtype=torch.int32), (1, 0))
