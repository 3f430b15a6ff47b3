"""Whole programs: torchrun, the README's example and LibTorch."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("CANON_BUILD_DIR", ROOT / "build/release"))


def output_of(*command, **variables):
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables, timeout=600)
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout


def test_two_processes_give_the_gradients_of_one():
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    script = Path(__file__).with_name("distributed_step.py")
    output = output_of(
        *torchrun, "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", script, GLOO_SOCKET_IFNAME="lo"
    )
    assert sorted(output.splitlines()) == ["process 0 of 2 agrees", "process 1 of 2 agrees"]


def test_the_readme_example(capsys):
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    exec(example, {})
    assert capsys.readouterr().out == "torch.Size([256, 1, 4])\n"


@pytest.mark.parametrize(
    ("program", "output"), [("learn_taps", "The tap two tokens back is 1, and .*\n"), ("libtorch_checks", "")]
)
def test_libtorch(program, output):
    assert re.fullmatch(output, output_of(BUILD / program))
