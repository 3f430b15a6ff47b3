"""Turns a checkpoint of the authors' trainer, consolidated.pth and params.json, into a model directory."""

import argparse
import json
import os
import pickle
import re
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

Config = dict[str, Any]

TOP_NAMES = {"tok_embeddings": "model.embed_tokens", "norm": "model.norm", "output": "lm_head"}
LAYER_NAMES = {
    "attention_norm": "input_layernorm",
    "ffn_norm": "post_attention_layernorm",
    "canonA": "canonA",
    "canonC": "canonC",
    **{f"attention.w{letter}": f"self_attn.{letter}_proj" for letter in "qkvo"},
    **{f"attention.{name}": f"self_attn.{name}" for name in ("q_norm", "k_norm", "canonB")},
    "feed_forward.w1": "mlp.gate_proj",
    "feed_forward.w3": "mlp.up_proj",
    "feed_forward.w2": "mlp.down_proj",
    "feed_forward.canonD": "mlp.canonD",
}
RENAMED_KEYS = {"dim": "hidden_size", "n_layers": "num_hidden_layers", "vocab_size": "vocab_size"}
KEPT_KEYS = (
    *("head_dim", "qk_norm", "rope_dim", "rope_theta"),
    *("canon_set", "canon_kernel", "canon_residual", "canon_activation", "canon_bias"),
)

# The keys that a linear model's config may have for one of the trainer's, in the order in which they count.
LINEAR_KEYS = {
    **{old: (new,) for old, new in RENAMED_KEYS.items()},
    "n_heads": ("num_heads",),
    "n_kv_heads": ("num_kv_heads",),
    "norm_eps": ("layer_norm_epsilon", "norm_eps"),
    "weight_tying": ("tie_word_embeddings",),
}
CANON_DEFAULTS = {"canon_set": "", "canon_kernel": 4, "canon_residual": True, "canon_activation": False}


class ConversionError(Exception):
    """Bad input, in one line."""


def read_json(path: Path) -> Config:
    try:
        value = json.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ConversionError(f"{path}: not valid JSON: {error}") from error
    if not isinstance(value, dict):
        raise ConversionError(f"{path}: the JSON must be an object")
    return value


def check_whole(path: Path) -> None:
    """Names the usual results of a download that failed. PyTorch writes a zip archive, whose table comes last."""
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"version https://git-lfs"):
        raise ConversionError(f"{path}: this is a Git LFS pointer; fetch the file with `git lfs pull`")
    if b"PK\x03\x04".startswith(start[:4]) and not zipfile.is_zipfile(path):
        raise ConversionError(f"{path}: the file is truncated at {path.stat().st_size} bytes; download it again")


def read_tensors(path: Path) -> dict[str, torch.Tensor]:
    """Reads tensors alone: a pickle that would run code is refused."""
    check_whole(path)
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except (RuntimeError, OSError, EOFError, pickle.UnpicklingError) as error:
        raise ConversionError(f"{path}: not a PyTorch file of plain tensors") from error
    tensors = stored.get("model") if isinstance(stored, dict) else None
    if not isinstance(tensors, dict) or not all(isinstance(value, torch.Tensor) for value in tensors.values()):
        raise ConversionError(f"{path}: there are no tensors under the key 'model'")
    return tensors


def llama_name(name: str) -> str:
    stem, _, kind = name.rpartition(".")
    if stem in TOP_NAMES:
        return f"{TOP_NAMES[stem]}.{kind}"
    layer = re.fullmatch(r"layers\.(\d+)\.(.+)", stem)
    if layer is None or layer[2] not in LAYER_NAMES:
        raise ConversionError(f"tensor {name} is not part of a Llama")
    return f"model.layers.{layer[1]}.{LAYER_NAMES[layer[2]]}.{kind}"


def convert_llama(tensors: dict[str, torch.Tensor], params: Path) -> tuple[dict[str, torch.Tensor], Config]:
    model = read_json(params).get("model")
    for key in RENAMED_KEYS:
        if not isinstance(model, dict) or not isinstance(model.get(key), int):
            raise ConversionError(f"{params}: model.{key} is missing, or is not a whole number")
    assert isinstance(model, dict)
    if not model.get("n_heads") and not model.get("head_dim"):
        raise ConversionError(f"{params}: model.n_heads and model.head_dim are both missing")
    if model.get("sliding_window") is not None:
        raise ConversionError(f"{params}: model.sliding_window has no place in a LlamaCanon config")

    tied = bool(model.get("weight_tying"))
    renamed = {llama_name(name): value for name, value in tensors.items() if not (tied and name.startswith("output."))}
    gate = renamed.get("model.layers.0.mlp.gate_proj.weight")
    if gate is None:
        raise ConversionError("tensor layers.0.feed_forward.w1.weight is missing")
    return renamed, {
        "model_type": "LlamaCanon",
        "architectures": ["LlamaCanonForCausalLM"],
        **{new: model[old] for old, new in RENAMED_KEYS.items()},
        **{key: model[key] for key in KEPT_KEYS if key in model},
        "num_attention_heads": model.get("n_heads") or model["dim"] // model["head_dim"],
        "num_key_value_heads": model.get("n_kv_heads"),
        "intermediate_size": gate.shape[0],  # The trainer has several rules for this, and the tensor shows the result.
        "rms_norm_eps": model.get("norm_eps", 1e-5),
        "tie_word_embeddings": tied,
        "rope_version": "lingua",
    }


def meaning(key: str, value: Any) -> Any:
    """Only the capitals of canon_set count, in any order."""
    return set(value) & set("ABCD") if key == "canon_set" and isinstance(value, str) else value


def check_agreement(config: Config, config_path: Path, params: Path) -> None:
    """Refuses a config that differs from the trainer's record of the model in any setting that both have."""
    model = read_json(params).get("model")
    if not isinstance(model, dict):
        raise ConversionError(f"{params}: model is missing, or is not an object")
    settings = CANON_DEFAULTS | config
    for key, trained in model.items():
        name = next((name for name in LINEAR_KEYS.get(key, (key,)) if settings.get(name) is not None), None)
        if trained is None or name is None or name == "model_type":
            continue
        if meaning(key, trained) != meaning(key, settings[name]):
            raise ConversionError(
                f"{config_path}: {name} is {json.dumps(settings[name])}, but model.{key} is {json.dumps(trained)} in "
                f"{params}; give the config of the recipe that trained these weights"
            )


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def convert(source: Path, destination: Path, config_path: Path | None) -> None:
    if destination.exists():
        raise ConversionError(f"{destination}: already exists")
    weights = source / "consolidated.pth" if source.is_dir() else source
    params = weights.parent / "params.json"
    tensors = read_tensors(weights)
    if any(name.startswith("trans.") for name in tensors):
        if config_path is None:
            raise ConversionError(f"{weights}: a GLA, GDN or Mamba-2 model needs --config, its *_model_HF.json")
        tensors = {name.removeprefix("trans."): value for name, value in tensors.items()}
        config = read_json(config_path)
        if params.exists():
            check_agreement(config, config_path, params)
    elif config_path is not None:
        raise ConversionError(f"{weights}: a Llama takes its config from params.json, not from --config")
    else:
        tensors, config = convert_llama(tensors, params)

    # safetensors refuses tensors that share memory, as a tied head does.
    seen: set[int] = set()
    for name, value in tensors.items():
        address = value.untyped_storage().data_ptr()
        tensors[name] = value.clone().contiguous() if address in seen else value.contiguous()
        seen.add(address)

    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent) as work:
        staged = Path(work) / "model"
        staged.mkdir()
        (staged / "config.json").write_text(json.dumps(config, indent=2) + "\n")
        save_file(tensors, staged / "model.safetensors", metadata={"format": "pt"})
        shutil.copymode(staged / "config.json", staged / "model.safetensors")
        for path in (*staged.iterdir(), staged):
            sync(path)
        staged.rename(destination)
    sync(destination.parent)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="consolidated.pth, or the directory that holds it")
    parser.add_argument("destination", type=Path, help="the model directory to create")
    parser.add_argument("--config", type=Path, help="for GLA, GDN and Mamba-2: the recipe's *_model_HF.json")
    arguments = parser.parse_args()
    try:
        convert(arguments.source, arguments.destination, arguments.config)
    except (ConversionError, OSError) as error:
        sys.exit(f"convert: {error}")


if __name__ == "__main__":
    main()
