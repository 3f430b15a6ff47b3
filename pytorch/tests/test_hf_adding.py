"""add_canon, and the forward and backward passes of the models that it gives."""

import copy
import pickle

import pytest
import torch
import transformers as hf
from canon_layers import LlamaCanonConfig, LlamaCanonForCausalLM, add_canon
from hf_support import FAMILIES, SIZES, assert_close, canon_model, left_padded, random_ids, reopened, stock_model

each_family = pytest.mark.parametrize("family", FAMILIES)


def taps_of(model):
    return {name: parameter for name, parameter in model.named_parameters() if ".canon" in name}


def gradients(model, **inputs):
    model.zero_grad()
    model(**inputs).loss.backward()
    return {name: parameter.grad for name, parameter in model.named_parameters()}


@each_family
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "autocast"])
def test_no_bit_of_a_logit_changes(family, precision):
    model = stock_model(family).to(torch.bfloat16 if precision == "bfloat16" else torch.float32)
    ids, mask = left_padded()

    def outputs():
        with torch.autocast("cpu", enabled=precision == "autocast"):
            steps = model.generate(
                ids, attention_mask=mask, max_new_tokens=3, output_logits=True, return_dict_in_generate=True
            )
            return [model(ids).logits, model(ids, mask, use_cache=False).logits[mask == 1], *steps.logits]

    before = outputs()
    assert add_canon(model) is model
    assert len(taps_of(model)) == 8
    assert {taps.dtype for taps in taps_of(model).values()} == {model.dtype}
    torch.testing.assert_close(outputs(), before, rtol=0, atol=0)


@pytest.mark.parametrize("head", ["", "ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering"])
@pytest.mark.parametrize("family", ["llama", "qwen3"])
def test_other_heads_take_canon_and_reopen(family, head, tmp_path):
    auto = getattr(hf, "AutoModel" + head)
    model, ids = canon_model(family, auto=auto), random_ids(2, 6)
    assert len(taps_of(model)) == 8
    model.save_pretrained(tmp_path)
    assert torch.equal(reopened(tmp_path, auto)(ids)[0], model(ids)[0])


def test_no_logit_changes_at_padding_either():
    model, (ids, mask) = stock_model(), left_padded()
    before = model(ids, attention_mask=mask).logits
    assert torch.equal(add_canon(model)(ids, attention_mask=mask).logits, before)


def test_a_head_keeps_the_canon_that_was_added_to_its_base(tmp_path):
    model = stock_model()
    add_canon(model.model, "AD")
    model.save_pretrained(tmp_path)
    assert taps_of(reopened(tmp_path)).keys() == taps_of(model).keys()


def test_a_shared_config_and_the_random_generator_are_left_alone():
    config = hf.LlamaConfig(**SIZES, rope_dim=2, qk_norm=True)
    model = hf.LlamaForCausalLM(config)
    state = torch.get_rng_state()
    add_canon(model)
    assert torch.equal(torch.get_rng_state(), state)
    assert type(config) is hf.LlamaConfig
    assert (model.config.rope_dim, model.config.qk_norm) == (None, False)


def test_further_sites_keep_the_trained_taps():
    model, ids = add_canon(stock_model(), "C"), random_ids(2, 6)
    torch.nn.init.normal_(model.model.layers[0].canonC.weight)
    before = model(ids).logits
    add_canon(model, "DCA").init_weights()
    assert model.config.canon_set == "ACD"
    assert len(taps_of(model)) == 6
    assert torch.equal(model(ids).logits, before)


@pytest.mark.parametrize("sites", ["", "E", "abcd", "A,B", None, ["A"]])
def test_bad_sites_are_refused(sites):
    with pytest.raises(ValueError, match="some of the letters ABCD"):
        add_canon(stock_model(), sites)


def test_other_models_are_refused_unchanged():
    with pytest.raises(TypeError, match="MixtralForCausalLM, whose model_type is 'mixtral'"):
        add_canon(stock_model("mixtral"))
    with pytest.raises(TypeError, match="a Linear"):
        add_canon(torch.nn.Linear(2, 2))
    with pytest.raises(ValueError, match="no residual"):
        add_canon(LlamaCanonForCausalLM(LlamaCanonConfig(**SIZES, canon_set="A", canon_residual=False)))

    patched = stock_model()
    patched.model.layers[1].mlp.forward = torch.relu
    with pytest.raises(TypeError, match="LlamaMLP whose forward pass"):
        add_canon(patched)
    assert type(patched) is hf.LlamaForCausalLM and not taps_of(patched)


@pytest.mark.parametrize("keys", [{"rope_dim": 3}, {"rope_dim": 8}, {"rope_version": "neox"}, {"canon_kernel": 0}])
def test_a_bad_config_is_refused(keys):
    with pytest.raises(Exception, match=f"{next(iter(keys))} is .* but must be"):
        LlamaCanonConfig(**SIZES, **keys)


def test_a_new_model_has_the_authors_initial_taps():
    config = LlamaCanonConfig(**SIZES, canon_set="AbBCD", canon_bias=True, qk_norm=True)
    values = taps_of(hf.AutoModelForCausalLM.from_config(config))
    assert len(values) == 16
    for name, tensor in values.items():
        assert 0.4 < tensor.abs().max() <= 0.5 if name.endswith("weight") else not tensor.any()


@each_family
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_padding_changes_no_real_token(family, attention):
    model = canon_model(family)
    model.set_attn_implementation(attention)
    ids = random_ids(3, 9)
    mask = torch.tensor([[0, 0, 1, 1, 1, 1, 1, 1, 1], [1, 1, 1, 1, 1, 0, 0, 0, 0], [0, 0, 0, 0, 1, 1, 0, 0, 0]])
    for use_cache in (False, True):
        logits = model(ids, mask, use_cache=use_cache).logits
        for row, real in enumerate(mask == 1):
            assert_close(logits[row, real], model(ids[row, real][None]).logits[0])


@each_family
def test_packed_sequences_do_not_see_each_other(family):
    model, ids, lengths = canon_model(family), random_ids(2, 10), [4, 1, 5]
    positions = torch.cat([torch.arange(length) for length in lengths])[None]
    alone = torch.cat([model(part).logits for part in ids.split(lengths, dim=1)], dim=1)
    assert_close(model(ids, position_ids=positions, use_cache=False).logits, alone)


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing_keeps_each_pass_its_own_tokens(reentrant):
    model = canon_model().train()
    ids, mask = left_padded()
    packed = {"input_ids": ids, "position_ids": torch.tensor([[0, 1, 2, 0, 1, 0, 1]])}

    def of_two_passes():
        model.zero_grad()
        padded = model(ids, mask, use_cache=False).logits[mask == 1]
        (padded.square().mean() + model(**packed, labels=ids, use_cache=False).loss).backward()
        return {name: parameter.grad for name, parameter in model.named_parameters()}

    expected = of_two_passes()
    model.activation_checkpointing_enable(activation_checkpointing_kwargs={"use_reentrant": reentrant})
    assert_close(of_two_passes(), expected)


def test_gradients_pass_through_a_cache():
    model, ids = canon_model(), random_ids(2, 8)
    expected = gradients(model, input_ids=ids, labels=ids, use_cache=False)
    assert all(expected[name].any() for name in taps_of(model))
    assert_close(gradients(model, input_ids=ids, labels=ids), expected)

    model.zero_grad()
    cache = hf.DynamicCache()
    logits = torch.cat([model(part, cache=cache).logits for part in ids.split([2, 1, 5], dim=1)], dim=1)
    torch.nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), ids[:, 1:].flatten()).backward()
    assert_close({name: parameter.grad for name, parameter in model.named_parameters()}, expected)


def test_the_taps_train_under_autocast():
    model, ids = add_canon(stock_model("qwen3").requires_grad_(False)), random_ids(2, 8)
    optimizer = torch.optim.Adam(taps_of(model).values(), lr=0.02)
    losses = []
    for _ in range(5):
        optimizer.zero_grad()
        with torch.autocast("cpu"):
            loss = model(ids, labels=ids).loss
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.8 * losses[0]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_has_its_own_taps(duplicate):
    model, ids = canon_model("qwen2"), random_ids(2, 6)
    expected = model(ids).logits
    other = duplicate(model)
    torch.nn.init.zeros_(model.model.layers[0].mlp.canonD.weight)
    assert torch.equal(other(ids).logits, expected)
    assert not torch.equal(model(ids).logits, expected)


def test_hidden_states_and_attentions_are_recorded():
    model = canon_model("ministral", attn_implementation="eager")
    output = model(random_ids(1, 4), output_hidden_states=True, output_attentions=True)
    assert (len(output.hidden_states), len(output.attentions)) == (3, 2)
    assert model._no_split_modules == {type(model.model.layers[0]).__name__}


class Adapted(torch.nn.Module):
    """Wraps a Linear as PEFT does, and has none of its attributes."""

    def __init__(self, linear):
        super().__init__()
        self.base_layer = linear

    def forward(self, x):
        return 1.5 * self.base_layer(x)


@pytest.mark.parametrize("adapters_first", [False, True])
def test_projections_can_be_wrapped(adapters_first):
    model, merged, ids = stock_model(), canon_model(), random_ids(2, 6)
    model.load_state_dict(merged.state_dict(), strict=False)
    if not adapters_first:
        add_canon(model)
    for name in [name for name, _ in model.named_modules() if name.endswith("_proj")]:
        model.set_submodule(name, Adapted(model.get_submodule(name)))
        for parameter in merged.get_submodule(name).parameters():
            parameter.detach().mul_(1.5)
    add_canon(model).load_state_dict(taps_of(merged), strict=False)
    assert_close(model(ids).logits, merged(ids).logits)


def test_a_training_step_compiles_whole():
    model = canon_model(num_hidden_layers=1)
    ids, mask = left_padded()
    inputs = {"input_ids": ids, "attention_mask": mask, "position_ids": (mask.cumsum(1) - 1).relu(), "labels": ids}
    expected = gradients(model, **inputs)
    model.compile(backend="aot_eager", fullgraph=True)
    assert_close(gradients(model, **inputs), expected)
