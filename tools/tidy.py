"""Runs clang-tidy on the files that the C++ compiler builds. That covers the CUDA kernels, through the emulator."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CONFIG = Path(__file__).parents[1] / ".clang-tidy"
# This instantiates for another scalar what cuda_bf16.cu does.
REPEATS = ("src/kernels/cuda_f16.cu",)
# These were released, so they may not change to suit a newer linter.
FROZEN = "tests/api/(data|extending|models|running|stored)_test.cpp"
GCC_FLAGS_ALLOWED = "--extra-arg=-Wno-ignored-optimization-argument"
# PyTorch's macros that register operators use __COUNTER__.
COUNTER_ALLOWED = "--extra-arg=-Wno-c2y-extensions"
GCC_ONLY_FLAGS = r"-fno-gnu-unique|--param=\S+"
# These files exist to define, just once, the functions that core/prebuilt.hpp marks.
EXEMPTIONS = dict.fromkeys(("instances.cpp", "io_instances.cpp"), "-misc-definitions-in-headers")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    entries = json.loads((arguments.build / "compile_commands.json").read_text())
    entries = [entry for entry in entries if not entry["command"].split()[0].endswith("nvcc")]
    # Of a file with several builds, such as the table of kernels, only the first is checked.
    entries = list({entry["file"]: entry for entry in reversed(entries)}.values())
    files = {entry["file"] for entry in entries if not entry["file"].endswith(REPEATS)}

    with tempfile.TemporaryDirectory() as database, ThreadPoolExecutor(arguments.jobs) as pool:
        (Path(database) / "compile_commands.json").write_text(re.sub(GCC_ONLY_FLAGS, "", json.dumps(entries)))

        def is_clean(file: str) -> bool:
            options = [
                "--quiet",
                f"--config-file={CONFIG}",
                f"--checks={EXEMPTIONS.get(Path(file).name, '')}",
                f"--exclude-header-filter={FROZEN}",
                GCC_FLAGS_ALLOWED,
                COUNTER_ALLOWED,
            ]
            result = subprocess.run(["clang-tidy-22", "-p", database, *options, file], capture_output=True, text=True)
            if result.returncode != 0:
                print(result.stdout or result.stderr, flush=True)
            return result.returncode == 0

        results = list(pool.map(is_clean, sorted(files)))
    print(f"clang-tidy: {sum(results)} of {len(results)} files are clean")
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
