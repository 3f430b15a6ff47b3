"""Each operator under opcheck, gradcheck and torch.compile, and with bad arguments."""

import itertools

import plain
import pytest
import torch
from canon_layers import Canon, causal_conv1d_fn, causal_conv1d_update, chunk_gated_delta_rule, functional
from plain import assert_close, in_double, integers, random

ops = torch.ops.canon_layers


def calls(dtype=torch.float32):
    """Each operator's arguments, by a name that starts with its own. Ten tokens reach the fused kernels."""
    x, weight, bias = (random(*shape, dtype=dtype) for shape in [(1, 10, 6), (6, 4), (6,)])
    offsets = integers([0, 2, 10])
    state = random(2, 4, 4, 3, dtype=dtype)
    return {
        "canon": (x, weight, None, None, None, True, False),
        "canon, channels first": (random(2, 6, 5, dtype=dtype).mT, weight, bias, None, None, False, True),
        "canon, packed": (x, weight, bias, random(2, 3, 6, dtype=dtype), offsets, True, True),
        "norm_canon": (x, random(6, dtype=dtype), weight, bias, offsets, True, False, 1e-5),
        "canon_rotate": (x, weight, None, offsets, True, False, 1, 1, 2, 2, 100.0, False),
        "canon_gate": (x, weight, bias, None, True, False),
        "gated_delta_rule": (*plain.rule_inputs(2, 3, dtype), None, None, 0.5),
        "gated_delta_rule, packed": (*plain.rule_inputs(1, 10, dtype), state, offsets, 0.5),
    }


each_call = pytest.mark.parametrize("name", calls())


def operator(name, part):
    return getattr(ops, f"{name.split(',')[0]}_{part}").default


def is_float(value):
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def learning(arguments):
    return tuple(value.detach().requires_grad_() if is_float(value) else value for value in arguments)


def first(results):
    return results[0] if isinstance(results, tuple) else results


def update_arguments():
    return random(2, 2, 6), random(2, 6, 4).mT, random(6, 4), random(6), True, True


def test_the_calls_cover_every_operator():
    registered = {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("canon_layers::")}
    covered = {operator(name, part).name() for name in calls() for part in ("forward", "backward")}
    assert registered == covered | {"canon_layers::canon_update"}


@each_call
def test_opcheck(name):
    arguments = calls()[name]
    torch.library.opcheck(operator(name, "forward"), learning(arguments))
    dy = torch.randn_like(first(operator(name, "forward")(*arguments)))
    torch.library.opcheck(operator(name, "backward"), (dy, *arguments))


@each_call
def test_the_types_that_the_compiler_expects_beside_float_weights(name):
    x, *others = calls()[name]
    arguments = (x.bfloat16(), *others)
    torch.library.opcheck(operator(name, "forward"), arguments, test_utils="test_faketensor")
    dy = first(operator(name, "forward")(*arguments))
    torch.library.opcheck(operator(name, "backward"), (dy, *arguments), test_utils="test_faketensor")


def test_opcheck_of_the_update():
    torch.library.opcheck(ops.canon_update.default, update_arguments())


@in_double
@each_call
def test_gradcheck(name):
    assert torch.autograd.gradcheck(operator(name, "forward"), learning(calls(torch.float64)[name]))


@in_double
def test_gradcheck_of_the_update():
    x, state, weight, bias = (value.double() for value in update_arguments()[:4])
    assert torch.autograd.gradcheck(
        lambda x, *taps: functional.canon_update(x, state.clone(), *taps), learning((x, weight, bias))
    )


def test_inductor_compiles_every_operator_into_one_graph():
    def everything(all_calls, update):
        results = [operator(name, "forward")(*arguments) for name, arguments in all_calls.items()]
        return [first(y) for y in results] + [ops.canon_update(*update)]

    all_calls = {name: learning(arguments) for name, arguments in calls().items()}
    inputs = [value for arguments in all_calls.values() for value in arguments if is_float(value)]
    x, state, *others = update_arguments()
    outcomes = []
    for function in everything, torch.compile(everything, fullgraph=True):
        moved = state.clone()
        *results, decoded = function(all_calls, (x, moved, *others))
        outcomes.append([*results, decoded, moved, *torch.autograd.grad(results, inputs, results)])
    for expected, actual in zip(*outcomes, strict=True):
        assert_close(actual, expected)


def test_the_public_functions_compile_with_changing_sizes():
    layer = Canon(6, device=plain.DEVICE)

    def everything(x, seq_idx, rule, states, rows):
        y, final = causal_conv1d_fn(x.mT, layer.weight[:, 0], return_final_states=True)
        step = causal_conv1d_update(x[:, 0], states, layer.weight[:, 0], cache_seqlens=rows, conv_state_indices=rows)
        mixed = chunk_gated_delta_rule(*rule, output_final_state=True, use_qk_l2norm_in_kernel=True)
        return y, final, step, layer(x, seq_idx=seq_idx), *mixed

    compiled = torch.compile(everything, fullgraph=True, dynamic=True, backend="aot_eager")
    for tokens in 7, 9:
        seq_idx = integers([[0, 0] + [1] * (tokens - 2)] * 2)
        given = random(2, tokens, 6), seq_idx, learning(plain.rule_inputs(2, tokens))
        states, rows = random(3, 6, 5), integers([2, -1])
        moved = states.clone()
        for actual, expected in zip(compiled(*given, moved, rows), everything(*given, states, rows), strict=True):
            assert_close(actual, expected)
        assert torch.equal(moved, states)


def spoilt(tensor):
    """Versions of a tensor that no call can take."""
    yield tensor[None]
    yield tensor.sum()
    yield tensor.to(torch.int16)
    yield tensor.to(torch.complex64)
    yield tensor.to_sparse()
    yield tensor.to("meta")
    if tensor.is_floating_point():
        yield tensor.to(torch.int64)
        yield tensor.to(torch.float8_e4m3fn)
        if tensor.is_cuda:
            yield tensor.cpu()


def every_call_both_ways():
    for name, arguments in calls().items():
        yield operator(name, "forward"), arguments
        yield operator(name, "backward"), (first(operator(name, "forward")(*arguments)), *arguments)
    yield ops.canon_update.default, update_arguments()


def test_a_wrong_rank_type_or_device_raises():
    for function, arguments in every_call_both_ways():
        for i, tensor in enumerate(arguments):
            for wrong in spoilt(tensor) if isinstance(tensor, torch.Tensor) else ():
                with pytest.raises(RuntimeError):
                    function(*arguments[:i], wrong, *arguments[i + 1 :])


def test_a_wrong_size_raises_unless_the_argument_is_free_to_choose_it():
    for function, arguments in every_call_both_ways():
        names = [argument.name for argument in function._schema.arguments]
        for i, tensor in enumerate(arguments):
            for dim, size in itertools.product(range(tensor.dim() if is_float(tensor) else 0), [0, 7]):
                wrong = tensor.new_ones(*tensor.shape[:dim], size, *tensor.shape[dim + 1 :])
                try:
                    function(*arguments[:i], wrong, *arguments[i + 1 :])
                except RuntimeError:
                    continue
                assert (names[i], dim) in {("x", 0), ("x", 1), ("weight", 1), ("state", 1), ("v", 3)}, function


@pytest.mark.parametrize(
    ("offsets", "message"),
    [([0, 4], "runs from 0 to 4"), ([1, 5], "runs from 1"), ([0, 9, 5], "must not fall"), ([], "list of offsets")],
)
def test_bad_offsets_are_named(offsets, message):
    with pytest.raises(RuntimeError, match=f"cu_seqlens.*{message}"):
        functional.canon(random(1, 5, 2), random(2, 4), cu_seqlens=integers(offsets))


def test_other_messages_name_the_cause():
    x, weight = random(2, 5, 6), random(6, 4)
    for message, call in {
        r"weight is \[4, 6\], but must be \[channels, taps\]": lambda: functional.canon(x, weight.T),
        "the state holds 2 tokens, but 4 taps need 3": lambda: functional.canon_update(x, random(2, 2, 6), weight),
        "the state is expanded": lambda: functional.canon_update(x, random(1, 3, 6).expand(2, 3, 6), weight),
        "not gates and as many values": lambda: functional.canon_gate(x[..., :5], weight[:5]),
        "do not fit in 6": lambda: functional.canon_rotate(x, weight, query_heads=2**62, key_heads=2**62, head_dim=4),
        "rope_dim is 3": lambda: functional.canon_rotate(x, weight, query_heads=1, key_heads=1, head_dim=3),
        "gain is missing": lambda: functional.norm_canon(x, None, weight),
        "eps is -1": lambda: functional.norm_canon(x, weight[:, 0], weight, eps=-1),
        "activation is 'relu'": lambda: functional.canon(x, weight, activation="relu"),
    }.items():
        with pytest.raises(RuntimeError, match=message):
            call()


def test_a_forward_mode_derivative_raises():
    x, weight = random(1, 5, 2), random(2, 4)
    with pytest.raises(NotImplementedError, match="no forward-mode"):
        torch.func.jvp(lambda x: functional.canon(x, weight), (x,), (x,))


@pytest.mark.parametrize("kept", [3, 4])
def test_autograd_notices_that_an_update_changed_what_it_saved(kept):
    x, weight, state = random(2, 5, 6), random(6, 4).requires_grad_(), random(2, kept, 6)
    y = functional.canon(x, weight, history=state[:, -3:])
    functional.canon_update(x, state, weight.detach())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_second_derivative_raises():
    x, weight = learning((random(1, 5, 2), random(2, 4)))
    (dx,) = torch.autograd.grad(functional.canon(x, weight).sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivatives"):
        dx.sum().backward()
