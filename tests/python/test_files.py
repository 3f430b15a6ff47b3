"""Files that transformers opens must give its results here, and files saved here must open there."""

import json
import subprocess

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file, save_model

SIZES = {"vocab_size": 30, "hidden_size": 32, "num_hidden_layers": 2, "initializer_range": 0.2}
ATTENTION = SIZES | {"intermediate_size": 40, "num_attention_heads": 4, "num_key_value_heads": 2}
CONFIGS = {
    "llama": transformers.LlamaConfig(**ATTENTION, tie_word_embeddings=True),
    "mixtral": transformers.MixtralConfig(**ATTENTION, num_local_experts=3, tie_word_embeddings=True),
    "mamba": transformers.MambaConfig(**SIZES),
}
LLAMA3 = {"rope_type": "llama3", "rope_theta": 100.0, "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
IDS = torch.tensor([[29, 3, 1, 4, 29, 5, 9, 2, 6, 5, 3, 5], [8, 9, 7, 9, 3, 29, 3, 8, 4, 6, 2, 6]])


@pytest.fixture
def directory(tmp_path):
    torch.manual_seed(0)
    return tmp_path / "model"


def saved(family, directory):
    model = transformers.AutoModelForCausalLM.from_config(CONFIGS[family])
    model.save_pretrained(directory)
    return model


def change_config(directory, keys):
    path = directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))


def opened(directory):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(directory, output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"]
    return model


@pytest.fixture
def check_alike(canon_outputs):
    """Compares the logits, the loss and the embedding's gradient, and returns our outputs."""

    def check(directory):
        model = opened(directory)
        theirs = model(IDS, labels=IDS)
        theirs.loss.backward()
        ours = canon_outputs(directory, {"input_ids": IDS}, "--gradients")
        assert (ours["logits"] - theirs.logits).abs().max() < 5e-4
        assert ours["loss"].item() == pytest.approx(theirs.loss.item(), abs=1e-4)
        embedding = min(
            name for name in ours if "embed" in name or "lm_head" in name and model.config.tie_word_embeddings
        )
        assert (ours[embedding] - model.get_input_embeddings().weight.grad).abs().max() < 1e-4
        return ours

    return check


@pytest.mark.parametrize(
    "keys",
    [
        {"hidden_act": "relu"},
        {"hidden_act": "gelu_pytorch_tanh"},
        {"initializer_range": 0.0},
        {"pad_token_id": -1},
        {"rope_parameters": LLAMA3, "max_position_embeddings": 16},
        {"rope_parameters": LLAMA3 | {"original_max_position_embeddings": 512}, "original_max_position_embeddings": 16},
    ],
    ids=lambda keys: str(list(keys.items())[-1]),
)
def test_keys(keys, directory, check_alike):
    saved("llama", directory)
    change_config(directory, keys)
    check_alike(directory)


@pytest.mark.parametrize("keys", [{"rope_dim": 4}, {"rope_version": "lingua"}])
def test_keys_that_transformers_ignores_are_refused(keys, directory, canon_logits):
    model = saved("llama", directory)
    change_config(directory, keys)
    assert torch.equal(opened(directory)(IDS).logits, model(IDS).logits)
    with pytest.raises(subprocess.CalledProcessError):
        canon_logits(directory, IDS)


def test_transformers_weights(directory, check_alike):
    saved("llama", directory)
    (directory / "model.safetensors").rename(directory / "tuned.safetensors")
    saved("llama", directory)
    change_config(directory, {"transformers_weights": "tuned.safetensors"})
    check_alike(directory)


@pytest.mark.parametrize("family", CONFIGS)
@pytest.mark.parametrize("form", ["base model", "head alone", "as in memory"])
def test_tensor_names(family, form, directory, check_alike):
    model = saved(family, directory)
    path = directory / "model.safetensors"
    if form == "base model":
        model.base_model.save_pretrained(directory)
    elif form == "head alone":
        save_file(
            {"lm_head.weight" if "embed" in name else name: value for name, value in load_file(path).items()}, path
        )
    else:
        save_model(model, path)
    assert {name for name in check_alike(directory) if "grad." in name} == {f"grad.{name}" for name in load_file(path)}


@pytest.mark.parametrize("family", CONFIGS)
def test_padding(family, directory, canon_outputs):
    model = saved(family, directory)
    mask = torch.ones_like(IDS)
    mask[0, :4] = mask[1, 7:] = 0
    labels = IDS.masked_fill(mask == 0, -100)
    labels[0, 4] = -100  # Or transformers would predict a row's first token from padding.
    theirs = model(IDS, attention_mask=mask, labels=labels)
    ours = canon_outputs(directory, {"input_ids": IDS, "attention_mask": mask}, "--gradients", "--chunk", 5)
    assert (ours["logits"] - theirs.logits)[mask == 1].abs().max() < 5e-4
    assert ours["loss"].item() == pytest.approx(theirs.loss.item(), abs=1e-4)


@pytest.mark.parametrize(
    "variant",
    [
        {"preset": "llama"},
        {"preset": "llama", "mlp": {"activation": "gelu_tanh"}},
        {"preset": "llama", "mixer": {"heads": 3, "head_dim": 4}, "mlp": {"type": "experts", "balance": 0}},
        {"preset": "mamba2", "mixer": {"type": "mamba1", "inner": 24}, "mlp": "none"},
    ],
    ids=["llama", "gelu", "mixtral with heads that do not divide the width", "mamba with 1.5 times the channels"],
)
def test_our_files_open_in_transformers(variant, program, canon_logits, tmp_path):
    changes = json.dumps({key: value for key, value in variant.items() if key != "preset"})
    flags = ["--task", "copy", "--width", 16, "--layers", 1, "--steps", 1, "--batch", 1, "--variant", changes]
    program("canon", "train", variant["preset"], *flags, "--output", tmp_path / "run")
    model = opened(tmp_path / "run/model")
    assert model.config.eos_token_id is None
    ids = IDS % model.config.vocab_size
    assert (canon_logits(tmp_path / "run/model", ids) - model(ids).logits).abs().max() < 5e-4
