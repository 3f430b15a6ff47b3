"""Times encoding beside the installed version of Hugging Face's tokenizers, on one thread, and compares the ids."""

import argparse
import json
import os
import statistics
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import tokenizers

CALLS = 4


@dataclass
class Round:
    """CALLS calls on a tokenizer that has just been opened, in milliseconds."""

    opening: float
    calls: list[float]
    ids: list[int]


def ours(program: Path, tokenizer: Path, text: Path) -> Round:
    result = subprocess.run([program, tokenizer, text, str(CALLS)], stdout=subprocess.PIPE)
    if result.returncode != 0:
        raise SystemExit(1)
    return Round(**json.loads(result.stdout))


def theirs(tokenizer: Path, text: Path) -> Round:
    """Compiling the tokenizer counts as opening it. Making a list of the ids is not timed."""
    start = time.process_time()
    opened = tokenizers.Tokenizer.from_file(str(tokenizer / "tokenizer.json" if tokenizer.is_dir() else tokenizer))
    if hasattr(opened, "compile"):  # From version 1.0 on.
        tokenizers.set_max_threads(1)
        opened = opened.compile()
    opening = 1e3 * (time.process_time() - start)
    string = text.read_bytes().decode()
    calls = []
    for _ in range(CALLS):
        start = time.process_time()
        encoding = opened.encode(string)
        calls.append(1e3 * (time.process_time() - start))
    return Round(opening=opening, calls=calls, ids=encoding.ids)


def cells(rounds: list[Round]) -> list[float]:
    """The medians of opening, of the first call and of the later ones."""
    return [
        statistics.median(each.opening for each in rounds),
        statistics.median(each.calls[0] for each in rounds),
        statistics.median(value for each in rounds for value in each.calls[1:]),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokenizers", type=Path, nargs="+", required=True, help="files, or their directories")
    parser.add_argument("--texts", type=Path, nargs="+", required=True)
    parser.add_argument("--rounds", type=int, default=9, help="how often the two take turns")
    parser.add_argument("--program", type=Path, default=Path(__file__).parents[2] / "build/release/bench_encode")
    arguments = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):  # Both then meet the same core.
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

    print(f"Median CPU milliseconds of canon / of tokenizers {tokenizers.__version__}\n")
    print(f"| tokenizer | text | opening | first call | later calls | ids |\n{'|---' * 6}|")
    for tokenizer in arguments.tokenizers:
        for text in arguments.texts:
            pairs = [
                (ours(arguments.program, tokenizer, text), theirs(tokenizer, text)) for _ in range(arguments.rounds)
            ]
            ids = "equal" if all(a.ids == b.ids for a, b in pairs) else "different"
            both = zip(cells([a for a, _ in pairs]), cells([b for _, b in pairs]), strict=True)
            times = " | ".join(f"{a:.1f} / {b:.1f}" for a, b in both)
            print(f"| {tokenizer.name} | {text.name} | {times} | {ids} |", flush=True)


if __name__ == "__main__":
    main()
