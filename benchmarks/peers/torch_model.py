"""Llama with Canon-ABCD in PyTorch, written for torch.compile: joined projections, and Canon as shifted sums."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

VOCAB, LAYERS, EPS = 128, 4, 1e-5
Weights = dict[str, Tensor]


@dataclass(frozen=True)
class Size:
    name: str
    width: int
    heads: int
    mlp: int
    batch: int
    tokens: int
    layers: int = LAYERS
    vocab: int = VOCAB


def fresh_weights(size: Size) -> Weights:
    width = size.width
    matrices = {"model.embed_tokens": (size.vocab, width), "lm_head": (size.vocab, width)}
    weights = {"model.norm": torch.ones(width)}
    for layer in (f"model.layers.{i}." for i in range(size.layers)):
        matrices[layer + "self_attn.qkv"], matrices[layer + "self_attn.o_proj"] = (3 * width, width), (width, width)
        matrices[layer + "mlp.gate_up"], matrices[layer + "mlp.down_proj"] = (2 * size.mlp, width), (width, size.mlp)
        for norm in ("input_layernorm", "post_attention_layernorm"):
            weights[layer + norm] = torch.ones(width)
        sites = {"canonA": width, "self_attn.canonB": 3 * width, "canonC": width, "mlp.canonD": 2 * size.mlp}
        weights |= {layer + site: torch.rand(4, channels) - 0.5 for site, channels in sites.items()}
    weights |= {name: torch.randn(shape) / shape[1] ** 0.5 for name, shape in matrices.items()}
    return {name: tensor.requires_grad_() for name, tensor in weights.items()}


def as_stored(weights: Weights) -> Weights:
    """The same tensors under the names, and in the shapes, of a checkpoint."""
    stored: Weights = {}
    for name, tensor in weights.items():
        scope, _, last = name.rpartition(".")
        parts = {"qkv": ["q_proj", "k_proj", "v_proj"], "gate_up": ["gate_proj", "up_proj"]}.get(last)
        if parts:
            stored |= {f"{scope}.{part}": piece for part, piece in zip(parts, tensor.chunk(len(parts)), strict=True)}
        else:
            stored[name] = tensor.T[:, None] if last.startswith("canon") else tensor
    return {name + ".weight": tensor.detach().contiguous().clone() for name, tensor in stored.items()}


def save(directory: Path, size: Size, weights: Weights) -> None:
    from safetensors.torch import save_file  # A machine with a card may have PyTorch alone.

    config = {
        "model_type": "LlamaCanon",
        "vocab_size": size.vocab,
        "hidden_size": size.width,
        "intermediate_size": size.mlp,
        "num_hidden_layers": size.layers,
        "num_attention_heads": size.heads,
        "rms_norm_eps": EPS,
        "canon_set": "ABCD",
    }
    directory.mkdir()
    (directory / "config.json").write_text(json.dumps(config))
    save_file(as_stored(weights), directory / "model.safetensors")


def rope_table(size: Size) -> Tensor:
    pairs = size.width // size.heads // 2
    angles = torch.outer(torch.arange(size.tokens), 1e4 ** (-torch.arange(pairs).double() / pairs))
    return torch.stack([angles.cos(), angles.sin()]).float()


def canon(x: Tensor, taps: Tensor) -> Tensor:
    padded = functional.pad(x, (0, 0, 3, 0))
    return (x + sum(taps[j] * padded[:, j : j + x.shape[1]] for j in range(4))).to(x.dtype)


def rotate(x: Tensor, table: Tensor) -> Tensor:
    (a, b), (cos, sin) = x.chunk(2, -1), table
    return torch.cat([a * cos - b * sin, a * sin + b * cos], -1).to(x.dtype)


def norm(x: Tensor, gain: Tensor) -> Tensor:
    return functional.rms_norm(x, x.shape[-1:], gain, EPS)


def layer_weights(weights: Weights, layer: int) -> Weights:
    prefix = f"model.layers.{layer}."
    return {name[len(prefix) :]: tensor for name, tensor in weights.items() if name.startswith(prefix)}


def sublayers(
    weights: Weights, table: Tensor, x: Tensor, mix: Callable[[Tensor, str], Tensor], attend: Callable[..., Tensor]
) -> Tensor:
    """One layer, with mix(x, site) at each site of Canon and attend(q, k, v) on [batch, heads, tokens, size]."""

    def linear(x: Tensor, name: str) -> Tensor:
        return functional.linear(x, weights[name])

    h = mix(norm(x, weights["input_layernorm"]), "canonA")
    h = mix(linear(h, "self_attn.qkv"), "self_attn.canonB")
    q, k, v = h.unflatten(-1, (3, -1, 2 * table.shape[-1])).permute(2, 0, 3, 1, 4)
    h = attend(rotate(q, table), rotate(k, table), v)
    x = x + linear(h.transpose(1, 2).flatten(2), "self_attn.o_proj")
    h = mix(norm(x, weights["post_attention_layernorm"]), "canonC")
    gate, up = mix(linear(h, "mlp.gate_up"), "mlp.canonD").chunk(2, -1)
    return x + linear(functional.silu(gate) * up, "mlp.down_proj")


def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True)


def block(weights: Weights, table: Tensor, x: Tensor) -> Tensor:
    """One layer on whole sequences. It has Canon wherever it has taps."""

    def mix(x: Tensor, site: str) -> Tensor:
        return canon(x, weights[site]) if site in weights else x

    return sublayers(weights, table, x, mix, attend)


def head_loss(gain: Tensor, head: Tensor, x: Tensor, targets: Tensor) -> Tensor:
    logits = functional.linear(norm(x, gain), head)
    return functional.cross_entropy(logits.flatten(0, 1).float(), targets.flatten())


def loss_of(weights: Weights, table: Tensor, ids: Tensor, block: Callable[..., Tensor] = block) -> Tensor:
    """For a model of LAYERS layers."""
    x = functional.embedding(ids[:, :-1], weights["model.embed_tokens"])
    for layer in range(LAYERS):
        x = block(layer_weights(weights, layer), table, x)
    return head_loss(weights["model.norm"], weights["lm_head"], x, ids[:, 1:])
