"""chunk_gated_delta_rule against the recurrence, a token at a time."""

import plain
import pytest
import torch
from canon_layers import chunk_gated_delta_rule
from plain import assert_close, assert_matches, each_type, integers, random, rule_inputs


@each_type
@pytest.mark.parametrize("tokens", [1, 70, 260])
def test_outputs_and_gradients(dtype, tokens):
    inputs = rule_inputs(2, tokens, dtype, key_dim=16, value_dim=32)
    assert chunk_gated_delta_rule(*inputs)[1] is None
    assert_matches(lambda *x: chunk_gated_delta_rule(*x)[0], lambda *x: plain.delta_rule(*x)[0], inputs, dtype)


@each_type
def test_gradients_pass_through_both_states(dtype):
    assert_matches(
        lambda *x: chunk_gated_delta_rule(*x[:5], scale=0.3, initial_state=x[5], output_final_state=True),
        lambda *x: plain.delta_rule(*x, scale=0.3),
        [*rule_inputs(2, 20, dtype), random(2, 4, 4, 3, dtype=torch.promote_types(dtype, torch.float32))],
        dtype,
    )


def test_a_constant_initial_state():
    state = random(2, 4, 4, 3)
    assert_matches(
        lambda *x: chunk_gated_delta_rule(*x, initial_state=state)[0],
        lambda *x: plain.delta_rule(*x, state.cpu().double())[0],
        rule_inputs(2, 20),
        torch.float32,
    )


def test_packed_sequences_have_a_state_each():
    offsets = [0, 1, 1, 30, 40]

    def alone(*x):
        pieces = enumerate(zip(offsets[:-1], offsets[1:], strict=True))
        ys, states = zip(
            *(plain.delta_rule(*(t[:, a:b] for t in x[:5]), x[5][i : i + 1]) for i, (a, b) in pieces), strict=True
        )
        return torch.cat(ys, 1), torch.cat(states)

    def packed(*x):
        return chunk_gated_delta_rule(*x[:5], initial_state=x[5], output_final_state=True, cu_seqlens=integers(offsets))

    assert_matches(packed, alone, [*rule_inputs(1, 40), random(4, 4, 4, 3)], torch.float32)


def test_the_steps_that_the_original_can_take_in_its_kernel():
    q, k, v, g, beta = (random(*x.shape) for x in rule_inputs(2, 9))
    a_log, dt_bias, state = random(4), random(4), random(2, 4, 3, 4)
    flags = ["use_qk_l2norm_in_kernel", "use_beta_sigmoid_in_kernel", "allow_neg_eigval", "use_gate_in_kernel"]
    options = dict.fromkeys([*flags, "state_v_first", "output_final_state"], True)
    y, final = chunk_gated_delta_rule(q, k, v, g, beta, initial_state=state, A_log=a_log, dt_bias=dt_bias, **options)
    q, k = (x / (x.square().sum(-1, keepdim=True) + 1e-6).sqrt() for x in (q, k))
    decay = -a_log.exp() * (1 + (g + dt_bias).exp()).log()
    expected, expected_final = plain.delta_rule(q, k, v, decay, 2 * beta.sigmoid(), state.mT)
    assert_close(y, expected)
    assert_close(final, expected_final.mT)


@pytest.mark.parametrize(
    "options",
    [{"cp_context": object()}, {"head_first": True}, {"allow_neg_eigval": True}, {"use_gate_in_kernel": True}],
)
def test_what_is_not_supported_is_named(options):
    with pytest.raises((NotImplementedError, ValueError), match=next(iter(options))):
        chunk_gated_delta_rule(*rule_inputs(1, 3), **options)
