"""The timer of bench_gpu for its peers: CUDA events, and the median of 21 runs, each after a flush of the cache."""

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from gpu_table import Figure

# Checks some work, and then times it.
Job = Callable[[], Iterator[Figure]]

FLUSHES = 24


@dataclass(frozen=True)
class Sizes:
    """Those of benchmarks/gpu/timer.hpp."""

    device: str = "cuda"
    tokens: int = 4096
    width: int = 2048
    mlp: int = 5632
    head_dim: int = 64
    layers: int = 24
    vocab: int = 32000
    flush_bytes: int = 256 << 20
    runs: int = 21


SMOKE = Sizes(device="cpu", tokens=32, width=128, mlp=64, layers=2, vocab=64, flush_bytes=64, runs=1)


def shape(*sizes: int) -> str:
    return "x".join(map(str, sizes))


class Timer:
    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes
        self.flush = torch.empty(sizes.flush_bytes, dtype=torch.uint8, device=sizes.device)
        self.in_graphs: list[object] = []  # A graph does not keep its tensors alive.

    def once(self, work: Callable[[], object]) -> float:
        # Flushing many times keeps the card busy while Python queues the work, so the events time the card alone.
        for _ in range(FLUSHES):
            self.flush.zero_()
        if not self.flush.is_cuda:
            begin = time.perf_counter()
            work()
            return 1e6 * (time.perf_counter() - begin)
        start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        work()
        stop.record()
        stop.synchronize()
        return 1e3 * float(start.elapsed_time(stop))

    def medians(self, *timings: Callable[[], float]) -> list[float]:
        """Each runs in turn, after three rounds that do not count."""
        rounds = [[timing() for timing in timings] for _ in range(3 + self.sizes.runs)][3:]
        return [statistics.median(times) for times in zip(*rounds, strict=True)]

    def microseconds(self, work: Callable[[], object]) -> float:
        return self.medians(partial(self.once, work))[0]

    def copy_microseconds(self, count: int) -> float:
        """For `count` bytes, which are read and written."""
        to, source = torch.empty(2, count, dtype=torch.uint8, device=self.sizes.device)
        return self.microseconds(partial(to.copy_, source))

    def captured(self, work: Callable[[], object]) -> Callable[[], object]:
        """The replay of a CUDA graph of `work`, so that the host's launches are no part of its time."""
        if not self.flush.is_cuda:
            return work
        for _ in range(3):
            work()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            work()
        self.in_graphs.append(work)
        return lambda: graph.replay()

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """On the CPU it is only traced, since generating code there would be slow and would show nothing."""
        backend = "inductor" if self.flush.is_cuda else "aot_eager"
        result: Callable[..., Any] = torch.compile(function, dynamic=False, fullgraph=True, backend=backend)
        return result
