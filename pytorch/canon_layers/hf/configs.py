"""The configs of models with Canon. Each has a model_type of its own, so stock transformers cannot drop the taps."""

from dataclasses import dataclass
from typing import Any

import transformers
from huggingface_hub.dataclasses import strict

SITES = "ABCD"


@dataclass(kw_only=True, eq=False, repr=False)
class CanonKeys:
    """The keys of config.json that describe Canon. Only the capitals in `canon_set` count."""

    # Tensor parallelism splits the channels that Canon-B and Canon-D take whole.
    base_model_tp_plan = None

    canon_set: str = ""
    canon_kernel: int = 4
    canon_residual: bool = True
    canon_activation: bool = False
    canon_bias: bool = False
    canon_frozen: bool = False

    def validate_canon_kernel(self) -> None:
        if self.canon_kernel < 1:
            raise ValueError(f"canon_kernel is {self.canon_kernel}, but must be at least 1")


@strict
class LlamaCanonConfig(CanonKeys, transformers.LlamaConfig):
    """The authors' Llama with Canon.

    `qk_norm` norms q and k over all heads together. `rope_dim` is the number of rotated channels in a head: None is
    all, and 0 is NoPE. `rope_version` pairs channel i with i + rope_dim / 2 ("huggingface"), or channel 2i with
    2i + 1 ("lingua").
    """

    model_type = "LlamaCanon"

    qk_norm: bool = False
    rope_dim: int | None = None
    rope_version: str = "huggingface"
    intermediate_size: int | None = 11008
    initializer_range: float | int = 0.02

    def __post_init__(self, **kwargs: Any) -> None:
        if self.intermediate_size is None:
            self.intermediate_size = 8 * self.hidden_size // 3
        super().__post_init__(**kwargs)
        if self.rope_dim is not None:
            self.rope_parameters["partial_rotary_factor"] = self.rope_dim / self.head_dim

    def validate_architecture(self) -> None:
        """Unlike the stock Llama's, the heads need not divide the width."""
        if self.rope_dim is not None and self.rope_dim not in range(0, self.head_dim + 1, 2):
            raise ValueError(f"rope_dim is {self.rope_dim}, but must be an even number from 0 to {self.head_dim}")
        if self.rope_version not in ("huggingface", "lingua"):
            raise ValueError(f"rope_version is {self.rope_version!r}, but must be 'huggingface' or 'lingua'")


@strict
class MistralCanonConfig(CanonKeys, transformers.MistralConfig):
    """Mistral with Canon."""

    model_type = "MistralCanon"


@strict
class MinistralCanonConfig(CanonKeys, transformers.MinistralConfig):
    """Ministral, whose layers may differ in their windows, with Canon."""

    model_type = "MinistralCanon"


@strict
class Qwen2CanonConfig(CanonKeys, transformers.Qwen2Config):
    """Qwen2 with Canon."""

    model_type = "Qwen2Canon"


@strict
class Qwen3CanonConfig(CanonKeys, transformers.Qwen3Config):
    """Qwen3 with Canon."""

    model_type = "Qwen3Canon"
