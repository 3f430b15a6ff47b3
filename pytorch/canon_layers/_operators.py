"""Loads the operators, and tells PyTorch their gradients and the shapes of their results.

A backward operator takes the gradient of the result and then the forward one's arguments. It returns the gradients of
the first of those, in their order, and an empty tensor for one that was left out.
"""

from importlib.resources import files
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

torch.ops.load_library(str(files(__package__) / "libcanon_torch.so"))
ops = torch.ops.canon_layers
_PAIRS = ("canon", "norm_canon", "canon_rotate", "canon_gate", "gated_delta_rule")


def _refuse_cuda(reason: str) -> None:
    def kernel(*_: object) -> NoReturn:
        raise RuntimeError(f"canon_layers cannot use CUDA, because {reason}")

    for name in ["canon_update", *(f"{pair}_{part}" for pair in _PAIRS for part in ("forward", "backward"))]:
        torch.library.impl(f"canon_layers::{name}", "cuda", kernel)


_cuda_library = files(__package__) / "libcanon_torch_cuda.so"
if not _cuda_library.is_file():
    _refuse_cuda("it was built with no CUDA toolkit")
else:
    try:
        torch.ops.load_library(str(_cuda_library))
    except OSError as error:  # PyTorch may be for the CPU alone, or for another major version of CUDA.
        _refuse_cuda(f"its kernels did not load: {error.__cause__ or error}")


def call(operator: Any, *arguments: object) -> Any:
    """PyTorch would drop the tangents of forward-mode differentiation, and so give a derivative of zero."""
    if any(isinstance(value, Tensor) and unpack_dual(value).tangent is not None for value in arguments):
        raise NotImplementedError("canon_layers has no forward-mode derivatives")
    return operator.default(*arguments)


def _check_devices(x: Tensor, *arguments: object) -> None:
    """One meta tensor among the arguments brings a real call here, where it would get a result that holds no values."""
    for other in arguments:
        if isinstance(other, Tensor) and other.device != x.device and (other.is_floating_point() or other.is_meta):
            raise RuntimeError("an argument is on another device than the input")


def _like(tensor: Tensor | None, x: Tensor) -> Tensor:
    return x.new_empty(0) if tensor is None else tensor.new_empty(tensor.shape)


def _canon_result(
    x: Tensor, weight: Tensor, bias: Tensor | None, history: Tensor | None, cu_seqlens: Tensor | None, *_: object
) -> Tensor:
    """The layout follows is_channels_first in convolution.hpp."""
    _check_devices(x, weight, bias, history, cu_seqlens)
    batch, tokens, channels = x.shape
    is_plain = history is None and cu_seqlens is None
    if is_plain and tokens > 1 and channels > 1 and x.stride(1) == 1 and x.stride(2) != 1:
        return x.new_empty(batch, channels, tokens).mT
    return x.new_empty(x.shape)


def _canon_gradients(dy: Tensor, x: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    _check_devices(x, dy)
    return _canon_result(x, *arguments), *(_like(tensor, x) for tensor in arguments[:3])


def _same_shape(x: Tensor, *arguments: object) -> Tensor:
    _check_devices(x, *arguments)
    return x.new_empty(x.shape)


def _gated_shape(x: Tensor, *arguments: object) -> Tensor:
    return _same_shape(x[..., : x.shape[-1] // 2], *arguments)


def _rule_results(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    initial_state: Tensor | None,
    cu_seqlens: Tensor | None,
    scale: float,
) -> tuple[Tensor, Tensor]:
    _check_devices(q, k, v, g, beta, initial_state, cu_seqlens)
    sequences = q.shape[0] if cu_seqlens is None else cu_seqlens.shape[0] - 1
    state_type = torch.promote_types(q.dtype, torch.float32)
    return q.new_empty(v.shape), q.new_empty(sequences, v.shape[2], q.shape[3], v.shape[3], dtype=state_type)


def _register_gradient_shapes(name: str, count: int) -> None:
    def shapes(dy: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
        _check_devices(dy, *arguments)
        return tuple(_like(tensor, dy) for tensor in arguments[:count])

    torch.library.register_fake(f"canon_layers::{name}_backward", shapes)


def keep_arguments(ctx: Any, inputs: tuple[object, ...], output: object) -> None:
    """Every operator's tensors come before its other arguments."""
    tensors = [value for value in inputs if value is None or isinstance(value, Tensor)]
    ctx.save_for_backward(*tensors)
    ctx.settings = inputs[len(tensors) :]


def _register_gradient(name: str) -> None:
    operator = getattr(ops, f"{name}_backward").default

    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        arguments = (*ctx.saved_tensors, *ctx.settings)
        gradients = operator(dy, *arguments)
        return tuple(gradients[i] if needed else None for i, needed in enumerate(ctx.needs_input_grad))

    torch.library.register_autograd(f"canon_layers::{name}_forward", backward, setup_context=keep_arguments)


def _no_second_derivative(*_: object) -> NoReturn:
    raise NotImplementedError("canon_layers has no second derivatives")


torch.library.register_fake("canon_layers::canon_forward", _canon_result)
torch.library.register_fake("canon_layers::canon_backward", _canon_gradients)
torch.library.register_fake("canon_layers::canon_update", _same_shape)
torch.library.register_fake("canon_layers::norm_canon_forward", _same_shape)
torch.library.register_fake("canon_layers::canon_rotate_forward", _same_shape)
torch.library.register_fake("canon_layers::canon_gate_forward", _gated_shape)
torch.library.register_fake("canon_layers::gated_delta_rule_forward", _rule_results)
for _name, _count in {"norm_canon": 4, "canon_rotate": 3, "canon_gate": 3, "gated_delta_rule": 5}.items():
    _register_gradient_shapes(_name, _count)
for _name in ("canon", "norm_canon", "canon_rotate", "canon_gate"):  # The rule's is in _rule_gradient.py.
    _register_gradient(_name)
for _name in _PAIRS:
    torch.library.register_autograd(f"canon_layers::{_name}_backward", _no_second_derivative)
