"""Reading the files of taps that `canon train` writes."""

import dataclasses
import json
import os
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import nn

from .adding import Model, base_of, canon_keys, extend, in_order
from .configs import CanonKeys
from .layers import site_places

FORMAT_VERSION = "1"
# Where each site lies in a layer, and each setting's key in the file's config.
PATHS = {"A": "canonA", "B": "self_attn.canonB", "C": "canonC", "D": "mlp.canonD"}
KEYS = {
    "sites": "canon_set",
    "taps": "canon_kernel",
    "residual": "canon_residual",
    "silu": "canon_activation",
    "bias": "canon_bias",
    "frozen": "canon_frozen",
}
# The settings of the forms that only the C++ library runs, as plain Canon has them.
PLAIN_FORM = {
    "layers": {"first": 0, "end": 0, "step": 1},
    "shared_head_size": 0,
    "dynamic_head_size": 0,
    "dynamic_rank": 0,
}


def load_taps(model: Model, file: str | os.PathLike[str]) -> Model:
    """Gives a model the Canon layers in a file of taps, in place, and returns it. Nothing is changed if this raises.

    A base of other sizes or with another RoPE base is refused. Its weights are not compared, so it is up to you to
    pass the model that the taps were trained on.
    """
    base = base_of(model)
    try:
        with safe_open(file, framework="pt") as opened:
            spec = read_spec(opened.metadata() or {})
            tensors = {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118 - it is no mapping
        check_base(spec, base)
        keys = read_keys(spec, canon_keys(base.config))
        check_tensors(tensors, keys, base)
    except (SafetensorError, ValueError) as error:
        raise ValueError(f"{file}: {error}") from error
    except (LookupError, TypeError) as error:
        raise ValueError(f"{file}: its canon.config describes no Transformer with Canon ({error!r})") from error

    extend(model, keys)
    with torch.no_grad():
        for name, tensor in tensors.items():
            base.get_parameter(name.removeprefix("model.")).copy_(tensor)
    return model


def read_spec(metadata: dict[str, str]) -> Any:
    version = metadata.get("canon.taps_version")
    if version is None:
        raise ValueError("this is not a file of taps, since its metadata has no canon.taps_version")
    if version != FORMAT_VERSION:
        raise ValueError(f"canon.taps_version is {version!r}, but this package reads only {FORMAT_VERSION}")
    return json.loads(metadata["canon.config"])["model"]


def check_base(spec: Any, base: nn.Module) -> None:
    config = base.config
    mixer, mlp = spec["blocks"][0]["mixer"], spec["blocks"][0]["mlp"]
    theta = config.rope_parameters["rope_theta"]
    settings = {
        "vocab_size": (spec["vocab"], config.vocab_size),
        "hidden_size": (spec["width"], config.hidden_size),
        "num_hidden_layers": (spec["layers"], config.num_hidden_layers),
        "intermediate_size": (mlp["width"], config.intermediate_size),
        "num_attention_heads": (mixer["heads"], config.num_attention_heads),
        "num_key_value_heads": (mixer["kv_heads"], config.num_key_value_heads),
        "head_dim": (mixer["head_dim"], base.layers[0].self_attn.head_dim),
        "rms_norm_eps": (spec["norm_eps"], config.rms_norm_eps),
        "rope_theta": (mixer["position"].get("theta", theta), theta),
    }
    for key, (trained, given) in settings.items():
        if trained != given:
            raise ValueError(f"these taps were trained on another model, whose {key} is {trained}, not {given}")


def read_keys(spec: Any, present: CanonKeys) -> CanonKeys:
    """The file's Canon, which must be able to replace all that the model has at `present`."""
    canon = spec["blocks"][0]["canon"]
    is_plain = {key: value for key, value in (PLAIN_FORM | canon).items() if key not in [*KEYS, "start"]} == PLAIN_FORM
    if not is_plain or any(block["canon"] != canon for block in spec["blocks"]):
        raise ValueError("it has a variant of Canon, or Canon that differs by layer, which only the C++ library runs")
    if not set(canon["sites"]) <= PATHS.keys():
        raise ValueError(f"its sites are {canon['sites']}, but only the C++ library has any beyond ABCD")
    keys = CanonKeys(**{name: canon[key] for key, name in KEYS.items()})
    widened = dataclasses.replace(present, canon_set=in_order(present.canon_set + keys.canon_set))
    for key, value in dataclasses.asdict(keys).items():
        if present.canon_set and getattr(widened, key) != value:
            raise ValueError(f"its {key} is {value!r}, but the model has Canon with {getattr(present, key)!r}")
    return keys


def check_tensors(tensors: dict[str, torch.Tensor], keys: CanonKeys, base: nn.Module) -> None:
    wanted: dict[str, list[int]] = {}
    for index, layer in enumerate(base.layers):
        for site, (_, channels) in site_places(layer).items():
            if site in keys.canon_set:
                wanted[f"model.layers.{index}.{PATHS[site]}.weight"] = [channels, 1, keys.canon_kernel]
                if keys.canon_bias:
                    wanted[f"model.layers.{index}.{PATHS[site]}.bias"] = [channels]
    for name in sorted(wanted.keys() | tensors.keys()):
        shape = list(tensors[name].shape) if name in tensors else "missing"
        if shape != wanted.get(name):
            raise ValueError(f"{name} is {shape}, but must be {wanted.get(name, 'left out')}")
