"""The four sites. Each class goes before a family's own class of the same kind, and replaces only its forward pass."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import nn
from transformers import Cache
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb, eager_attention_forward

from .cache import CanonStates
from .tokens import Tokens


class Sites(NamedTuple):
    """What one layer's Canon modules need for a forward pass."""

    tokens: Tokens
    states: CanonStates | None
    layer: int

    def apply(self, owner: nn.Module, name: str, x: torch.Tensor) -> torch.Tensor:
        """Passes x through the module `name` of `owner`, if it has one."""
        canon = getattr(owner, name, None)
        if canon is None:
            return x
        mask = self.tokens.mask
        if self.states is None:
            y = canon(x, mask=mask, seq_idx=self.tokens.seq_idx)
        else:
            y = self.states.run((self.layer, name), canon, x, self.tokens)
        # Padding passes unchanged, since the last of it on the left predicts a token that a loss may count.
        return y if mask is None else torch.where(mask[..., None], y, x)

    def apply_joined(self, owner: nn.Module, name: str, *parts: torch.Tensor) -> Sequence[torch.Tensor]:
        """The same for several tensors whose channels lie side by side in the module."""
        if not hasattr(owner, name):
            return parts
        results = self.apply(owner, name, torch.cat(parts, dim=-1)).split([part.shape[-1] for part in parts], dim=-1)
        return [result.to(part.dtype) for result, part in zip(results, parts, strict=True)]


class CanonAttention(nn.Module):
    """Canon-B takes q, k and v after their norms and before the rotation."""

    # Only LlamaCanon changes these.
    norms_each_head = True
    rope_dim: int | None = None
    has_adjacent_pairs = False

    def forward(
        self,
        hidden_states: torch.Tensor,
        position_embeddings: tuple[torch.Tensor, torch.Tensor],
        attention_mask: torch.Tensor | None,
        sites: Sites,
        cache: Cache | None = None,
        **kwargs: Any,
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        q, k, v = self.q_proj(hidden_states), self.k_proj(hidden_states), self.v_proj(hidden_states)
        if hasattr(self, "q_norm"):
            q, k = self.normed(self.q_norm, q), self.normed(self.k_norm, k)
        q, k, v = (self.in_heads(x).transpose(1, 2) for x in sites.apply_joined(self, "canonB", q, k, v))
        q, k = self.rotated(q, k, *position_embeddings)
        if cache is not None:
            k, v = cache.update(k, v, self.layer_idx, kwargs=kwargs)

        window = getattr(self, "sliding_window", getattr(self.config, "sliding_window", None))
        if window is not None:
            kwargs["sliding_window"] = window
        attend = ALL_ATTENTION_FUNCTIONS.get_interface(self.config._attn_implementation, eager_attention_forward)
        dropout = self.attention_dropout if self.training else 0.0
        heads, weights = attend(self, q, k, v, attention_mask, dropout=dropout, scaling=self.scaling, **kwargs)
        return self.o_proj(heads.flatten(-2).contiguous()), weights

    def in_heads(self, x: torch.Tensor) -> torch.Tensor:
        return x.unflatten(-1, (-1, self.head_dim))

    def normed(self, norm: nn.Module, x: torch.Tensor) -> torch.Tensor:
        return norm(self.in_heads(x)).flatten(-2) if self.norms_each_head else norm(x)

    def rotated(self, q: torch.Tensor, k: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> Sequence[torch.Tensor]:
        end = self.head_dim if self.rope_dim is None else self.rope_dim
        if end == 0:
            return q, k
        # Scores do not depend on the order of a head's channels, so adjacent pairs can stay sorted into halves.
        turned = [
            torch.cat([x[..., 0:end:2], x[..., 1:end:2]], dim=-1) if self.has_adjacent_pairs else x[..., :end]
            for x in (q, k)
        ]
        turned = apply_rotary_pos_emb(*turned, cos, sin)
        if end == self.head_dim:
            return tuple(turned)
        return [torch.cat([first, x[..., end:]], dim=-1) for first, x in zip(turned, (q, k), strict=True)]


class CanonMLP(nn.Module):
    """Canon-D takes the gate and the up projection before the activation."""

    def forward(self, x: torch.Tensor, sites: Sites) -> torch.Tensor:
        gate, up = sites.apply_joined(self, "canonD", self.gate_proj(x), self.up_proj(x))
        # PyTorch's activations round a strided input differently, and zero taps are to change no bit.
        return self.down_proj(self.act_fn(gate.contiguous()) * up)


class CanonDecoderLayer(nn.Module):
    """Canon-A and Canon-C follow the two norms."""

    def forward(
        self,
        hidden_states: torch.Tensor,
        *,
        canon_tokens: Tokens,
        cache: Cache | None = None,
        **kwargs: Any,
    ) -> torch.Tensor:
        # The tokens come as an argument, so gradient checkpointing has them again when it repeats this call.
        attention = self.self_attn
        device = hidden_states.device
        sites = Sites(
            tokens=Tokens(*(None if tensor is None else tensor.to(device) for tensor in canon_tokens)),
            states=None if cache is None else CanonStates.of(cache, attention.config),
            layer=attention.layer_idx,
        )
        x = sites.apply(self, "canonA", self.input_layernorm(hidden_states))
        hidden_states = hidden_states + attention(hidden_states=x, sites=sites, cache=cache, **kwargs)[0]
        x = sites.apply(self, "canonC", self.post_attention_layernorm(hidden_states))
        return hidden_states + self.mlp(x, sites)


def site_places(layer: nn.Module) -> dict[str, tuple[nn.Module, int]]:
    """For each site of a decoder layer, the module that owns its Canon and the number of channels."""
    attention = layer.self_attn
    config = attention.config
    return {
        "A": (layer, config.hidden_size),
        "B": (attention, (config.num_attention_heads + 2 * config.num_key_value_heads) * attention.head_dim),
        "C": (layer, config.hidden_size),
        "D": (layer.mlp, 2 * config.intermediate_size),
    }
