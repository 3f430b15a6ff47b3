"""The operators of canon_layers, on the work that gpu_kernels.py gives their peers."""

import importlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from gpu_kernels import canon_peers, measure, scan_peer, shifted_sums
from gpu_timer import Job, Timer
from torch import Tensor
from torch.nn import functional
from torch_model import EPS, Size, norm, rope_table, rotate

WHO = "canon_layers"


def jobs(timer: Timer) -> Iterator[tuple[str, Job]]:
    layers, sizes = importlib.import_module(WHO), timer.sizes  # The other parts of gpu.py run without it.
    ours, heads = layers.functional, sizes.width // sizes.head_dim
    a, b, d = canon_peers(sizes, WHO, lambda taps, x: ours.canon(x, taps))
    gain = torch.ones(sizes.width, device=sizes.device, dtype=torch.bfloat16)
    table = rope_table(Size("", sizes.width, heads, sizes.mlp, 1, sizes.tokens)).to(sizes.device)

    def channels_first() -> list[Tensor]:
        taps, x = a.make_inputs()
        return [taps, x.mT.contiguous().mT]

    def rotated(taps: Tensor, x: Tensor) -> Tensor:
        q, k, v = shifted_sums(taps, x).unflatten(-1, (3, heads, -1)).unbind(2)
        return torch.stack([rotate(q, table[:, :, None]), rotate(k, table[:, :, None]), v], 2).flatten(2)

    def gated(taps: Tensor, x: Tensor) -> Tensor:
        gates, values = shifted_sums(taps, x).chunk(2, -1)
        return functional.silu(gates) * values

    rotation = {"query_heads": heads, "key_heads": heads, "head_dim": sizes.head_dim}
    for peer in [
        a,
        b,
        d,
        replace(a, work="canon_a/channels_first", make_inputs=channels_first),
        replace(
            a,
            work="norm_canon",
            form=lambda taps, x: ours.norm_canon(x, gain, taps, eps=EPS),
            reference=lambda taps, x: shifted_sums(taps, norm(x, gain.double())),
        ),
        replace(b, work="canon_rope", form=lambda taps, x: ours.canon_rotate(x, taps, **rotation), reference=rotated),
        replace(
            d, work="canon_gate", form=lambda taps, x: ours.canon_gate(x, taps), reference=gated, passes=(1.5, 2.5)
        ),
        replace(scan_peer(sizes, "gdn"), who=WHO, form=lambda *inputs: layers.chunk_gated_delta_rule(*inputs)[0]),
    ]:
        yield f"{WHO}: {peer.work}", partial(measure, peer, timer)
