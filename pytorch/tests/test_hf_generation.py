"""Models with Canon decode from transformers' caches as they do in one pass."""

import copy

import pytest
import torch
import transformers as hf
from canon_layers import LlamaCanonConfig, LlamaCanonForCausalLM, add_canon
from canon_layers.hf.tokens import padding_mask
from hf_support import FAMILIES, SIZES, assert_close, canon_model, left_padded, random_ids, randomized, stock_model
from torch.nn.attention.flex_attention import create_block_mask

each_family = pytest.mark.parametrize("family", FAMILIES)
CACHES = {
    "lazy": lambda model: hf.DynamicCache(),
    "dynamic": lambda model: hf.DynamicCache(config=model.config),
    "static": lambda model: hf.StaticCache(model.config, max_cache_len=20),
}


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def generate(model, ids, mask=None, **options):
    """The tokens, and the logits that each was chosen by."""
    torch.manual_seed(1)
    options = {"max_new_tokens": 6, "output_logits": True, "return_dict_in_generate": True} | options
    output = model.generate(ids, attention_mask=torch.ones_like(ids) if mask is None else mask, **options)
    return output.sequences, torch.stack(output.logits, dim=1)


def in_pieces(model, ids, sizes, cache):
    return torch.cat([model(piece, cache=cache).logits for piece in ids.split(sizes, dim=1)], dim=1)


@each_family
@pytest.mark.parametrize("kind", CACHES)
def test_pieces_give_the_logits_of_one_pass(family, kind):
    model, ids = canon_model(family), random_ids(2, 14)
    expected = model(ids, use_cache=False).logits
    cache = CACHES[kind](model)
    assert_close(in_pieces(model, ids, [2, 1, 5, 1, 2, 3], cache), expected)
    cache.reset()
    assert_close(in_pieces(model, ids, [9, 5], cache), expected)


@pytest.mark.parametrize("taps", [1, 2, 7])
def test_every_setting_decodes(taps):
    keys = {"canon_set": "ABCD", "canon_bias": True, "canon_activation": True, "canon_residual": False, "qk_norm": True}
    config = LlamaCanonConfig(**SIZES, **keys, canon_kernel=taps, rope_dim=4, rope_version="lingua")
    model, (ids, mask) = randomized(LlamaCanonForCausalLM(config)), left_padded()
    assert_close(generate(model, ids, mask), generate(model, ids, mask, use_cache=False))


@each_family
@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_a_padded_batch_continues_as_each_prompt_does_alone(family, cache, attention):
    model, (ids, mask) = canon_model(family, attn_implementation=attention), left_padded()
    _, logits = generate(model, ids, mask, cache_implementation=cache)
    for row in (1, 2):
        assert_close(logits[row], generate(model, ids[row, mask[row] == 1][None], use_cache=False)[1][0])


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize(
    "options",
    [
        {"do_sample": True, "num_return_sequences": 2},
        {"num_beams": 3, "num_return_sequences": 2},
        {"num_beams": 2, "do_sample": True},
        {"prefill_chunk_size": 3},
    ],
    ids=str,
)
def test_a_cache_changes_no_search(options, cache):
    model, (ids, mask) = canon_model("ministral"), left_padded()
    expected = generate(model, ids, mask, **options | {"use_cache": False, "prefill_chunk_size": None})
    for _ in range(2):
        assert_close(generate(model, ids, mask, cache_implementation=cache, **options), expected)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_right_padding_is_the_same_with_a_cache(cache):
    model, (ids, mask) = canon_model(), (tensor.flip(1) for tensor in left_padded())
    assert_close(generate(model, ids, mask, cache_implementation=cache), generate(model, ids, mask, use_cache=False))


def test_a_prompt_cache_is_copied_and_continued():
    model, ids, cache = canon_model(), random_ids(1, 9), hf.DynamicCache()
    with torch.inference_mode():
        model(ids[:, :5], cache=cache)
    expected = generate(model, ids, use_cache=False)
    assert_close(generate(model, ids, cache=copy.deepcopy(cache)), expected)
    assert_close(generate(model, ids, cache=cache), expected)


def test_a_cache_continues_the_last_of_packed_sequences():
    model, ids = canon_model(), random_ids(1, 7)
    sequence, positions = torch.tensor([0, 0, 0, 0, 1, 1, 1]), torch.tensor([[0, 1, 2, 3, 0, 1, 2]])
    mask = (sequence == sequence[:, None]).tril()[None, None]
    cache = model(ids[:, :2]).cache
    packed = model(ids[:, 2:5], mask[..., 2:5, :5], positions[:, 2:5], cache=cache).logits
    later = model(ids[:, 5:], mask[..., 5:, :], positions[:, 5:], cache=cache).logits
    assert_close(packed[:, :2], model(ids[:, :4]).logits[:, 2:])
    assert_close(torch.cat([packed[:, 2:], later], dim=1), model(ids[:, 4:]).logits)


def test_rows_of_a_cache_are_repeated_and_selected():
    model, ids = canon_model(), random_ids(2, 7)
    cache = model(ids[:, :5]).cache
    cache.batch_repeat_interleave(2)
    cache.batch_select_indices(torch.tensor([3, 0, 2]))
    assert_close(model(ids[[1, 0, 1], 5:], cache=cache).logits, model(ids).logits[[1, 0, 1], 5:])


@pytest.mark.parametrize("family", ["llama", "mistral"])
def test_rejected_drafts_leave_no_trace(family):
    model, ids = canon_model(family), random_ids(1, 12).repeat(1, 2)
    assistant = copy.deepcopy(model)
    assistant.model.layers[1].canonC.weight.mul_(0.3)
    assistant.generation_config.update(num_assistant_tokens=4, assistant_confidence_threshold=0.0)
    expected = generate(model, ids, max_new_tokens=16, use_cache=False)
    assert not torch.equal(generate(assistant, ids, max_new_tokens=16)[0], expected[0])
    for drafts in ({"assistant_model": assistant}, {"prompt_lookup_num_tokens": 5}):
        assert_close(generate(model, ids, max_new_tokens=16, **drafts), expected)


@pytest.mark.parametrize("kind", CACHES)
def test_a_crop_undoes_what_was_recorded_and_no_more(kind):
    model, ids = canon_model(), random_ids(2, 12)
    cache = CACHES[kind](model)
    model(ids[:, :4], cache=cache)
    cache.activate_past_recording()
    in_pieces(model, torch.cat([ids[:, 4:6], random_ids(2, 5)], dim=1), [3, 4], cache)
    cache.crop(-5)
    assert_close(model(ids[:, 6:], cache=cache).logits, model(ids).logits[:, 6:])

    with pytest.raises(RuntimeError, match="cannot crop 7 tokens, since Canon has recorded 6"):
        cache.crop(-7)
    with pytest.raises(RuntimeError, match="reset it"):
        model(ids, cache=cache)
    cache.reset()
    assert_close(model(ids, cache=cache).logits, model(ids).logits)


def test_a_cache_from_before_canon_is_refused():
    model, ids = stock_model(), random_ids(1, 3)
    for sites in ("A", "B"):
        cache = model(ids).cache
        with pytest.raises(ValueError, match="filled without"):
            add_canon(model, sites)(ids, cache=cache)


def test_the_older_name_of_the_cache_works():
    model, ids = canon_model().model, random_ids(1, 6)
    with pytest.warns(FutureWarning):
        later = model(ids[:, 4:], past_key_values=model(ids[:, :4]).cache)
    assert_close(later.last_hidden_state, model(ids).last_hidden_state[:, 4:])


def test_padding_is_read_from_a_block_mask():
    real = left_padded()[1] == 1
    blocks = create_block_mask(lambda row, head, q, k: (k <= q) & real[row, k], 3, None, 7, 7, device="cpu")
    assert torch.equal(padding_mask(blocks, real, None), real)


def test_decoding_from_a_static_cache_compiles_once():
    model, ids = canon_model(num_hidden_layers=1), random_ids(2, 8)
    cache, mask = CACHES["static"](model), torch.ones(2, 20, dtype=torch.long)
    mask[0, :2] = 0
    expected = model(ids, mask[:, :8]).logits
    model(ids[:, :4], mask, cache=cache)
    step = torch.compile(model, backend="aot_eager", fullgraph=True)
    for at in range(4, 8):
        with torch.compiler.set_stance("default" if at == 4 else "fail_on_recompile"):
            assert_close(step(ids[:, at : at + 1].clone(), mask, cache=cache).logits[:, 0], expected[:, at])
