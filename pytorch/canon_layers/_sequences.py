"""Where packed sequences start and end. No shape here depends on a tensor's values, so it all compiles."""

import torch
from torch import Tensor

from ._arguments import check_integers


def offsets_of(seq_idx: Tensor, x: Tensor) -> Tensor:
    """Offsets into the batch's tokens, for a new sequence in each row and wherever the index changes.

    There is one for each token. Those of tokens that start nothing repeat the one before, which is an empty sequence.
    """
    check_integers("seq_idx", seq_idx, "[batch, tokens]", *x.shape[:2])
    starts = torch.diff(seq_idx, prepend=seq_idx[:, :1] - 1) != 0
    places = torch.arange(seq_idx.numel(), device=seq_idx.device)
    return torch.nn.functional.pad((places * starts.flatten()).cummax(0).values, (0, 1), value=seq_idx.numel())


def last_inputs(x: Tensor, before: Tensor, cu_seqlens: Tensor | None = None) -> Tensor:
    """The last L inputs of each sequence of x. `before` is [sequences, L, C], and has those that came earlier."""
    kept, tokens = before.shape[1], x.shape[1]
    if cu_seqlens is None or tokens == 0:
        return torch.cat([before[:, tokens:], x[:, max(tokens - kept, 0) :].to(before.dtype)], 1)
    offsets = cu_seqlens.to(x.device)
    rows = offsets[1:, None] + torch.arange(-kept, 0, device=x.device)
    steps = (rows - offsets[:-1, None])[..., None]  # From the start of the sequence.
    earlier = before.take_along_dim((steps + kept).clamp(max=kept - 1), 1)
    return torch.where(steps >= 0, x.flatten(0, 1)[rows.clamp(min=0)].to(before.dtype), earlier)
