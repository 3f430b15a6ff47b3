"""What the README's program costs to compile, and what one more block type adds to a file that uses its mixers."""

import itertools
import json
import resource
import shlex
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
COMPILED = "-DCANON_COMPILED_KERNELS"
MIXERS = ("Attention<Rope>", "Attention<Nope>", "Gla", "GatedDeltaNet", "Mamba2")
SITES = ("None", "AC", "ACD", "BD", "A", "ABC")
PROGRAM = """
#include <canon/canon.hpp>
using namespace canon;

template <class B>
void train_and_decode(const Batch& batch) {
  const LanguageModel<B> model({.vocab = 64, .width = 64, .layers = 2});
  Parameters<float> weights(Cpu{}, model.layout());
  Trainer(model, weights).step(batch);
  Session(model, weights).forward(batch.tokens, {});
}

void all(const Batch& batch) {
%s}
"""


def compiler() -> list[str]:
    """The command that builds the README's example, up to its file names, as if from the headers alone."""
    entries = json.loads((ROOT / "build/release/compile_commands.json").read_text())
    words = shlex.split(next(entry["command"] for entry in entries if entry["file"].endswith("embed.cpp")))
    return [word for word in words[: words.index("-o")] if word != COMPILED and not word.startswith("--param")]


def program(blocks: list[str]) -> str:
    return PROGRAM % "".join(f"  train_and_decode<{block}>(batch);\n" for block in blocks)


def seconds(code: str, flags: list[str]) -> float:
    """The least processor time of three tries."""
    times = []
    with tempfile.TemporaryDirectory() as work:
        source = Path(work) / "variants.cpp"
        source.write_text(code)
        for _ in range(3):
            before = resource.getrusage(resource.RUSAGE_CHILDREN)
            subprocess.run([*compiler(), *flags, "-c", source, "-o", source.with_suffix(".o")], check=True)
            after = resource.getrusage(resource.RUSAGE_CHILDREN)
            times.append(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)
    return min(times)


def main() -> None:
    first = [f"Block<{mixer}, Canon<At::ABCD>>" for mixer in MIXERS]
    further = [f"Block<{mixer}, Canon<At::{sites}>>" for mixer, sites in itertools.product(MIXERS, SITES)]
    readme = (ROOT / "examples/embed.cpp").read_text()
    for name, code in (("the README's program", readme), ("one variant", program(first[:1]))):
        print(f"{name}, from the headers alone: {seconds(code, []):.1f} s", flush=True)
        print(f"{name}, with canon::compiled: {seconds(code, [COMPILED]):.1f} s", flush=True)
    few, many = seconds(program(first), [COMPILED]), seconds(program(first + further), [COMPILED])
    print(f"{len(first)} variants: {few:.1f} s; {len(first + further)} variants: {many:.1f} s")
    print(f"each further variant: {(many - few) / len(further):.2f} s")


if __name__ == "__main__":
    main()
