"""The peers of the GPU benchmarks and their table, with a stand-in for flash-linear-attention, which needs a card."""

import os
import re
import subprocess
import sys
from pathlib import Path

PEERS = Path(__file__).parents[2] / "benchmarks/peers"

# GLA is right, in its quadratic form. Gated DeltaNet is wrong.
GLA = """
import torch
def chunk_gla(q, k, v, g):
    decay = g.float().cumsum(1).exp()
    scores = torch.einsum("bthc,bshc->bhts", q * decay, k / decay).tril() / q.shape[-1] ** 0.5
    return torch.einsum("bhts,bshc->bthc", scores, v.float()).to(v.dtype), None
"""
GATED_DELTA_RULE = "def chunk_gated_delta_rule(q, k, v, g, beta): return v, None"


def run_peers(part: str, directory: Path) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, str(PEERS / "gpu.py"), part, "--smoke", "--figures", str(directory / "figures")]
    return subprocess.run(command, env={**os.environ, "PYTHONPATH": str(directory)}, stdout=subprocess.PIPE, text=True)


def table_of(directory: Path) -> list[list[str]]:
    """The cells of each row, without the empty ones."""
    text = subprocess.check_output([sys.executable, PEERS / "gpu_table.py", directory / "figures"], text=True)
    return [re.split("  +", line.strip()) for line in text.splitlines()[1:]]


def test_each_peer_is_checked_and_a_wrong_one_stops_no_other(tmp_path: Path) -> None:
    (tmp_path / "fla/ops").mkdir(parents=True)
    (tmp_path / "fla/__init__.py").touch()
    (tmp_path / "fla/ops/gla.py").write_text(GLA)
    (tmp_path / "fla/ops/gated_delta_rule.py").write_text(GATED_DELTA_RULE)
    result = run_peers("kernels", tmp_path)
    assert result.returncode == 1
    failures = [line for line in result.stdout.splitlines() if " failed: " in line]
    assert failures == ["flash-linear-attention: gdn failed: ValueError('wrong output')"]
    assert "flash-linear-attention\tgla/backward\t32x1x128x256\t" in (tmp_path / "figures").read_text()

    assert run_peers("models", tmp_path).returncode == 0
    missing = {row[-2] for row in table_of(tmp_path) if row[-1] == "missing"}
    assert missing == {"causal-conv1d", "flash-linear-attention"}


def test_the_table_gives_a_ratio_only_for_the_same_work(tmp_path: Path) -> None:
    (tmp_path / "figures").write_text(
        "canon\tcanon_a/forward\t8x8\t10\t91.26\t% of copy\n"
        "causal-conv1d\tcanon_a/forward\t8x8\t25\t36.5\t% of copy\n"
        "compiled PyTorch\tcanon_a/forward\t8x16\t1250\t0\t\n"
        "canon\tgdn/forward\t8x1\t4\t2\tTFLOP/s\n"
        "canon\tgdn/back"
    )
    rows = table_of(tmp_path)
    assert rows[:2] == [
        ["Canon-A forward", "8x8", "10.0 us, 91.3% of copy", "causal-conv1d", "25.0 us, 36.5% of copy", "2.50"],
        ["compiled PyTorch", "1,250.0 us", "none: the peer ran 8x16"],
    ]
    assert ["Gated DeltaNet forward", "8x1", "4.0 us, 2.0 TFLOP/s", "flash-linear-attention", "missing"] in rows
    assert ["Gated DeltaNet backward", "missing", "flash-linear-attention", "missing"] in rows
