import subprocess
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

ROOT = Path(__file__).parents[2]


@pytest.fixture
def program():
    def run(name, *arguments):
        command = [ROOT / "build/release" / name, *map(str, arguments)]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    return run


@pytest.fixture
def canon_outputs(program, tmp_path):
    def run(model, inputs, *flags):
        save_file(inputs, tmp_path / "in")
        program("canon", "logits", model, "--input", tmp_path / "in", "--output", tmp_path / "out", *flags)
        return load_file(tmp_path / "out")

    return run


@pytest.fixture
def canon_logits(canon_outputs):
    def run(model, ids, *flags):
        return canon_outputs(model, {"input_ids": ids}, *flags)["logits"]

    return run
