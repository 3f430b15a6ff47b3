"""Checks and conversions that several of the public functions share."""

from collections.abc import Mapping

import torch
from torch import Tensor


def is_silu(activation: str | None) -> bool:
    if activation not in (None, "silu", "swish"):
        raise NotImplementedError(f"activation is {activation!r}, but must be None, 'silu' or 'swish'")
    return activation is not None


def refuse(function: str, arguments: Mapping[str, object]) -> None:
    """Raises an error for the first of the arguments that asks for something."""
    for name, value in arguments.items():
        if value is not None and value is not False:
            raise NotImplementedError(f"{function} does not support the argument {name}")


def check_shape(name: str, tensor: Tensor, meaning: str, *sizes: int | None) -> None:
    """None stands for any size."""
    if tensor.dim() != len(sizes) or any(size is not None and size != tensor.shape[i] for i, size in enumerate(sizes)):
        expected = ", ".join("any" if size is None else str(size) for size in sizes)
        raise ValueError(f"{name} is {list(tensor.shape)}, but must be {meaning}, which is [{expected}]")


def check_integers(name: str, tensor: Tensor, meaning: str, *sizes: int | None) -> None:
    if tensor.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{name} has the type {tensor.dtype}, but must be int32 or int64")
    check_shape(name, tensor, meaning, *sizes)


def check_packed(x: Tensor, cu_seqlens: Tensor | None) -> None:
    if cu_seqlens is not None and x.shape[0] != 1:
        raise ValueError(f"with cu_seqlens the batch must have one row, but it has {x.shape[0]}")


def as_matrix(weight: Tensor) -> Tensor:
    """Takes [C, K], or Conv1d's [C, 1, K]."""
    return weight.squeeze(1) if weight.dim() == 3 else weight


def masked(x: Tensor, mask: Tensor | None) -> Tensor:
    """Zeroes the padding, even where it holds NaN."""
    if mask is None:
        return x
    check_shape("mask", mask, "[batch, tokens]", *x.shape[:2])
    return x.masked_fill((mask == 0)[..., None], 0)
