"""Times the work of bench_gpu in PyTorch, and in causal-conv1d and flash-linear-attention where those are installed.

Every form is checked before it is timed, and one that fails does not stop the others. The timer is that of bench_gpu:
CUDA events, the median of 21 runs, each after a flush of the cache.
"""

import argparse
import importlib
import importlib.util
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

Form = Callable[..., Tensor]


@dataclass
class Peer:
    label: str
    form: Form
    reference: Form  # The same in plain operations, for inputs in double.
    make_inputs: Callable[[], list[Tensor]]
    checked_tokens: int | None = None  # A slow reference gets only the first few, which is enough for causal work.


def shifted_sums(x: Tensor, taps: Tensor) -> Tensor:
    """x is [1, tokens, channels] and taps is [channels, 4]."""
    padded = functional.pad(x, (0, 0, 3, 0))
    return x + sum(taps[:, j] * padded[:, j : j + x.shape[1]] for j in range(4))


def conv1d(x: Tensor, taps: Tensor) -> Tensor:
    mixed = functional.conv1d(x.transpose(1, 2), taps[:, None], padding=3, groups=len(taps))
    return x + mixed[..., : x.shape[1]].transpose(1, 2)


def canon_forms(device: str) -> dict[str, Form]:
    found: dict[str, Form] = {"conv1d": conv1d, "compiled sums": torch.compile(shifted_sums, dynamic=False)}
    if device == "cuda" and importlib.util.find_spec("causal_conv1d") is not None:
        kernel = importlib.import_module("causal_conv1d").causal_conv1d_fn
        found["causal-conv1d"] = lambda x, taps: x + kernel(x.transpose(1, 2), taps).transpose(1, 2)
    return found


def microseconds(work: Callable[[], object], flush: Tensor) -> float:
    def once() -> float:
        flush.zero_()
        if not flush.is_cuda:
            begin = time.perf_counter()
            work()
            return 1e6 * (time.perf_counter() - begin)
        start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        work()
        stop.record()
        stop.synchronize()
        return 1e3 * float(start.elapsed_time(stop))

    return statistics.median([once() for _ in range(24)][3:])


def canon_peers(device: str, tokens: int, widths: list[int]) -> Iterator[Peer]:
    """Each takes channels-last input, and adds the residual."""

    def inputs(width: int, dtype: torch.dtype) -> list[Tensor]:
        x = torch.randn(1, tokens, width, device=device, dtype=dtype)
        return [x, torch.rand(width, 4, device=device, dtype=dtype) - 0.5]

    for name, form in canon_forms(device).items():
        for dtype in (torch.bfloat16, torch.float32):
            for width in widths:
                label = f"{name}/{str(dtype).removeprefix('torch.')}/{tokens}x{width}"
                yield Peer(label, form, shifted_sums, partial(inputs, width, dtype))


def fused_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Each is [1, tokens, heads, size]."""
    q, k, v = (tensor.transpose(1, 2) for tensor in (q, k, v))
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)


def plain_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    scores = torch.einsum("bthc,bshc->bhts", q, k) / q.shape[-1] ** 0.5
    future = torch.ones_like(scores[0, 0], dtype=torch.bool).triu(1)
    return torch.einsum("bhts,bshc->bthc", scores.masked_fill(future, -torch.inf).softmax(-1), v)


def attention_peers(device: str, tokens: int, heads: int, size: int) -> Iterator[Peer]:
    def inputs(shape: tuple[int, int]) -> list[Tensor]:
        return [torch.randn(1, tokens, *shape, device=device, dtype=torch.bfloat16) for _ in "qkv"]

    for shape in ((2 * heads, size // 2), (heads, size)):
        label = f"scaled_dot_product_attention/{tokens}x{shape[0]}x{shape[1]}"
        yield Peer(label, fused_attention, plain_attention, partial(inputs, shape), checked_tokens=1024)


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


def scan_peers(device: str, tokens: int, heads: int, size: int) -> Iterator[Peer]:
    def inputs(delta_rule: bool) -> list[Tensor]:
        uniform = partial(torch.rand, 1, tokens, heads, device=device, dtype=torch.bfloat16)
        q, k, v = uniform(size) - 0.5, functional.normalize(uniform(size) - 0.5, dim=-1), uniform(2 * size) - 0.5
        return [q, k, v, -0.2 * uniform(), uniform()] if delta_rule else [q, k, v, -0.2 * uniform(size)]

    def chunked(name: str, *tensors: Tensor) -> Tensor:
        output, _final_state = getattr(importlib.import_module(f"fla.ops.{name}"), f"chunk_{name}")(*tensors)
        return output

    if importlib.util.find_spec("fla") is None:
        print("flash-linear-attention is not installed, so the scans have no peer")
        return
    for name in ("gla", "gated_delta_rule"):
        label = f"fla/{name}/{tokens}x{heads}x{size}x{2 * size}"
        yield Peer(label, partial(chunked, name), plain_scan, partial(inputs, name != "gla"), checked_tokens=256)


def measure(peer: Peer, flush: Tensor) -> str:
    inputs = [tensor.requires_grad_() for tensor in peer.make_inputs()]
    y = peer.form(*inputs)
    expected = peer.reference(*(tensor[:, : peer.checked_tokens].detach().double() for tensor in inputs))
    # cuDNN may run float32 in TF32, which rounds as float16 does.
    bound = 4 * max(torch.finfo(y.dtype).eps, 2**-10) * expected.abs().max()
    if not (y[:, : peer.checked_tokens] - expected).abs().max() <= bound:
        raise ValueError("wrong output")
    copy = microseconds(partial(torch.empty_like(y).copy_, y.detach()), flush)
    forward = microseconds(partial(peer.form, *inputs), flush)
    backward = microseconds(partial(torch.autograd.grad, y, inputs, torch.randn_like(y), retain_graph=True), flush)
    return f"{forward:>12.1f}{100 * copy / forward:>8.1f}{backward:>13.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--smoke", action="store_true", help="one tiny size on the CPU, to show that this script works")
    smoke = parser.parse_args().smoke
    device, tokens, widths = ("cpu", 16, [8]) if smoke else ("cuda", 4096, [2048, 6144, 11264])
    heads, size = (2, 8) if smoke else (16, 128)
    flush = torch.empty(64 if smoke else 256 << 20, dtype=torch.uint8, device=device)

    print(f"{'PyTorch ' + torch.__version__:<44}{'forward_us':>12}{'%copy':>8}{'backward_us':>13}")
    # Those that compile nothing come first, in case the time runs out.
    peers = [
        *attention_peers(device, tokens, heads, size),
        *canon_peers(device, tokens, widths),
        *scan_peers(device, tokens, heads, size),
    ]
    failures = 0
    for peer in peers:
        try:
            print(f"{peer.label:<44}{measure(peer, flush)}", flush=True)
        except Exception as error:  # Compilers and other packages' kernels raise many types.
            print(f"{peer.label:<44}failed: {error!r}", flush=True)
            failures += 1
    raise SystemExit(1 if failures else 0)


if __name__ == "__main__":
    main()
