"""Checks that each header compiles alone, and all of them together, without warnings.

Most of that time would go to the same few headers, so those are precompiled. A header is only ever given one that it
includes itself, which leaves it no declaration that it would not have had.
"""

import argparse
import functools
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[1]
INCLUDE = ROOT / "include"
FLAGS = ["-std=c++20", "-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-I{INCLUDE}"]
# The CUDA headers meet the emulator's stand-ins, which have no use for nvcc's pragmas.
CUDA_FLAGS = [f"-I{ROOT}/tests/simt/include", "-Wno-unknown-pragmas"]
# A header gets the first of these that it includes.
PRECOMPILED = [
    "canon/cuda/launch.cuh",
    "canon/cpu/kernels/launch.hpp",
    "canon/io/families/common.hpp",
    "canon/io/json.hpp",
    "canon/train/trainer.hpp",
    "canon/layers/functions.hpp",
    "canon/tasks/task.hpp",
    "canon/core/sequences.hpp",
    "canon/core/view.hpp",
]


@functools.cache
def reach(header: str) -> frozenset[str]:
    """The header, and every header of canon that it includes directly or not."""
    direct = re.findall(r"^#include <(canon/.+)>", (INCLUDE / header).read_text(), re.MULTILINE)
    return frozenset([header]).union(*map(reach, direct))


def is_cuda(header: str) -> bool:
    return any(name.startswith("canon/cuda") for name in reach(header))


class Checker:
    def __init__(self, compiler: str, flags: list[str], work: Path) -> None:
        self.compiler, self.flags, self.work = compiler, flags, work
        self.ready: list[str] = []

    def source(self, header: str) -> Path:
        return self.work / (header.replace("/", "_") + ".h")

    def compiles(self, header: str, *options: str, report: bool = True) -> bool:
        self.source(header).write_text(f"#include <{header}>\n")
        cuda = CUDA_FLAGS if is_cuda(header) else []
        command = [self.compiler, *FLAGS, *cuda, *self.flags, *options, str(self.source(header))]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode != 0 and report:
            print(f"{self.compiler}: {header}", *result.stderr.splitlines()[:12], sep="\n", flush=True)
        return result.returncode == 0

    def precompile(self, header: str) -> bool:
        once = ["-fpch-instantiate-templates"] if "clang" in self.compiler else []
        return self.compiles(header, *once, "-x", "c++-header", "-o", f"{self.source(header)}.gch")

    def check(self, header: str) -> bool:
        preload = [["-include", str(self.source(name))] for name in self.ready if name in reach(header)]
        options = ["-x", "c++", "-fsyntax-only"]
        if preload and self.compiles(header, *preload[0], *options, report=False):
            return True
        # g++ forgets which warnings a precompiled header has turned off, so only a plain failure counts.
        return self.compiles(header, *options)

    def check_together(self, headers: list[str]) -> bool:
        source = self.work / "all.cpp"
        source.write_text("".join(f"#include <{header}>\n" for header in headers))
        command = [self.compiler, *FLAGS, *CUDA_FLAGS, *self.flags, "-fsyntax-only", str(source)]
        clean = subprocess.run(command).returncode == 0
        print(f"{self.compiler}: the {len(headers)} headers {'compile' if clean else 'do not compile'} together")
        return clean

    def check_alone(self, headers: list[str], jobs: int) -> bool:
        first = [name for name in PRECOMPILED if name in headers]
        with ThreadPoolExecutor(jobs) as pool:
            self.ready = [name for name, clean in zip(first, pool.map(self.precompile, first), strict=True) if clean]
            clean = len(self.ready) + sum(pool.map(self.check, [name for name in headers if name not in first]))
        print(f"{self.compiler}: {clean} of {len(headers)} headers compile alone", flush=True)
        return clean == len(headers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("compilers", nargs="*", default=["g++", "clang++-19"])
    parser.add_argument("--libraries", type=Path, nargs="*", default=[], help="more directories of headers")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--quick", action="store_true", help="only the front doors alone")
    arguments = parser.parse_args()
    headers = sorted(str(path.relative_to(INCLUDE)) for path in INCLUDE.rglob("*") if path.suffix in (".hpp", ".cuh"))
    if not any((directory / "cuda_bf16.h").exists() for directory in arguments.libraries):
        print("There is no CUDA toolkit, so its headers are left out")
        headers = [header for header in headers if not is_cuda(header)]
    # Naming the system's own directory would put it before the standard library's.
    flags = [f"-isystem{directory}" for directory in arguments.libraries if directory != Path("/usr/include")]
    alone = [header for header in headers if not arguments.quick or header.count("/") == 1]
    results = []
    for compiler in arguments.compilers:
        with tempfile.TemporaryDirectory() as work:
            checker = Checker(compiler, flags, Path(work))
            results += [checker.check_alone(alone, arguments.jobs), checker.check_together(headers)]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
