"""What a base model and its heads do for Canon. Each class goes before a family's own class."""

import copy
from typing import Any, ClassVar

import torch
from torch import nn
from transformers import Cache, PreTrainedModel
from transformers.models.llama.modeling_llama import LlamaRMSNorm, LlamaRotaryEmbedding
from transformers.utils.deprecation import deprecate_kwarg
from transformers.utils.output_capturing import _CAN_RECORD_REGISTRY

from ..canon import Canon
from .cache import CanonStates
from .configs import LlamaCanonConfig
from .layers import CanonDecoderLayer, site_places
from .tokens import Tokens, padding_mask, sequence_indices

# Each of transformers' module classes that has a subclass with Canon. families.py fills it.
WITH_CANON: dict[type, Any] = {}


def switch_classes(model: nn.Module) -> None:
    """Turns stock modules into their subclasses with Canon, in place, so that they keep their weights and hooks."""
    for module in model.modules():
        module.__class__ = WITH_CANON.get(type(module), type(module))
    layer_names = {type(module).__name__ for module in model.modules() if isinstance(module, CanonDecoderLayer)}
    for module in model.modules():
        if isinstance(module, PreTrainedModel):  # Its constructor noted these by the names of the stock classes.
            module._no_split_modules = layer_names
            _CAN_RECORD_REGISTRY[module] = module._can_record_outputs


def add_missing_sites(model: nn.Module) -> list[Canon]:
    """Gives each layer the Canon modules of the config that it lacks. Returns those, with no values in them yet."""
    config = model.config
    added = []
    for layer in [module for module in model.modules() if isinstance(module, CanonDecoderLayer)]:
        like = layer.input_layernorm.weight  # The projections may be quantised or wrapped.
        for site, (owner, channels) in site_places(layer).items():
            if site in config.canon_set and not hasattr(owner, f"canon{site}"):
                canon = nn.utils.skip_init(
                    Canon,
                    channels,
                    kernel_size=config.canon_kernel,
                    bias=config.canon_bias,
                    activation="silu" if config.canon_activation else None,
                    residual=config.canon_residual,
                    device=like.device,
                    dtype=like.dtype,
                )
                canon.requires_grad_(not config.canon_frozen)
                owner.add_module(f"canon{site}", canon.train(owner.training))
                added.append(canon)
    return added


def apply_attention_keys(base: nn.Module, config: LlamaCanonConfig) -> None:
    """Gives a new base model the norms and the rotation that only LlamaCanon has."""
    for layer in base.layers:
        attention = layer.self_attn
        attention.norms_each_head = False
        attention.rope_dim = config.rope_dim
        attention.has_adjacent_pairs = config.rope_version == "lingua"
        if config.qk_norm:
            attention.q_norm = LlamaRMSNorm(attention.q_proj.out_features, eps=config.rms_norm_eps)
            attention.k_norm = LlamaRMSNorm(attention.k_proj.out_features, eps=config.rms_norm_eps)
    if config.rope_dim:
        rotated_part = copy.deepcopy(config)
        rotated_part.head_dim = config.rope_dim
        rotated_part.rope_parameters["partial_rotary_factor"] = 1.0
        base.rotary_emb = LlamaRotaryEmbedding(rotated_part)


class CanonPreTrainedModel(PreTrainedModel):
    """Builds the stock model, and then adds what the config asks for."""

    config_class: ClassVar[Any]

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        switch_classes(self)
        if isinstance(config, LlamaCanonConfig):
            apply_attention_keys(self.base_model, config)
        add_missing_sites(self)
        self.init_weights()

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, Canon):
            module.reset_parameters()
        else:
            super()._init_weights(module)

    @classmethod
    def from_pretrained(cls, *args: Any, **kwargs: Any) -> Any:
        result = super().from_pretrained(*args, **kwargs)
        model = result[0] if isinstance(result, tuple) else result
        for module in model.modules():
            if isinstance(module, Canon) and model.config.canon_frozen:  # Loading makes every parameter trainable.
                module.requires_grad_(False)
        return result


class CanonModel(CanonPreTrainedModel):
    """Tells the layers which tokens are padding, and which sequence each belongs to."""

    @deprecate_kwarg("past_key_values", "5.40.0", new_name="cache")  # type: ignore[untyped-decorator]
    def forward(
        self,
        input_ids: torch.Tensor | None = None,
        attention_mask: Any = None,
        position_ids: torch.Tensor | None = None,
        cache: Cache | None = None,
        inputs_embeds: torch.Tensor | None = None,
        use_cache: bool | None = None,
        **kwargs: Any,
    ) -> Any:
        if (input_ids is None) == (inputs_embeds is None):
            raise ValueError("give either input_ids or inputs_embeds")
        inputs: torch.Tensor = inputs_embeds if input_ids is None else input_ids
        if cache is not None:
            CanonStates.of(cache, self.config).count_tokens(inputs.shape[1])
        first_mask = attention_mask[self.config.layer_types[0]] if isinstance(attention_mask, dict) else attention_mask
        mask = padding_mask(first_mask, inputs, cache)
        return super().forward(
            input_ids=input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            cache=cache,
            inputs_embeds=inputs_embeds,
            use_cache=use_cache,
            canon_tokens=Tokens(mask=mask, seq_idx=sequence_indices(position_ids, inputs, mask)),
            **kwargs,
        )


class CanonForCausalLM(CanonPreTrainedModel):
    """Assisted decoding asks a cache to record its past before any forward pass, so Canon's part is added early."""

    def _prepare_cache_for_generation(
        self, generation_config: Any, model_kwargs: dict[str, Any], *args: Any, **kwargs: Any
    ) -> None:
        super()._prepare_cache_for_generation(generation_config, model_kwargs, *args, **kwargs)
        if model_kwargs.get("cache") is not None:
            states = CanonStates.of(model_kwargs["cache"], self.config)
            if generation_config.is_assistant:
                states.activate_past_recording(generation_config.num_assistant_tokens)
