"""The peers of single operations. Every tensor is [1, tokens, ...] unless it is said to be otherwise."""

import importlib
import importlib.util
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from gpu_table import COMPILED, CONVOLUTION, DEFAULT_ATTENTION, FLA, FLASH, Figure
from gpu_timer import Job, Sizes, Timer, shape
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

Form = Callable[..., Tensor]


@dataclass
class Peer:
    who: str
    work: str
    shape: str
    form: Form
    reference: Form  # The same in plain operations, for inputs in double.
    make_inputs: Callable[[], list[Tensor]]
    checked_tokens: int | None = None  # A slow reference gets only the first few, which is enough for causal work.
    flops: tuple[float, ...] = ()  # Of each pass that is timed. Or else:
    passes: tuple[float, ...] = ()  # How many tensors of the last input's size each of them reads or writes.


def is_installed(module: str, name: str) -> bool:
    found = importlib.util.find_spec(module) is not None
    if not found:
        print(f"{name} is not installed", flush=True)
    return found


def shifted_sums(taps: Tensor, x: Tensor) -> Tensor:
    """taps is [channels, 4]."""
    padded = functional.pad(x, (0, 0, 3, 0))
    return x + sum(taps[:, j] * padded[:, j : j + x.shape[1]] for j in range(4))


def conv1d(taps: Tensor, x: Tensor) -> Tensor:
    mixed = functional.conv1d(x.transpose(1, 2), taps[:, None], padding=3, groups=len(taps))
    return x + mixed[..., : x.shape[1]].transpose(1, 2)


def causal_conv1d(taps: Tensor, x: Tensor) -> Tensor:
    return x + importlib.import_module("causal_conv1d").causal_conv1d_fn(x.transpose(1, 2), taps).transpose(1, 2)


def canon_peers(sizes: Sizes, who: str, form: Form, dtype: torch.dtype = torch.bfloat16) -> Iterator[Peer]:
    """`form` takes channels-last input, and adds the residual."""

    def inputs(width: int) -> list[Tensor]:
        taps = torch.rand(width, 4, device=sizes.device, dtype=dtype) - 0.5
        return [taps, torch.randn(1, sizes.tokens, width, device=sizes.device, dtype=dtype)]

    for site, width in (("canon_a", sizes.width), ("canon_b", 3 * sizes.width), ("canon_d", 2 * sizes.mlp)):
        work = site + "/f32" * (dtype == torch.float32)
        yield Peer(who, work, shape(sizes.tokens, width), form, shifted_sums, partial(inputs, width), passes=(2, 3))


def fused_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    q, k, v = (tensor.transpose(1, 2) for tensor in (q, k, v))
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)


def flash_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return fused_attention(q, k, v)


def plain_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """The queries are those of the last tokens."""
    scores = torch.einsum("bthc,bshc->bhts", q, k) / q.shape[-1] ** 0.5
    future = torch.ones_like(scores[0, 0], dtype=torch.bool).triu(1 + k.shape[1] - q.shape[1])
    return torch.einsum("bhts,bshc->bthc", scores.masked_fill(future, -torch.inf).softmax(-1), v)


def fused_decoding(q: Tensor, k: Tensor, v: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Stores one token at the end of the caches, which are [1, heads, tokens, size], and attends to all of them."""
    keys[:, :, -1], values[:, :, -1] = k[:, 0], v[:, 0]
    return functional.scaled_dot_product_attention(q.transpose(1, 2), keys, values).transpose(1, 2)


def plain_decoding(q: Tensor, k: Tensor, v: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    k, v = (torch.cat([cache.transpose(1, 2)[:, :-1], new], 1) for cache, new in ((keys, k), (values, v)))
    return plain_attention(q, k, v)


def attention_peers(sizes: Sizes, work: str, size: int) -> Iterator[Peer]:
    tokens, heads = sizes.tokens, sizes.width // size
    dimensions, flops = shape(tokens, heads, size), 2 * tokens**2 * sizes.width
    normal = partial(torch.randn, 1, device=sizes.device, dtype=torch.bfloat16)

    def prompt() -> list[Tensor]:
        return [normal(tokens, heads, size) for _ in "qkv"]

    def step() -> list[Tensor]:
        return [normal(1, heads, size) for _ in "qkv"] + [normal(heads, tokens, size) for _ in "kv"]

    for who, form in ((FLASH, flash_attention), (DEFAULT_ATTENTION, fused_attention)):
        yield Peer(who, work, dimensions, form, plain_attention, prompt, 1024, flops=(flops, 2.5 * flops))
    yield Peer(DEFAULT_ATTENTION, work + "/decoding", dimensions, fused_decoding, plain_decoding, step, passes=(2,))


def plain_scan(q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, beta: Tensor | None = None) -> Tensor:
    """GLA, whose decay is for each channel of the keys, or with `beta` Gated DeltaNet, whose decay is for each head."""
    state = q.new_zeros(*q.shape[2:], v.shape[-1])
    outputs = []
    for t in range(q.shape[1]):
        state = state * log_decay[0, t].exp().reshape(len(state), -1, 1)
        value = v[0, t]
        if beta is not None:
            value = beta[0, t, :, None] * (value - torch.einsum("hk,hkv->hv", k[0, t], state))
        state = state + torch.einsum("hk,hv->hkv", k[0, t], value)
        outputs.append(torch.einsum("hk,hkv->hv", q[0, t], state) / q.shape[-1] ** 0.5)
    return torch.stack(outputs)[None]


def scan_peer(sizes: Sizes, work: str) -> Peer:
    delta_rule, size = work == "gdn", 2 * sizes.head_dim
    name, heads = "gated_delta_rule" if delta_rule else "gla", sizes.width // size

    def inputs() -> list[Tensor]:
        uniform = partial(torch.rand, 1, sizes.tokens, heads, device=sizes.device, dtype=torch.bfloat16)
        q, k, v = uniform(size) - 0.5, functional.normalize(uniform(size) - 0.5, dim=-1), uniform(2 * size) - 0.5
        return [q, k, v, -0.2 * uniform(), uniform()] if delta_rule else [q, k, v, -0.2 * uniform(size)]

    def chunked(*tensors: Tensor) -> Tensor:
        output, _final_state = getattr(importlib.import_module(f"fla.ops.{name}"), f"chunk_{name}")(*tensors)
        return output

    dimensions = shape(sizes.tokens, heads, size, 2 * size)
    flops = (6 if delta_rule else 4) * sizes.tokens * heads * size * 2 * size
    return Peer(FLA, work, dimensions, chunked, plain_scan, inputs, 256, flops=(flops, 2 * flops))


def measure(peer: Peer, timer: Timer) -> Iterator[Figure]:
    has_backward = len(peer.flops or peer.passes) > 1
    inputs = [tensor.requires_grad_(has_backward) for tensor in peer.make_inputs()]
    expected = peer.reference(*(tensor[:, : peer.checked_tokens].detach().double() for tensor in inputs))
    y = peer.form(*inputs)
    # cuDNN may run float32 in TF32, which rounds as float16 does.
    bound = 4 * max(torch.finfo(y.dtype).eps, 2**-10) * expected.abs().max()
    if not (y[:, : peer.checked_tokens] - expected).abs().max() <= bound:
        raise ValueError("wrong output")

    # Each figure is given as soon as it is known, since a peer's backward pass may fail or run out of time.
    for i, direction in enumerate(("forward", "backward") if has_backward else ("forward",)):
        backward = partial(torch.autograd.grad, y, inputs, torch.randn_like(y), retain_graph=True)
        time = timer.microseconds(partial(peer.form, *inputs) if direction == "forward" else backward)
        if peer.passes:
            rate, unit = 100 * peer.passes[i] / 2 * timer.copy_microseconds(inputs[-1].nbytes) / time, "% of copy"
        else:
            rate, unit = peer.flops[i] / time / 1e6, "TFLOP/s"
        yield Figure(peer.who, f"{peer.work}/{direction}", peer.shape, time, rate, unit)


def jobs(timer: Timer) -> Iterator[tuple[str, Job]]:
    """Those of the table come first, and among them those that compile least, in case the time runs out."""
    sizes, compiled_sums = timer.sizes, timer.compiled(shifted_sums)
    has_convolution, has_fla = is_installed("causal_conv1d", CONVOLUTION), is_installed("fla", FLA)
    peers = [
        *attention_peers(sizes, "attention", 2 * sizes.head_dim),
        *(canon_peers(sizes, CONVOLUTION, causal_conv1d) if has_convolution and sizes.device == "cuda" else []),
        *canon_peers(sizes, COMPILED, compiled_sums),
        *([scan_peer(sizes, "gdn")] if has_fla else []),
        *attention_peers(sizes, "attention/narrow_heads", sizes.head_dim),
        *canon_peers(sizes, "PyTorch's conv1d", conv1d),
        *canon_peers(sizes, COMPILED, compiled_sums, torch.float32),
        *([scan_peer(sizes, "gla")] if has_fla else []),
    ]
    for peer in peers:
        yield f"{peer.who}: {peer.work}", partial(measure, peer, timer)
