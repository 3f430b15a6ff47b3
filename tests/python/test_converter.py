import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers

CONVERTER = Path(__file__).parents[2] / "tools/convert_pth.py"


def convert(*arguments):
    return subprocess.run([sys.executable, CONVERTER, *arguments], capture_output=True, text=True)


def as_trainer_saves(model, heads, kv_heads):
    """The trainer's names, and its RoPE pairs of neighbouring channels."""

    def paired(weight, count):
        return weight.unflatten(0, (count, 2, -1)).transpose(1, 2).flatten(0, 2)

    tensors = {"tok_embeddings": model.model.embed_tokens.weight, "norm": model.model.norm.weight}
    tensors["output"] = model.lm_head.weight
    for i, layer in enumerate(model.model.layers):
        attention, mlp = layer.self_attn, layer.mlp
        tensors |= {
            f"layers.{i}.attention_norm": layer.input_layernorm.weight,
            f"layers.{i}.ffn_norm": layer.post_attention_layernorm.weight,
            f"layers.{i}.attention.wq": paired(attention.q_proj.weight, heads),
            f"layers.{i}.attention.wk": paired(attention.k_proj.weight, kv_heads),
            f"layers.{i}.attention.wv": attention.v_proj.weight,
            f"layers.{i}.attention.wo": attention.o_proj.weight,
            f"layers.{i}.feed_forward.w1": mlp.gate_proj.weight,
            f"layers.{i}.feed_forward.w3": mlp.up_proj.weight,
            f"layers.{i}.feed_forward.w2": mlp.down_proj.weight,
        }
        # Two taps and no residual, set to pass the current token through.
        for site, width in (("canonA", 32), ("attention.canonB", 48), ("canonC", 32), ("feed_forward.canonD", 80)):
            tensors[f"layers.{i}.{site}"] = torch.tensor([0.0, 1.0]).repeat(width, 1, 1)
    return {f"{name}.weight": value.detach() for name, value in tensors.items()}


@pytest.mark.parametrize("tied", [False, True])
def test_llama(tied, canon_logits, tmp_path):
    torch.manual_seed(0)
    sizes = {"vocab_size": 30, "hidden_size": 32, "num_hidden_layers": 2, "intermediate_size": 40, "head_dim": 6}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(
        **sizes, **heads, rms_norm_eps=0.01, initializer_range=0.2, tie_word_embeddings=tied
    )
    model = transformers.LlamaForCausalLM(config)
    for name, parameter in model.named_parameters():
        if "norm" in name:
            torch.nn.init.uniform_(parameter, 0.5, 1.5)
    torch.save({"model": as_trainer_saves(model, 4, 2)}, tmp_path / "consolidated.pth")
    params = {
        "dim": 32,
        "n_layers": 2,
        "n_heads": 4,
        "n_kv_heads": 2,
        "head_dim": 6,
        "vocab_size": 30,
        "norm_eps": 0.01,
    }
    params |= {"canon_set": "ABCD", "canon_kernel": 2, "canon_residual": False, "weight_tying": tied, "rope_dim": None}
    (tmp_path / "params.json").write_text(json.dumps({"model": params}))

    assert convert(tmp_path, tmp_path / "converted").returncode == 0
    ids = torch.randint(30, (2, 12))
    assert (canon_logits(tmp_path / "converted", ids) - model(ids).logits).abs().max() < 5e-4
    assert "already exists" in convert(tmp_path, tmp_path / "converted").stderr


def test_linear_model(canon_logits, tmp_path):
    torch.manual_seed(0)
    model = transformers.MambaForCausalLM(transformers.MambaConfig(vocab_size=30, hidden_size=16, num_hidden_layers=1))
    torch.save({"model": {f"trans.{name}": value for name, value in model.state_dict().items()}}, tmp_path / "a.pth")
    model.config.to_json_file(tmp_path / "recipe.json")

    assert "needs --config" in convert(tmp_path / "a.pth", tmp_path / "converted").stderr
    assert convert(tmp_path / "a.pth", tmp_path / "converted", "--config", tmp_path / "recipe.json").returncode == 0
    ids = torch.randint(30, (1, 12))
    assert (canon_logits(tmp_path / "converted", ids) - model(ids).logits).abs().max() < 5e-4


def test_damaged_file(tmp_path):
    (tmp_path / "consolidated.pth").write_text("not a checkpoint")
    result = convert(tmp_path, tmp_path / "converted")
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1
    assert "consolidated.pth: not a PyTorch file" in result.stderr
    assert not (tmp_path / "converted").exists()


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.99])
def test_truncated_file(share, tmp_path):
    path = tmp_path / "consolidated.pth"
    torch.save({"model": {"norm.weight": torch.ones(10000)}}, path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    assert "consolidated.pth: the file is truncated" in convert(tmp_path, tmp_path / "converted").stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, None),
        ({"norm_eps": 1e-6}, "norm_eps is 1e-05, but model.norm_eps is 1e-06"),
        ({"n_heads": 8}, "num_heads is 2, but model.n_heads is 8"),
        ({"canon_residual": False}, "canon_residual is true, but model.canon_residual is false"),
    ],
)
def test_config_must_agree_with_params(change, message, tmp_path):
    torch.save({"model": {"trans.model.norm.weight": torch.ones(16)}}, tmp_path / "consolidated.pth")
    config = {"model_type": "GLACanon", "hidden_size": 16, "num_heads": 2, "norm_eps": 1e-5, "canon_set": "AbbCD"}
    params = {"dim": 16, "n_heads": 2, "n_kv_heads": None, "norm_eps": 1e-5, "canon_set": "ACD", "seed": 1}
    (tmp_path / "recipe.json").write_text(json.dumps(config))
    (tmp_path / "params.json").write_text(json.dumps({"model": params | change}))
    result = convert(tmp_path, tmp_path / "converted", "--config", tmp_path / "recipe.json")
    assert (tmp_path / "converted").exists() == (message is None)
    assert message in result.stderr if message else result.returncode == 0
