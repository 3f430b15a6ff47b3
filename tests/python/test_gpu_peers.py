"""benchmarks/peers/gpu.py beside a stand-in for flash-linear-attention, which itself needs a card."""

import os
import subprocess
import sys
from pathlib import Path

# GLA is right, in its quadratic form. Gated DeltaNet is wrong.
GLA = """
import torch
def chunk_gla(q, k, v, g):
    decay = g.float().cumsum(1).exp()
    scores = torch.einsum("bthc,bshc->bhts", q * decay, k / decay).tril() / q.shape[-1] ** 0.5
    return torch.einsum("bhts,bshc->bthc", scores, v.float()).to(v.dtype), None
"""
GATED_DELTA_RULE = "def chunk_gated_delta_rule(q, k, v, g, beta): return v, None"


def test_each_peer_is_checked_and_a_wrong_one_stops_no_other(tmp_path: Path) -> None:
    (tmp_path / "fla/ops").mkdir(parents=True)
    (tmp_path / "fla/__init__.py").touch()
    (tmp_path / "fla/ops/gla.py").write_text(GLA)
    (tmp_path / "fla/ops/gated_delta_rule.py").write_text(GATED_DELTA_RULE)
    script = Path(__file__).parents[2] / "benchmarks/peers/gpu.py"
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    result = subprocess.run([sys.executable, script, "--smoke"], env=environment, stdout=subprocess.PIPE, text=True)
    rows = dict(line.split(maxsplit=1) for line in result.stdout.splitlines())
    assert result.returncode == 1
    assert "wrong output" in rows["fla/gated_delta_rule/16x2x8x16"]
    for label in ("fla/gla/16x2x8x16", "scaled_dot_product_attention/16x2x8"):
        assert float(rows[label].split()[0]) > 0
