"""Adding Canon to a model that has none, or has it at fewer sites."""

import copy
import dataclasses
from typing import Any, TypeVar

from torch import nn

from .configs import SITES, CanonKeys
from .families import CONFIGS
from .layers import CanonAttention, CanonDecoderLayer, CanonMLP
from .models import WITH_CANON, CanonModel, add_missing_sites, switch_classes

Model = TypeVar("Model", bound=nn.Module)


def add_canon(model: Model, sites: str = SITES) -> Model:
    """Adds Canon at some of the sites A, B, C and D of every layer, in place, and returns the model.

    `model` is a Llama, Mistral, Ministral, Qwen2 or Qwen3 of transformers, with or without a head. The new taps are
    zero, so no logit changes. Sites that the model has already keep their taps. Nothing is changed if this raises.
    """
    if not isinstance(sites, str) or not sites or not set(sites) <= set(SITES):
        raise ValueError(f"sites is {sites!r}, but must be some of the letters {SITES}")
    base = base_of(model)
    keys = canon_keys(base.config)
    if not keys.canon_residual and not set(sites) <= set(keys.canon_set):
        raise ValueError("this model's Canon has no residual, so zero taps at a new site would erase their input")
    extend(model, dataclasses.replace(keys, canon_set=in_order(keys.canon_set + sites)))
    return model


def in_order(sites: str) -> str:
    return "".join(site for site in SITES if site in sites)


def canon_keys(config: Any) -> CanonKeys:
    """The Canon that a model has. With no site, that is the defaults, whatever else its config says."""
    if not isinstance(config, CanonKeys) or not in_order(config.canon_set):
        return CanonKeys()
    keys = CanonKeys(**{field.name: getattr(config, field.name) for field in dataclasses.fields(CanonKeys)})
    return dataclasses.replace(keys, canon_set=in_order(keys.canon_set))


def base_of(model: nn.Module) -> nn.Module:
    """The module that has the layers. Refuses a model whose forward pass is not the one that Canon's replaces."""
    config = getattr(model, "config", None)
    model_type = getattr(config, "model_type", None)
    if model_type not in CONFIGS and not isinstance(config, CanonKeys):
        raise TypeError(
            f"cannot add Canon to a {type(model).__name__}, whose model_type is {model_type!r}; "
            f"it must be one of {', '.join(CONFIGS)}"
        )

    def becomes(module: nn.Module, wanted: type) -> bool:
        return issubclass(WITH_CANON.get(type(module), type(module)), wanted)

    bases = [module for module in model.modules() if becomes(module, CanonModel)]
    if len(bases) != 1:
        raise TypeError(f"cannot add Canon to a {type(model).__name__}: it must hold one base model of transformers")
    parts = [(bases[0], CanonModel)]
    for layer in bases[0].layers:
        parts.append((layer, CanonDecoderLayer))
        if becomes(layer, CanonDecoderLayer):
            parts += [(layer.self_attn, CanonAttention), (layer.mlp, CanonMLP)]
    for module, wanted in parts:
        if not becomes(module, wanted) or ("forward" in vars(module) and not isinstance(module, wanted)):
            raise TypeError(
                f"cannot add Canon to a {type(module).__name__} whose forward pass is not transformers' own. "
                "With a device_map, add Canon first, save the model, and open that with the map"
            )
    return bases[0]


def extend(model: nn.Module, keys: CanonKeys) -> None:
    """Gives the model the Canon that `keys` describe, with zeros where it had none."""
    stock = model.config
    # A head around a base model must see the change, or it would be saved as a stock model. Otherwise the config is
    # copied, since other models may have been built from it.
    config = stock if model is base_of(model) else copy.deepcopy(stock)
    if not isinstance(config, CanonKeys):
        stock_fields = {field.name for field in dataclasses.fields(config)}
        config.__class__ = CONFIGS[config.model_type]
        for stale in ("model_type", "auto_map"):
            vars(config).pop(stale, None)
        for field in dataclasses.fields(config):
            if field.name not in stock_fields:  # The stock model ignored any such key that it had.
                setattr(config, field.name, field.default)
    config.update(dataclasses.asdict(keys))
    for module in model.modules():
        if vars(module).get("config") is stock:
            module.config = config

    switch_classes(model)
    for canon in add_missing_sites(model):
        for parameter in canon.parameters():
            parameter.detach().zero_()
        canon._is_hf_initialized = True  # Or a later init_weights would draw its taps.
