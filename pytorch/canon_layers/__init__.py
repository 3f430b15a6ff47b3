"""Canon layers and the gated delta rule for PyTorch, on the CPU and with CUDA.

With transformers installed, importing this also lets its Auto classes open models with Canon.
"""

from typing import NoReturn

from . import functional
from .canon import Canon
from .causal_conv1d import causal_conv1d_fn, causal_conv1d_update
from .delta_rule import chunk_gated_delta_rule
from .short_convolution import ShortConvolution

__all__ = [
    "Canon",
    "ShortConvolution",
    "add_canon",
    "causal_conv1d_fn",
    "causal_conv1d_update",
    "chunk_gated_delta_rule",
    "functional",
    "load_taps",
]

try:
    from .hf import *  # noqa: F403
    from .hf import add_canon, load_taps
except ImportError as error:  # The operators need no transformers.
    _reason = error

    def _needs_transformers(*_: object, **__: object) -> NoReturn:
        raise ImportError(f"this needs transformers, which canon_layers could not use: {_reason}") from _reason

    add_canon = load_taps = _needs_transformers
