"""The ShortConvolution of flash-linear-attention, with its arguments."""

from typing import Any

import torch
from torch import Tensor, nn

from ._arguments import check_packed, check_shape, is_silu, masked, refuse
from ._sequences import last_inputs
from .functional import canon, canon_update


class ShortConvolution(nn.Conv1d):
    """A causal convolution on [batch, tokens, hidden_size], by default with SiLU.

    `backend` and `use_fast_conv1d` choose among the original's kernels, and change nothing here.
    """

    def __init__(
        self,
        hidden_size: int,
        kernel_size: int,
        bias: bool = False,
        activation: str | None = "silu",
        backend: str | None = "triton",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        use_fast_conv1d: bool | None = None,
        **kwargs: object,
    ) -> None:
        refuse("ShortConvolution", kwargs)
        super().__init__(
            hidden_size,
            hidden_size,
            kernel_size,
            groups=hidden_size,
            bias=bias,
            padding=kernel_size - 1,
            device=device,
            dtype=dtype,
        )
        self.hidden_size = hidden_size
        self.activation = activation if is_silu(activation) else None

    @property
    def state_size(self) -> int:
        """The elements of one sequence's cache."""
        return int(self.weight.numel())

    def forward(
        self,
        x: Tensor,
        residual: Tensor | None = None,
        mask: Tensor | None = None,
        cache: Tensor | None = None,
        output_final_state: bool = False,
        cu_seqlens: Tensor | None = None,
        chunk_indices: Tensor | None = None,
        cu_seqlens_cpu: Tensor | None = None,
        **kwargs: object,
    ) -> tuple[Tensor, Tensor | None]:
        """Returns the result and the new cache.

        Args:
            residual: shaped like x, and added after the activation.
            mask: [batch, tokens], and zero for padding. Unlike the original, this leaves `x` as it is.
            cache: [sequences, hidden_size, kernel_size]. With one token for each sequence it is moved on in place, and
                returned. Otherwise it is only read, and `output_final_state` asks for a new one.
            chunk_indices: follows from `cu_seqlens`, and is not read.
            cu_seqlens_cpu: a copy of `cu_seqlens`, which saves waiting for the card.
        """
        refuse("ShortConvolution", kwargs)
        check_shape("x", x, "[batch, tokens, hidden_size]", None, None, self.hidden_size)
        check_packed(x, cu_seqlens)
        if residual is not None:
            check_shape("residual", residual, "shaped like x", *x.shape)
        x = masked(x, mask)
        offsets = cu_seqlens if cu_seqlens_cpu is None else cu_seqlens_cpu
        sequences = x.shape[0] if offsets is None else offsets.numel() - 1
        cache_shape = (sequences, self.hidden_size, self.kernel_size[0])
        if cache is not None:
            check_shape("cache", cache, "[sequences, hidden_size, kernel_size]", *cache_shape)

        options: dict[str, Any] = {"cu_seqlens": offsets, "residual": False, "activation": self.activation}
        if cache is not None and x.shape[0] * x.shape[1] == sequences:
            y = canon_update(x, cache.mT, self.weight, self.bias, **options)
        else:
            y = canon(x, self.weight, self.bias, history=None if cache is None else cache.mT[:, 1:], **options)
            if output_final_state:
                before = x.new_zeros(cache_shape) if cache is None else cache
                cache = last_inputs(x, before.mT, offsets).mT.contiguous()
            else:
                cache = None
        return (y if residual is None else y + residual), cache
