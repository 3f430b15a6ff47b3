"""Checkpoints and files of taps, between transformers, the `canon` command and the authors' code."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import torch
import transformers as hf
from canon_layers import LlamaCanonConfig, LlamaCanonForCausalLM, add_canon, load_taps
from hf_support import FAMILIES, SIZES, assert_close, canon_model, random_ids, randomized, reopened, stock_model
from safetensors import safe_open
from safetensors.torch import load_file, save_file

ROOT = Path(__file__).parents[2]
COMMAND = os.environ.get("CANON_COMMAND", ROOT / "build/release/canon")
REFERENCE = Path(os.environ.get("CANON_REFERENCE_DIR", ROOT.parent / "shared/reference"))
IDS = random_ids(2, 19)

YARN = {"rope_type": "yarn", "rope_theta": 50.0, "factor": 4.0, "original_max_position_embeddings": 64}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
SETTINGS = {
    "released": {"qk_norm": True, "rope_dim": 4, "rope_version": "lingua"},
    "nope": {"rope_dim": 0, "head_dim": 5, "canon_set": "AC", "canon_frozen": True, "canon_bias": True},
    "partial_yarn": {"rope_dim": 4, "head_dim": 7, "rope_parameters": YARN, "max_position_embeddings": 256},
    "llama3": {"rope_version": "lingua", "rope_parameters": LLAMA3, "tie_word_embeddings": True},
    "linear": {"rope_parameters": {"rope_type": "linear", "factor": 3.0}, "attention_bias": True, "mlp_bias": True},
    "form": {"canon_kernel": 3, "canon_residual": False, "canon_activation": True, "canon_bias": True},
    "no_canon": {"canon_set": "", "num_attention_heads": 6, "hidden_act": "gelu", "initializer_range": 0.2},
}


def canon(*arguments):
    subprocess.run([COMMAND, *map(str, arguments), "--threads", "1"], check=True, stdout=subprocess.DEVNULL)


def canon_logits(directory, *flags):
    files = directory.parent
    save_file({"input_ids": IDS}, files / "in")
    canon("logits", directory, "--input", files / "in", "--output", files / "out", *flags)
    return load_file(files / "out")["logits"]


def canon_train(directory, output, *flags):
    ids = directory.parent / "ids"
    ids.write_text(" ".join(map(str, IDS.flatten().tolist())))
    data = ["--task", "tokens", "--file", ids, "--settings", '{"held_out": 0.3}', "--context", 16]
    canon("train", directory, *data, "--steps", 2, "--rate", 0.03, "--output", output, *flags)
    return output


@pytest.mark.parametrize("family", FAMILIES)
def test_canon_and_transformers_open_a_model_after_add_canon(family, tmp_path):
    model = canon_model(family)
    model.save_pretrained(tmp_path / "model")
    config = json.loads((tmp_path / "model/config.json").read_text())
    assert config["model_type"] == family.capitalize() + "Canon"
    assert config["architectures"] == [family.capitalize() + "CanonForCausalLM"]
    assert torch.equal(reopened(tmp_path / "model")(IDS).logits, model(IDS).logits)
    assert_close(canon_logits(tmp_path / "model"), model(IDS).logits)


@pytest.mark.parametrize("family", FAMILIES)
def test_transformers_opens_the_canon_that_the_command_adds(family, tmp_path):
    model, base = stock_model(family), tmp_path / "base"
    model.save_pretrained(base)
    taps = canon_train(base, tmp_path / "taps.safetensors", "--add-canon", "ABCD", "--only-canon")
    whole = canon_train(base, tmp_path / "whole", "--add-canon", "ABCD", "--only-canon")
    expected = canon_logits(base, "--taps", taps)
    assert (expected - model(IDS).logits).abs().max() > 0.1
    assert_close(reopened(whole)(IDS).logits, expected)
    assert_close(load_taps(model, taps)(IDS).logits, expected)


@pytest.mark.parametrize("case", SETTINGS)
def test_each_key_of_llama_canon_means_the_same_to_both(case, tmp_path):
    torch.manual_seed(0)
    keys = json.loads(json.dumps(SIZES | {"canon_set": "BD"} | SETTINGS[case]))
    model = randomized(LlamaCanonForCausalLM(LlamaCanonConfig(**keys)))
    model.save_pretrained(tmp_path / "model")
    assert_close(canon_logits(tmp_path / "model"), model(IDS).logits)

    # With a new site, the command writes a config of its own.
    flags = [] if case in ("form", "no_canon") else ["--add-canon", "ABCD"]
    tuned = canon_train(tmp_path / "model", tmp_path / "tuned", *flags)
    model = reopened(tuned)
    assert_close(model(IDS).logits, canon_logits(tuned))
    frozen = {name for name, parameter in model.named_parameters() if not parameter.requires_grad}
    assert frozen == {name for name in model.state_dict() if ".canon" in name and case == "nope"}


def test_the_authors_models_give_their_logits_and_gradients():
    cases = sorted((REFERENCE / "models").glob("llama_*"))
    if not cases:
        pytest.skip(f"the authors' outputs are not in {REFERENCE}; set CANON_REFERENCE_DIR")
    for case in cases:
        model, expected = reopened(case), load_file(case / "expected.safetensors")
        output = model(expected["input_ids"], labels=expected["input_ids"])
        output.loss.backward()
        assert_close(output.logits, expected["logits"])
        for name, parameter in model.named_parameters():
            wanted = expected[f"grad.{name}"]
            assert (parameter.grad - wanted).abs().max() <= 1e-4 * wanted.abs().max(), (case.name, name)


def test_a_model_in_bfloat16_is_saved_and_opened_as_that(tmp_path):
    model = canon_model().bfloat16()
    model.save_pretrained(tmp_path / "model")
    assert {tensor.dtype for tensor in reopened(tmp_path / "model").parameters()} == {torch.bfloat16}
    assert_close(canon_logits(tmp_path / "model"), reopened(tmp_path / "model", dtype=torch.float32)(IDS).logits)


@pytest.fixture(scope="module")
def taps(tmp_path_factory):
    base = tmp_path_factory.mktemp("taps") / "base"
    stock_model().save_pretrained(base)
    return canon_train(base, base.parent / "taps.safetensors", "--add-canon", "AD", "--only-canon")


def test_taps_replace_those_of_a_base_model(taps):
    model = load_taps(randomized(add_canon(stock_model(auto=hf.AutoModel), "D")), taps)
    assert model.config.canon_set == "AD"
    for name, tensor in load_file(taps).items():
        assert torch.equal(model.get_parameter(name.removeprefix("model.")), tensor)


def test_taps_for_another_model_are_refused(taps):
    with pytest.raises(ValueError, match="another model, whose num_hidden_layers is 2, not 3"):
        load_taps(stock_model(num_hidden_layers=3), taps)
    with pytest.raises(ValueError, match="another model, whose rope_theta is 10000.0, not 50.0"):
        load_taps(stock_model(rope_theta=50.0), taps)
    with pytest.raises(ValueError, match="its canon_set is 'AD', but the model has Canon with 'ABCD'"):
        load_taps(canon_model(), taps)


def test_a_damaged_file_of_taps_changes_nothing(taps, tmp_path):
    model, damaged, tensors = stock_model(), tmp_path / "damaged", load_file(taps)
    with safe_open(taps, framework="pt") as opened:
        metadata = opened.metadata()
    name = "model.layers.1.canonA.weight"

    def with_config(old, new):
        return metadata | {"canon.config": metadata["canon.config"].replace(old, new)}

    for message, new_tensors, new_metadata in [
        ("not a file of taps", tensors, {}),
        ("taps_version is '2'", tensors, metadata | {"canon.taps_version": "2"}),
        ("describes no Transformer", tensors, metadata | {"canon.config": "{}"}),
        ("any beyond ABCD", tensors, with_config('"sites":"AD"', '"sites":"ADM"')),
        ("only the C[+][+] library runs", tensors, with_config('"dynamic_rank":0', '"dynamic_rank":2')),
        (f"{name} is missing", {key: value for key, value in tensors.items() if key != name}, metadata),
        (r"is \[3\], but must be \[16, 1, 4\]", tensors | {name: torch.ones(3)}, metadata),
        ("must be left out", tensors | {"lm_head.weight": torch.ones(3)}, metadata),
    ]:
        save_file(new_tensors, damaged, new_metadata)
        with pytest.raises(ValueError, match=message):
            load_taps(model, damaged)
    damaged.write_bytes(taps.read_bytes()[:-9])
    with pytest.raises(ValueError, match="damaged: "):
        load_taps(model, damaged)
    assert type(model) is hf.LlamaForCausalLM
