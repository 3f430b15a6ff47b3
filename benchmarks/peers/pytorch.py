"""A training step beside PyTorch's, from the same weights."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from common import Row, canon_logits, canon_time, in_turn, say, thread_count
from torch import Tensor
from torch_model import VOCAB, Size, as_stored, fresh_weights, loss_of, rope_table, save

SMALL = Size("small", 128, 4, 352, 8, 256)
MEDIUM = Size("medium", 512, 8, 1376, 2, 512)


class Step:
    """Forward, backward, clipping and fused AdamW. In bf16 it runs under autocast, with fp32 weights."""

    def __init__(
        self, size: Size, dtype: str, compiled: bool, loss_of: Callable[..., Tensor] = loss_of, has_canon: bool = True
    ) -> None:
        torch.manual_seed(0)
        self.name = "compiled" if compiled else "eager"
        self.weights, self.table, self.dtype = fresh_weights(size), rope_table(size), dtype
        self.weights = {name: tensor for name, tensor in self.weights.items() if has_canon or "canon" not in name}
        self.ids = torch.randint(VOCAB, (size.batch, size.tokens + 1))
        self.loss_of = torch.compile(loss_of, dynamic=False, fullgraph=True) if compiled else loss_of
        self.optimizer = torch.optim.AdamW(self.weights.values(), 1e-4, (0.9, 0.95), weight_decay=0.03, fused=True)

    def backward(self) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=self.dtype == "bf16"):
            loss = self.loss_of(self.weights, self.table, self.ids)
        loss.backward()
        return loss.detach()

    def milliseconds(self, seconds: float = 1.5) -> float:
        """The median of the steps that start within `seconds`."""
        times: list[float] = []
        while not times or sum(times) < seconds:
            start = time.perf_counter()
            self.backward()
            torch.nn.utils.clip_grad_norm_(self.weights.values(), 1.0, foreach=True)
            self.optimizer.step()
            self.optimizer.zero_grad()
            times.append(time.perf_counter() - start)
        return 1e3 * statistics.median(times)

    def check(self, model: Path) -> None:
        """Stops unless this step and canon's both give the loss and gradients that canon finds in double.

        Through four layers, rounding to bf16 moves a tensor's gradient by 3 to 6% in either program.
        """
        theirs = {"loss": self.backward()}
        gradients = as_stored({name: tensor.grad for name, tensor in self.weights.items()})
        theirs |= {"grad." + name: tensor for name, tensor in gradients.items()}
        self.optimizer.zero_grad()
        exact, ours = (canon_logits(model, self.ids, "--gradients", "--dtype", dtype) for dtype in ("f64", self.dtype))
        for program, results in (("PyTorch", theirs), ("canon", ours)):
            for name in theirs:
                error = (results[name] - exact[name]).norm() / exact[name].norm()
                if not error <= (0.1 if self.dtype == "bf16" else 1e-4):
                    raise SystemExit(f"{program} in {self.dtype}: {name} is off by {error:.2g} of its size")

    def tensor_bytes(self) -> tuple[int, int]:
        """What lasts between steps (weights and two moments), and the most that a step adds to that."""
        with torch.profiler.profile(profile_memory=True) as profile:
            self.milliseconds(0)
        events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
        changes = (event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))
        return 3 * sum(tensor.nbytes for tensor in self.weights.values()), max(itertools.accumulate(changes))


def compare(size: Size, dtype: str, threads: int, rounds: int, peak: float, directory: Path) -> Iterator[Row]:
    say(f"PyTorch {torch.__version__}: the {size.name} model in {dtype}, {thread_count(threads)}")
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    torch.compiler.reset()  # Compiled code is for one number of threads.
    # Without bf16 instructions a step takes PyTorch most of a minute, in either mode.
    emulated = dtype == "bf16" and not torch.ops.mkldnn._is_mkldnn_bf16_supported()
    modes = [Step(size, dtype, compiled) for compiled in ([False] if emulated else [True, False])]
    model = directory / f"{size.name}-{dtype}-{threads}"
    save(model, size, modes[0].weights)
    for mode in modes:
        mode.check(model)
    best, rounds = (modes[0], 1) if emulated else (min(modes, key=Step.milliseconds), rounds)

    flags = ["--batch", size.batch, "--tokens", size.tokens, "--dtype", dtype, "--threads", threads, "--only", "train"]
    ratios, ours, theirs = in_turn(rounds, lambda: canon_time(model, *flags)["train_ms"], best.milliseconds)
    figures = canon_time(model, *flags, "--seconds", 0)
    share = f"{1e5 * figures['train_flops'] / ours / peak / threads:.0f}% of the fp32 FMA peak"
    detail = f"{ours:,.0f} ms, {share}; PyTorch {best.name} {theirs:,.0f} ms"
    detail += ", with no bf16 instructions" * emulated
    yield Row(f"training step, {size.name}, {dtype}, {thread_count(threads)}: speed over PyTorch", ratios, detail)
    if dtype == "f32" and threads == 1:
        lasting, added = min((mode.tensor_bytes() for mode in modes), key=sum)
        total = figures["train_bytes"]
        detail = f"{total / 2**20:.0f} MiB; PyTorch {(lasting + added) / 2**20:.0f}; weights and moments are "
        detail += f"{lasting / 2**20:.0f} of each"
        yield Row("peak memory of that step over PyTorch's", [total / (lasting + added)], detail)
        lean = canon_time(model, *flags, "--recompute")
        detail = f"{lean['train_bytes'] / 2**20:.0f} MiB, {lean['train_ms']:,.0f} ms"
        yield Row("the same with `recompute`", [lean["train_bytes"] / (lasting + added)], detail)


def rows(rounds: int, peak: float, directory: Path) -> Iterator[Row]:
    for size, dtype in ((SMALL, "f32"), (MEDIUM, "f32"), (MEDIUM, "bf16")):
        for threads in (1, 2):
            yield from compare(size, dtype, threads, rounds, peak, directory)
