"""The operators as their definitions read, and what the tests share.

CANON_TEST_BACKEND is cpu, cuda, or emulator for a module that runs the CUDA kernels on CPU tensors.
"""

import os

import pytest
import torch
from torch.nn.functional import silu

BACKEND = os.environ.get("CANON_TEST_BACKEND", "cpu")
DEVICE = "cuda" if BACKEND == "cuda" else "cpu"
TYPES = [torch.float32, torch.bfloat16, torch.float16] + [torch.float64] * (BACKEND == "cpu")
# As a share of the largest entry. For 16 bits that is four roundings.
TOLERANCES = {torch.float64: 1e-12, torch.float32: 2e-5, torch.bfloat16: 4 * 2**-8, torch.float16: 4 * 2**-11}

each_type = pytest.mark.parametrize("dtype", TYPES, ids=str)
in_double = pytest.mark.skipif(BACKEND != "cpu", reason="only the CPU has kernels in double")


def random(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, device=DEVICE)


def integers(values):
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


def assert_close(actual, expected, dtype=torch.float32):
    assert actual.shape == expected.shape
    if expected.numel() > 0:
        error = (actual.cpu().double() - expected.cpu().double()).abs().max()
        assert error <= TOLERANCES[dtype] * expected.abs().max().item()


def assert_matches(function, definition, inputs, dtype):
    """Compares the results, and the gradients of all inputs, with those of the definition in double."""
    ours = [x.detach().requires_grad_() for x in inputs]
    exact = [x.detach().cpu().double().requires_grad_() for x in inputs]
    results, expected = (y if isinstance(y, tuple) else (y,) for y in (function(*ours), definition(*exact)))
    dys = [torch.randn_like(y) for y in results]
    gradients = torch.autograd.grad(results, ours, dys)
    exact_gradients = torch.autograd.grad(expected, exact, [dy.cpu().double() for dy in dys], materialize_grads=True)
    for actual, wanted in zip((*results, *gradients), (*expected, *exact_gradients), strict=True):
        assert_close(actual, wanted, dtype)


def by_sequence(function, x, offsets, *states):
    """Runs each sequence of a packed row alone."""
    pieces = zip(offsets[:-1], offsets[1:], strict=True)
    return torch.cat([function(x[:, a:b], *(s[i : i + 1] for s in states)) for i, (a, b) in enumerate(pieces)], 1)


def canon(x, weight, bias=None, history=None, residual=True, activation=None):
    taps = weight.flatten(1).T
    history = x.new_zeros(x.shape[0], len(taps) - 1, x.shape[2]) if history is None else history
    padded = torch.cat([history, x], 1)
    u = sum(tap * padded[:, j : j + x.shape[1]] for j, tap in enumerate(taps)) + (0 if bias is None else bias)
    return (silu(u) if activation else u) + (x if residual else 0)


def norm(x, gain, eps):
    return gain * x / (x.square().mean(-1, keepdim=True) + eps).sqrt()


def rotate(x, heads, head_dim, rope_dim, theta, interleaved):
    y = x.clone()
    for pair in range(rope_dim // 2):
        angle = torch.arange(x.shape[1], dtype=x.dtype) * theta ** (-2 * pair / rope_dim)
        for start in range(0, heads * head_dim, head_dim):
            a, b = (start + c for c in ((2 * pair, 2 * pair + 1) if interleaved else (pair, pair + rope_dim // 2)))
            y[..., a] = x[..., a] * angle.cos() - x[..., b] * angle.sin()
            y[..., b] = x[..., a] * angle.sin() + x[..., b] * angle.cos()
    return y


def gate(x):
    gates, values = x.chunk(2, -1)
    return silu(gates) * values


def delta_rule(q, k, v, g, beta, state=None, scale=None):
    q, k = (x.repeat_interleave(v.shape[2] // x.shape[2], 2) for x in (q, k))
    state = q.new_zeros(q.shape[0], *q.shape[2:], v.shape[3]) if state is None else state
    outputs = [v[:, :0]]
    for t in range(q.shape[1]):
        state = state * g[:, t, :, None, None].exp()
        u = beta[:, t, :, None] * (v[:, t] - (k[:, t, :, :, None] * state).sum(2))
        state = state + k[:, t, :, :, None] * u[:, :, None]
        outputs.append((q[:, t, :, :, None] * state).sum(2)[:, None] * (scale or q.shape[3] ** -0.5))
    return torch.cat(outputs, 1), state


def rule_inputs(batch, tokens, dtype=torch.float32, key_dim=4, value_dim=3):
    """Two heads of q and k, and four of v."""
    q, k = (torch.nn.functional.normalize(random(batch, tokens, 2, key_dim), dim=-1) for _ in range(2))
    g, beta = -random(batch, tokens, 4).abs() / 8 - 0.01, random(batch, tokens, 4).sigmoid()
    return [x.to(dtype) for x in (q, k, random(batch, tokens, 4, value_dim), g, beta)]
