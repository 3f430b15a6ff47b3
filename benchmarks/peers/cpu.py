"""Prints the CPU's figures beside its peers'. A ratio comes from runs taken in turn, and its range from the rounds."""

import argparse
import statistics
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import hybrids
import llama_cpp
import onednn
from common import Row, bench

import pytorch

SHAPES = ("8192x2048", "3000x6144", "2048x11264")


def own_rows(rounds: int) -> Iterator[Row]:
    runs = bench(f"^canon/({'|'.join(SHAPES)})|^ratio/(canon|bf16|two_threads|over_attention)", rounds)

    def counter(name: str, key: str = "x_time") -> list[float]:
        return [run[key] for run in runs[name]]

    for direction in ("forward", "backward"):
        ratios = {shape: counter(f"canon/{shape}/{direction}", "x_memcpy") for shape in SHAPES}
        worst = max(SHAPES, key=lambda shape: statistics.median(ratios[shape]))
        yield Row(f"Canon {direction}: time over `memcpy`", ratios[worst], f"worst shape: {worst}")
    for work, name in (("a training step", "train"), ("decoding", "decode")):
        costs = [100 * (ratio - 1) for ratio in counter(f"ratio/canon/{name}")]
        yield Row(f"Canon-ABCD's cost in {work}, medium", costs, unit="%")
    for label, name in (("GLA", "gla"), ("GDN", "gdn"), ("Mamba-2", "mamba2")):
        key = f"ratio/over_attention/{name}"
        detail = f"with {counter(key, 'x_parameters')[0]:.2f}× the parameters"
        yield Row(f"{label} training step at 4,096 tokens: time over attention", counter(key), detail)
    for label, name in (
        ("training step, medium: speed of two threads over one", "two_threads"),
        ("training step, medium: speed in bf16 over fp32", "bf16"),
        ("prompt, medium: speed in bf16 over fp32", "bf16_prompt"),
    ):
        yield Row(label, [1 / ratio for ratio in counter(f"ratio/{name}")])


def main() -> None:
    parts = ["own", "pytorch", "onednn", "llama.cpp", "transformers"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama", type=Path, required=True, help="the directory of llama.cpp's programs")
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=3, metavar="N")
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    arguments = parser.parse_args()
    peak = bench("^roof/fma", 1)["roof/fma"][0]["GFLOP/s"] * 1e9
    print(f"FMA peak: {peak / 1e9:.0f} GFLOP/s\n\n| work | median (range) | detail |\n|---|---|---|")
    with TemporaryDirectory() as directory:
        sources = {
            "own": own_rows(arguments.rounds),
            "pytorch": pytorch.rows(arguments.rounds, peak, Path(directory)),
            "onednn": onednn.rows(arguments.rounds),
            "llama.cpp": llama_cpp.rows(arguments.llama, arguments.rounds, Path(directory)),
            "transformers": hybrids.rows(arguments.rounds, Path(directory)),
        }
        for part in arguments.only:
            for row in sources[part]:
                print(row, flush=True)


if __name__ == "__main__":
    main()
