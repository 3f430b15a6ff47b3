"""One matrix product beside oneDNN's, as PyTorch ships it, on one thread."""

import time
from collections.abc import Iterator
from functools import partial

import torch
from common import Row, bench, in_turn, say
from torch import Tensor

ROWS, INPUTS, OUTPUTS = 1024, 512, 2752
SHAPE = f"{ROWS}x{INPUTS}x{OUTPUTS}"


def our_ms(name: str) -> float:
    return bench(f"^product/{name}/{SHAPE}", 1)[f"product/{name}/{SHAPE}"][0]["median_ms"]


def their_ms(x: Tensor, packed: Tensor) -> float:
    times = []
    for _ in range(21):
        start = time.perf_counter()
        torch.ops.mkldnn._linear_pointwise(x, packed, None, "none", [], "")
        times.append(time.perf_counter() - start)
    return 1e3 * sorted(times)[10]


def rows(rounds: int) -> Iterator[Row]:
    """oneDNN's weights are packed ahead, and in bf16 its input and output are bf16 too. canon's are floats."""
    say("oneDNN")
    torch.set_num_threads(1)
    types = {"f32": torch.float32} | ({"bf16": torch.bfloat16} if torch.ops.mkldnn._is_mkldnn_bf16_supported() else {})
    for name, dtype in types.items():
        x = torch.rand(ROWS, INPUTS, dtype=dtype)
        packed = torch.ops.mkldnn._reorder_linear_weight(torch.rand(OUTPUTS, INPUTS, dtype=dtype), ROWS)
        ratios, ours, theirs = in_turn(rounds, partial(our_ms, name), partial(their_ms, x, packed))
        megaflops = 2e-6 * ROWS * INPUTS * OUTPUTS
        detail = f"{megaflops / ours:.0f} GFLOP/s; oneDNN {megaflops / theirs:.0f}"
        yield Row(f"product, {SHAPE}, {name}: speed over oneDNN", ratios, detail)
