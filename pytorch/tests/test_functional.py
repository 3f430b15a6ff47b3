"""Canon and its fusions against their definitions, in each type and layout."""

import itertools

import plain
import pytest
import torch
from canon_layers import functional
from plain import assert_close, assert_matches, each_type, integers, random

OFFSETS = [0, 1, 1, 3, 21, 45]
LAYOUTS = {
    "contiguous": lambda x: x,
    "channels first": lambda x: x.mT.contiguous().mT,
    "channels outermost": lambda x: x.permute(2, 0, 1).contiguous().permute(1, 2, 0),
    "some channels of more": lambda x: torch.cat([x, x], 2)[:, :, 1 : 1 + x.shape[2]].copy_(x),
    "some tokens of more": lambda x: torch.cat([x, x], 1)[:, : x.shape[1]],
    "every other channel": lambda x: x.repeat_interleave(2, 2)[:, :, ::2],
    "one sequence repeated": lambda x: x[:1].expand(x.shape),
    "one token repeated": lambda x: x[:, :1].expand(x.shape),
}


@each_type
@pytest.mark.parametrize("layout", ["contiguous", "channels first"])
def test_canon_with_every_option(dtype, layout):
    for taps, residual, activation in itertools.product([1, 2, 3, 4, 7], [False, True], [None, "silu"]):
        x = LAYOUTS[layout](random(2, 37, 40, dtype=dtype))
        options = {"residual": residual, "activation": activation}
        assert_matches(
            lambda *given, options=options: functional.canon(*given, **options),
            lambda *given, options=options: plain.canon(*given, **options),
            [x, random(40, taps, dtype=dtype), random(40, dtype=dtype)],
            dtype,
        )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(3, 9, 5), (1, 9, 5), (3, 1, 5), (3, 9, 1)])
def test_any_strides_of_x_and_of_its_gradient(layout, shape):
    x, weight = LAYOUTS[layout](random(*shape)).detach().requires_grad_(), random(4, shape[2]).T.requires_grad_()
    y = functional.canon(x, weight)
    assert_close(y, plain.canon(x, weight))
    for arrange in LAYOUTS.values():
        dy = arrange(random(*shape))
        expected = torch.autograd.grad(plain.canon(x, weight), (x, weight), dy)
        for actual, wanted in zip(torch.autograd.grad(y, (x, weight), dy, retain_graph=True), expected, strict=True):
            assert_close(actual, wanted)


@each_type
@pytest.mark.parametrize("activation", [None, "silu"])
def test_packed_sequences_continue_their_histories(dtype, activation):
    assert_matches(
        lambda x, w, h: functional.canon(x, w, history=h, cu_seqlens=integers(OFFSETS), activation=activation),
        lambda x, w, h: plain.by_sequence(lambda x, h: plain.canon(x, w, None, h, True, activation), x, OFFSETS, h),
        [random(1, 45, 24, dtype=dtype), random(24, 1, 4, dtype=dtype), random(5, 3, 24, dtype=dtype)],
        dtype,
    )


def test_float_weights_keep_a_float_gradient_beside_16_bit_activations():
    x, weight = random(2, 300, 8, dtype=torch.bfloat16), random(8, 4).requires_grad_()
    y = functional.canon(x, weight)
    assert y.dtype == torch.bfloat16
    expected = torch.autograd.grad(plain.canon(x.float(), weight).sum(), weight)
    assert_close(torch.autograd.grad(y.sum(), weight)[0], expected[0])


@pytest.mark.parametrize("shape", [(0, 5, 4), (2, 0, 4), (2, 5, 0)])
@pytest.mark.parametrize("layout", ["contiguous", "channels first"])
def test_empty_inputs(shape, layout):
    x, weight = LAYOUTS[layout](random(*shape)).requires_grad_(), random(shape[2], 4).requires_grad_()
    for y in functional.canon(x, weight), functional.norm_canon(x, weight[:, 0], weight):
        assert y.shape == shape
        y.sum().backward()
    functional.canon_gate(x, weight).sum().backward()
    assert not weight.grad.any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("layout", ["contiguous", "channels first"])
def test_threads_share_a_large_call(dtype, layout):
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        x = LAYOUTS[layout](random(2, 70, 300, dtype=dtype))
        assert_matches(functional.canon, plain.canon, [x, random(300, 4, dtype=dtype)], dtype)
    finally:
        torch.set_num_threads(before)


@each_type
@pytest.mark.parametrize("options", [{}, {"residual": False, "activation": "silu"}], ids=["default", "SiLU"])
def test_fusions(dtype, options):
    x, weight, bias, gain = (random(*shape, dtype=dtype) for shape in [(1, 45, 64), (64, 4), (64,), (64,)])
    packed = {"cu_seqlens": integers(OFFSETS), **options}

    def alone(function):
        return lambda x, *others: plain.by_sequence(lambda piece: function(piece, *others), x, OFFSETS)

    assert_matches(
        lambda *given: functional.norm_canon(*given, eps=0.1, **packed),
        alone(lambda x, gain, *taps: plain.canon(plain.norm(x, gain, 0.1), *taps, **options)),
        [x, gain, weight, bias],
        dtype,
    )
    assert_matches(
        lambda *given: functional.canon_gate(*given, **packed),
        alone(lambda *given: plain.gate(plain.canon(*given, **options))),
        [x, weight, bias],
        dtype,
    )
    for rotation in {"rope_dim": 16, "interleaved": False}, {"rope_dim": 4, "interleaved": True}:
        rotation |= {"head_dim": 16, "theta": 50.0}
        assert_matches(
            lambda *given, r=rotation: functional.canon_rotate(*given, query_heads=2, key_heads=1, **r, **packed),
            alone(lambda *given, r=rotation: plain.rotate(plain.canon(*given, **options), heads=3, **r)),
            [x, weight, bias],
            dtype,
        )


def test_no_backward_pass_changes_the_gradient_that_it_is_given():
    x, weight, dy = random(1, 3, 8).requires_grad_(), random(8, 4), random(1, 3, 8)
    before = dy.clone()
    functional.canon_rotate(x, weight, query_heads=1, key_heads=1, head_dim=4).backward(dy)
    assert torch.equal(dy, before)
