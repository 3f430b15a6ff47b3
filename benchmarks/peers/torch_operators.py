"""The operators of canon_layers beside PyTorch's own ways to convolve, and their cost in a compiled training step."""

import argparse
import gc
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import canon_layers.functional as ours
import torch
import torch_model
from common import Row, say, thread_count
from torch import Tensor
from torch.nn import functional
from torch_model import EPS, Weights

from pytorch import MEDIUM, Step

SHAPES = ((8192, 2048), (3000, 6144), (2048, 11264), (1024, 2752))
TYPES = {"f32": torch.float32, "bf16": torch.bfloat16}


def in_turn(rounds: int, works: Sequence[Callable[[], object]]) -> list[list[float]]:
    """The milliseconds of each work in each round, after one round that does not count."""

    def milliseconds(work: Callable[[], object]) -> float:
        start = time.perf_counter()
        work()
        return 1e3 * (time.perf_counter() - start)

    gc.collect()  # Compiling leaves enough garbage to stall a round for a second.
    times = [[milliseconds(work) for work in works] for _ in range(1 + rounds)][1:]
    return [list(column) for column in zip(*times, strict=True)]


def shifted_sums(x: Tensor, weight: Tensor) -> Tensor:
    return torch_model.canon(x, weight.T.contiguous())


def shifted_sums_channels_first(x: Tensor, weight: Tensor) -> Tensor:
    padded = functional.pad(x.mT, (3, 0))
    return (x.mT + sum(weight[:, j, None] * padded[..., j : j + x.shape[1]] for j in range(4))).mT


def conv1d(x: Tensor, weight: Tensor) -> Tensor:
    return x + functional.conv1d(x.mT, weight[:, None], padding=3, groups=len(weight))[..., : x.shape[1]].mT


def convolution_row(dtype: str, tokens: int, channels: int, channels_first: bool, rounds: int) -> Row:
    x, dy = torch.randn(2, 1, channels, tokens).mT if channels_first else torch.randn(2, 1, tokens, channels)
    x, dy, weight = (tensor.to(TYPES[dtype]) for tensor in (x, dy, torch.rand(channels, 4) - 0.5))
    inputs = x.requires_grad_(), weight.requires_grad_()

    def both_passes(form: Callable[..., Tensor]) -> list[Tensor]:
        y = form(*inputs)
        return [y, *torch.autograd.grad(y, inputs, dy)]

    torch.compiler.reset()
    compiled = torch.compile(shifted_sums_channels_first if channels_first else shifted_sums, dynamic=False)
    works = [partial(both_passes, form) for form in (ours.canon, compiled, conv1d)]
    for actual, expected in zip(works[0](), works[1](), strict=True):
        if not (actual - expected).abs().max() <= max(4 * torch.finfo(x.dtype).eps, 1e-4) * expected.abs().max():
            raise SystemExit(f"the operator and the shifted sums differ in {dtype}")
    mine, sums, builtin = in_turn(rounds, works)
    ratios = [min(a, b) / own for own, a, b in zip(mine, sums, builtin, strict=True)]
    detail = "{:.1f} ms; compiled shifted sums {:.1f}, Conv1d {:.1f}".format(
        *map(statistics.median, (mine, sums, builtin))
    )
    layout = "channels first" if channels_first else "channels last"
    return Row(f"{tokens}×{channels}, {dtype}, {layout}: speed over the faster peer", ratios, detail)


def fused_block(weights: Weights, table: Tensor, x: Tensor) -> Tensor:
    """torch_model.block, with Canon at each site in one of the fusions."""
    heads, head_dim = MEDIUM.heads, 2 * table.shape[-1]
    h = ours.norm_canon(x, weights["input_layernorm"], weights["canonA"].T, eps=EPS)
    h = functional.linear(h, weights["self_attn.qkv"])
    h = ours.canon_rotate(h, weights["self_attn.canonB"].T, query_heads=heads, key_heads=heads, head_dim=head_dim)
    h = torch_model.attend(*h.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4))
    x = x + functional.linear(h.transpose(1, 2).flatten(2), weights["self_attn.o_proj"])
    h = ours.norm_canon(x, weights["post_attention_layernorm"], weights["canonC"].T, eps=EPS)
    h = ours.canon_gate(functional.linear(h, weights["mlp.gate_up"]), weights["mlp.canonD"].T)
    return x + functional.linear(h, weights["mlp.down_proj"])


def plain_block(weights: Weights, table: Tensor, x: Tensor) -> Tensor:
    """The same with the bare convolution, which is what the module Canon calls."""
    return torch_model.sublayers(weights, table, x, lambda h, site: ours.canon(h, weights[site].T), torch_model.attend)


def cost_rows(dtype: str, rounds: int) -> Iterator[Row]:
    torch.compiler.reset()
    blocks = {"the bare operator": plain_block, "the fusions": fused_block, "shifted sums": torch_model.block}
    steps = {
        name: Step(MEDIUM, dtype, True, partial(torch_model.loss_of, block=block)) for name, block in blocks.items()
    }
    without = Step(MEDIUM, dtype, True, has_canon=False)
    losses = [step.backward().item() for step in steps.values()]
    if max(losses) - min(losses) > (1e-2 if dtype == "bf16" else 1e-5) * max(losses):
        raise SystemExit(f"the forms of Canon give different losses in {dtype}: {losses}")
    base, *times = in_turn(rounds, [partial(step.milliseconds, 0) for step in (without, *steps.values())])
    for name, step_times in zip(steps, times, strict=True):
        costs = [100 * (a / b - 1) for a, b in zip(step_times, base, strict=True)]
        detail = f"{statistics.median(step_times):.0f} ms, and {statistics.median(base):.0f} without Canon"
        yield Row(f"Canon-ABCD's cost in a step, {dtype}, with {name}", costs, detail, "%")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["convolution", "step"], nargs="+", default=["convolution", "step"])
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=5, metavar="N")
    parser.add_argument("--threads", type=int, choices=range(1, 1025), default=1, metavar="N")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    torch.set_flush_denormal(True)
    say(f"PyTorch {torch.__version__}, {thread_count(arguments.threads)}")
    print("| work | median (range) | detail |\n|---|---|---|")
    for dtype in TYPES if "convolution" in arguments.only else ():
        for channels_first in (False, True):
            for tokens, channels in SHAPES:
                print(convolution_row(dtype, tokens, channels, channels_first, arguments.rounds), flush=True)
    for dtype in TYPES if "step" in arguments.only else ():
        for row in cost_rows(dtype, 3 * arguments.rounds):
            print(row, flush=True)


if __name__ == "__main__":
    main()
