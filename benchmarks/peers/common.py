"""What the peers' scripts share: running canon, and ratios with their spread."""

import json
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from safetensors.torch import load_file, save_file
from torch import Tensor

PROGRAMS = Path(__file__).parents[2] / "build/release"


@dataclass
class Row:
    """One line of the table. `values` has one figure for each round."""

    work: str
    values: Sequence[float]
    detail: str = ""
    unit: str = "×"

    def __str__(self) -> str:
        digits = 1 if self.unit == "%" else 2
        median = statistics.median(self.values)
        spread = f" ({min(self.values):.{digits}f} to {max(self.values):.{digits}f})" if len(self.values) > 1 else ""
        return f"| {self.work} | {median:.{digits}f}{self.unit}{spread} | {self.detail} |"


def thread_count(threads: int) -> str:
    return f"{threads} thread{'s' * (threads > 1)}"


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def output_of(*command: object) -> str:
    result = subprocess.run([str(part) for part in command], capture_output=True, text=True)
    if result.returncode != 0:
        raise SystemExit(f"{command[0]} failed:\n{result.stderr[-2000:]}")
    return result.stdout


def bench(pattern: str, rounds: int) -> dict[str, list[dict[str, float]]]:
    """The counters of each matching benchmark, for each round."""
    flags = [f"--benchmark_filter={pattern}", f"--benchmark_repetitions={rounds}", "--benchmark_format=json"]
    runs: dict[str, list[dict[str, float]]] = {}
    for run in json.loads(output_of(PROGRAMS / "bench", *flags))["benchmarks"]:
        if run["run_type"] == "iteration":
            runs.setdefault(run["name"].split("/iterations")[0], []).append(run)
    return runs


def canon_time(model: Path, *flags: object) -> dict[str, float]:
    figures: dict[str, float] = json.loads(output_of(PROGRAMS / "canon", "time", model, "--json", *flags))
    return figures


def canon_logits(model: Path, ids: Tensor, *flags: str) -> dict[str, Tensor]:
    with TemporaryDirectory() as directory:
        given, written = Path(directory) / "in", Path(directory) / "out"
        save_file({"input_ids": ids.contiguous()}, given)
        output_of(PROGRAMS / "canon", "logits", model, "--input", given, "--output", written, *flags)
        return {name: tensor.clone() for name, tensor in load_file(written).items()}


def in_turn(rounds: int, ours: Callable[[], float], theirs: Callable[[], float]) -> tuple[list[float], float, float]:
    """Returns their time over ours in each round, and the two median times."""
    pairs = [(ours(), theirs()) for _ in range(rounds)]
    return [b / a for a, b in pairs], statistics.median(a for a, _ in pairs), statistics.median(b for _, b in pairs)
