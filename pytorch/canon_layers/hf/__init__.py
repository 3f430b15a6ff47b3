"""Canon in Hugging Face transformers. Importing this registers the models with Canon in the Auto classes."""

from transformers.utils.versions import require_version

require_version("transformers>=5.27")  # The modules below would fail in less clear ways.

# ruff: noqa: E402
from .adding import add_canon
from .configs import (
    LlamaCanonConfig,
    MinistralCanonConfig,
    MistralCanonConfig,
    Qwen2CanonConfig,
    Qwen3CanonConfig,
)
from .families import LlamaCanonForCausalLM
from .taps import load_taps

__all__ = [
    "LlamaCanonConfig",
    "LlamaCanonForCausalLM",
    "MinistralCanonConfig",
    "MistralCanonConfig",
    "Qwen2CanonConfig",
    "Qwen3CanonConfig",
    "add_canon",
    "load_taps",
]
