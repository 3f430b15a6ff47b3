"""The Canon layer."""

from typing import Any

import torch
from torch import Tensor, nn

from . import functional
from ._arguments import check_packed, check_shape, is_silu, masked
from ._sequences import offsets_of


class Canon(nn.Module):
    """A causal convolution with a residual, on [batch, tokens, hidden_size].

    `weight` is [hidden_size, 1, kernel_size], with the oldest tap first, as in the authors' checkpoints. It is not an
    nn.Conv1d, so that code which initialises those leaves it alone.
    """

    def __init__(
        self,
        hidden_size: int,
        kernel_size: int = 4,
        bias: bool = False,
        activation: str | None = None,
        residual: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if hidden_size < 1 or kernel_size < 1:
            raise ValueError(f"hidden_size is {hidden_size} and kernel_size {kernel_size}, but both must be positive")
        self.hidden_size, self.kernel_size, self.residual = hidden_size, kernel_size, residual
        self.activation = "silu" if is_silu(activation) else None
        self.weight = nn.Parameter(torch.empty(hidden_size, 1, kernel_size, device=device, dtype=dtype))
        self.bias = nn.Parameter(torch.empty(hidden_size, device=device, dtype=dtype)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """The authors' values: each tap is uniform within ±1/√kernel_size. A bias starts at zero."""
        bound = self.kernel_size**-0.5
        nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def new_cache(self, sequences: int, dtype: torch.dtype | None = None) -> Tensor:
        """Zeros of [sequences, hidden_size, kernel_size - 1], in the layout that decodes fastest."""
        return self.weight.new_zeros(sequences, self.kernel_size - 1, self.hidden_size, dtype=dtype).mT

    def forward(
        self,
        x: Tensor,
        mask: Tensor | None = None,
        cache: Tensor | None = None,
        cu_seqlens: Tensor | None = None,
        seq_idx: Tensor | None = None,
    ) -> Tensor:
        """
        Args:
            mask: [batch, tokens], and zero for padding, whose inputs then count as zeros.
            cache: each sequence's latest inputs, as from new_cache, or with more columns. It is moved on in place.
            cu_seqlens: where each sequence starts in a batch of one row, and then the number of tokens.
            seq_idx: [batch, tokens]. A new sequence starts wherever it changes.
        """
        check_shape("x", x, "[batch, tokens, hidden_size]", None, None, self.hidden_size)
        check_packed(x, cu_seqlens)
        if seq_idx is not None:
            if cu_seqlens is not None or cache is not None:
                raise ValueError("seq_idx cannot go with cu_seqlens or a cache")
            cu_seqlens = offsets_of(seq_idx, x)
        x = masked(x, mask)
        options: dict[str, Any] = {"cu_seqlens": cu_seqlens, "residual": self.residual, "activation": self.activation}
        if cache is None:
            return functional.canon(x, self.weight, self.bias, **options)
        sequences = x.shape[0] if cu_seqlens is None else cu_seqlens.numel() - 1
        check_shape("cache", cache, "[sequences, hidden_size, earlier tokens]", sequences, self.hidden_size, None)
        return functional.canon_update(x, cache.mT, self.weight, self.bias, **options)

    def extra_repr(self) -> str:
        return (
            f"{self.hidden_size}, kernel_size={self.kernel_size}, bias={self.bias is not None}, "
            f"activation={self.activation}, residual={self.residual}"
        )
