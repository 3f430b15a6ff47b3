"""The functions that take causal-conv1d's arguments, against Conv1d and plain loops."""

import pytest
import torch
from canon_layers import causal_conv1d_fn, causal_conv1d_update
from plain import assert_close, assert_matches, each_type, integers, random
from torch.nn.functional import conv1d, pad, silu


def convolved(padded, weight, bias=None):
    return conv1d(padded.cpu(), weight[:, None].cpu(), None if bias is None else bias.cpu(), groups=len(weight))


@each_type
@pytest.mark.parametrize("channels_last", [False, True])
def test_the_result_keeps_the_layout_and_type(dtype, channels_last):
    x = random(2, 19, 8, dtype=dtype).mT if channels_last else random(2, 8, 19, dtype=dtype)
    weight, bias = random(8, 5, dtype=dtype), random(8, dtype=dtype)
    y = causal_conv1d_fn(x=x, weight=weight.float(), bias=bias, activation="swish")
    assert (y.stride(), y.dtype) == (x.stride(), dtype)
    states = x.new_zeros(2, 8, 4)
    assert causal_conv1d_fn(x, weight, initial_states=states).stride() == x.stride()
    assert causal_conv1d_fn(x, weight, seq_idx=integers([[0] * 19] * 2)).stride() == x.stride()
    assert causal_conv1d_update(x, states, weight).stride() == x.stride()
    assert_matches(
        lambda *given: causal_conv1d_fn(*given, activation="silu"),
        lambda x, *taps: silu(convolved(pad(x, (4, 0)), *taps)),
        [x, weight, bias],
        dtype,
    )


@pytest.mark.parametrize("tokens", [1, 2, 3, 11])
def test_gradients_pass_through_both_states(tokens):
    assert_matches(
        lambda x, weight, states: causal_conv1d_fn(x, weight, initial_states=states, return_final_states=True),
        lambda x, weight, states: (convolved(torch.cat([states, x], 2), weight), torch.cat([states, x], 2)[..., -3:]),
        [random(2, 8, tokens), random(8, 4), random(2, 8, 3)],
        torch.float32,
    )


def test_final_states_go_where_they_are_asked_to():
    x, out = random(2, 8, 2), random(2, 8, 3)
    _, states = causal_conv1d_fn(x, random(8, 4), return_final_states=True, final_states_out=out)
    assert states is out
    assert torch.equal(out, pad(x, (1, 0)))


def test_seq_idx_cuts_the_taps_and_a_negative_one_gives_zero():
    def by_runs(x, weight, bias):
        runs = [(0, 0, 2), (0, 2, 7), (1, 1, 4), (1, 4, 6)]
        y = torch.zeros_like(x)
        for row, a, b in runs:
            y[row, :, a:b] = convolved(pad(x[row, :, a:b], (3, 0)), weight, bias)
        return y

    seq_idx = integers([[0, 0, 1, 1, 1, 1, 1], [-1, 1, 1, 1, 5, 5, -1]])
    inputs = [random(2, 7, 8).mT, random(8, 4), random(8)]
    assert_matches(lambda *given: causal_conv1d_fn(*given, seq_idx=seq_idx), by_runs, inputs, torch.float32)
    with pytest.raises(ValueError, match="seq_idx cannot go with"):
        causal_conv1d_fn(*inputs, seq_idx=seq_idx, return_final_states=True)


@each_type
@pytest.mark.parametrize(("taps", "kept"), [(1, 0), (4, 3), (4, 4), (3, 6)])
@pytest.mark.parametrize("channels_last", [False, True])
def test_decoding_in_pieces_gives_the_whole(dtype, taps, kept, channels_last):
    x, weight, bias = random(2, 8, 12, dtype=dtype), random(8, taps, dtype=dtype), random(8, dtype=dtype)
    state = x.new_zeros(2, kept, 8).mT if channels_last else x.new_zeros(2, 8, kept)
    pieces = [causal_conv1d_update(x[..., 0], state, weight, bias, "silu")[..., None]]
    pieces += [causal_conv1d_update(piece, state, weight, bias, "silu") for piece in x[..., 1:].split([2, 0, 8, 1], 2)]
    expected = silu(convolved(pad(x, (taps - 1, 0)).double(), weight.double(), bias.double()))
    assert_close(torch.cat(pieces, 2), expected, dtype)
    assert torch.equal(state, x[..., 12 - kept :])


@pytest.mark.parametrize("tokens", [1, 2, 7])
@pytest.mark.parametrize("rows", [[3, 0, 1], [-1, 0, -1], [-1, -1, -1]])
def test_rings_in_rows_of_a_larger_state(tokens, rows):
    x, weight, states, starts = random(3, 8, tokens), random(8, 4).requires_grad_(), random(4, 8, 5), [0, 4, 13]
    expected_y, expected_states = torch.zeros_like(x), states.clone()
    for i, (row, start) in enumerate(zip(rows, starts, strict=True)):
        for t in range(tokens if row >= 0 else 0):
            expected_states[row, :, (start + t) % 5] = x[i, :, t]
            expected_y[i, :, t] = sum(
                weight[:, 3 - lag] * expected_states[row, :, (start + t - lag) % 5] for lag in range(4)
            )
    y = causal_conv1d_update(x, states, weight, cache_seqlens=integers(starts), conv_state_indices=integers(rows))
    assert not y.requires_grad
    assert_close(y, expected_y)
    assert torch.equal(states, expected_states)


def test_bad_arguments_are_named_and_change_no_state():
    x, weight, state = random(2, 8, 5), random(8, 4), random(2, 8, 3)
    before = state.clone()
    for message, call in {
        r"x is \[8, 5\]": lambda: causal_conv1d_fn(x[0], weight),
        r"weight is \[4, 8\]": lambda: causal_conv1d_fn(x, weight.T),
        r"initial_states is \[2, 8, 2\]": lambda: causal_conv1d_fn(x, weight, initial_states=state[..., 1:]),
        "seq_idx has the type": lambda: causal_conv1d_fn(x, weight, seq_idx=x[:, 0]),
        r"conv_state is \[1, 8, 3\]": lambda: causal_conv1d_update(x, state[:1], weight),
        r"cache_seqlens is \[1\]": lambda: causal_conv1d_update(x, state, weight, cache_seqlens=integers([0])),
        r"bias is \[4\]": lambda: causal_conv1d_update(x, state, weight, weight[0]),
        "activation is 'gelu'": lambda: causal_conv1d_update(x, state, weight, activation="gelu"),
    }.items():
        with pytest.raises((ValueError, TypeError, RuntimeError), match=message):
            call()
    assert torch.equal(state, before)
