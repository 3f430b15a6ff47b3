"""Canon and ShortConvolution."""

import plain
import pytest
import torch
from canon_layers import Canon, ShortConvolution
from plain import DEVICE, assert_close, integers, random

OFFSETS = [0, 1, 1, 3, 12]


def test_canon_has_the_authors_names_and_initial_values():
    assert {name: tuple(p.shape) for name, p in Canon(5).state_dict().items()} == {"weight": (5, 1, 4)}
    for taps in 2, 4:
        layer, bound = Canon(4000, taps, bias=True), taps**-0.5
        assert 0.99 * bound < layer.weight.abs().max() <= bound
        assert layer.weight.std().item() == pytest.approx(bound / 3**0.5, rel=0.03)
        assert not layer.bias.any()


@pytest.mark.parametrize("learning", [False, True])
def test_canon_continues_from_its_cache(learning):
    layer, x = Canon(8, activation="silu", device=DEVICE), random(2, 12, 8)
    cache = layer.new_cache(2)
    with torch.set_grad_enabled(learning):
        y = torch.cat([layer(piece, cache=cache) for piece in x.split([2, 1, 1, 8], 1)], 1)
    expected = plain.canon(x, layer.weight, activation="silu")
    assert_close(y, expected)
    assert torch.equal(cache, x[:, -3:].mT)
    assert not cache.requires_grad
    if learning:
        assert_close(*(torch.autograd.grad(result.sum(), layer.weight)[0] for result in (y, expected)))


def test_canon_keeps_packed_sequences_apart():
    layer, x = Canon(8, device=DEVICE), random(1, 12, 8)
    expected = plain.by_sequence(layer, x, OFFSETS)
    assert_close(layer(x, cu_seqlens=integers(OFFSETS)), expected)
    assert_close(layer(x, seq_idx=integers([[0, 1, 1] + [2] * 9])), expected)

    cache = random(4, 8, 3)
    alone = cache.clone()
    expected = plain.by_sequence(lambda piece, state: layer(piece, cache=state), x, OFFSETS, alone)
    assert_close(layer(x, cache=cache, cu_seqlens=integers(OFFSETS)), expected)
    assert torch.equal(cache, alone)


def test_padding_reaches_no_token():
    layer, x = Canon(8, device=DEVICE), random(1, 6, 8)
    x[:, :2] = torch.nan
    assert_close(layer(x, mask=integers([[0, 0, 1, 1, 1, 1]]))[:, 2:], layer(x[:, 2:]))


def test_canon_under_autocast():
    layer, x = Canon(8, device=DEVICE), random(2, 6, 8, dtype=torch.bfloat16)
    with torch.autocast(DEVICE, torch.bfloat16):
        y = layer(x)
    y.sum().backward()
    assert (y.dtype, layer.weight.grad.dtype) == (torch.bfloat16, torch.float32)
    assert_close(y, layer(x.float()), torch.bfloat16)


def test_short_convolution_is_a_conv1d_with_silu():
    layer, x, residual = ShortConvolution(8, 4, bias=True, device=DEVICE), random(2, 9, 8), random(2, 9, 8)
    y, cache = layer(x, residual=residual)
    assert cache is None
    assert_close(y, torch.nn.functional.silu(torch.nn.Conv1d.forward(layer, x.mT)[..., :9].mT) + residual)
    assert layer.state_size == 32


def test_short_convolution_makes_a_new_cache_for_several_tokens_and_moves_it_for_one():
    layer, x = ShortConvolution(8, 4, device=DEVICE), random(2, 6, 8)
    start, early = layer(x[:, :2], output_final_state=True)
    middle, cache = layer(x[:, 2:5], cache=early, output_final_state=True)
    assert torch.equal(early, torch.nn.functional.pad(x[:, :2].mT, (2, 0)))
    assert torch.equal(cache, x[:, 1:5].mT)
    end, moved = layer(x[:, 5:], cache=cache)
    assert moved is cache
    assert torch.equal(cache, x[:, 2:].mT)
    assert_close(torch.cat([start, middle, end], 1), layer(x)[0])


def test_short_convolution_on_packed_sequences():
    layer, x, cache = ShortConvolution(8, 3, activation=None, device=DEVICE), random(1, 12, 8), random(4, 8, 3)
    y, after = layer(x, cache=cache, cu_seqlens_cpu=torch.tensor(OFFSETS), output_final_state=True)
    for i, (a, b) in enumerate(zip(OFFSETS[:-1], OFFSETS[1:], strict=True)):
        longer = torch.cat([cache[i : i + 1].mT, x[:, a:b]], 1)
        assert_close(y[:, a:b], layer(longer)[0][:, 3:])
        assert torch.equal(after[i], longer[0, -3:].T)


def test_what_a_module_does_not_support_is_named():
    x = random(2, 5, 8)
    short, layer = ShortConvolution(8, 4, device=DEVICE), Canon(8, device=DEVICE)
    for message, call in {
        "the argument dilation": lambda: ShortConvolution(8, 4, dilation=2),
        "the argument cp_context": lambda: short(x, cp_context=object()),
        "activation is 'relu'": lambda: Canon(8, activation="relu"),
        "kernel_size 0": lambda: Canon(8, 0),
        "the batch must have one row": lambda: layer(x, cu_seqlens=integers([0, 10])),
        r"cache is \[2, 8, 3\]": lambda: short(x, cache=layer.new_cache(2)),
        r"cache is \[1, 8, 3\]": lambda: layer(x, cache=layer.new_cache(1)),
        r"mask is \[5\]": lambda: layer(x, mask=integers([1] * 5)),
    }.items():
        with pytest.raises((ValueError, NotImplementedError), match=message):
            call()
