"""Times the work of bench_gpu in PyTorch, and in causal-conv1d and flash-linear-attention where those are installed.

Every form is checked before it is timed, and one that fails does not stop the others.
"""

import argparse
import os
from pathlib import Path

import gpu_kernels
import gpu_models
import gpu_operators
import torch
from gpu_timer import SMOKE, Sizes, Timer

PARTS = {"kernels": gpu_kernels.jobs, "models": gpu_models.jobs, "operators": gpu_operators.jobs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=list(PARTS), help="single operations, whole models, or canon_layers' operators")
    parser.add_argument("--smoke", action="store_true", help="one tiny size on the CPU, to show that this script works")
    parser.add_argument("--figures", type=Path, default=os.devnull, help="append the timings here, for gpu_table.py")
    options = parser.parse_args()
    timer = Timer(SMOKE if options.smoke else Sizes())

    print(f"PyTorch {torch.__version__}", flush=True)
    failures = 0
    for label, job in PARTS[options.part](timer):
        try:
            for figure in job():
                print(f"{figure.who + ': ' + figure.work:<68}{figure.shape:<24}{figure}", flush=True)
                with options.figures.open("a") as figures:
                    figures.write(figure.line())
        except Exception as error:  # Compilers and other packages' kernels raise many types.
            print(f"{label} failed: {error!r}", flush=True)
            failures += 1
    raise SystemExit(1 if failures else 0)


if __name__ == "__main__":
    main()
