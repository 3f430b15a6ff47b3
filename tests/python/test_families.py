"""Each family against transformers, on small random models of odd sizes."""

import pytest
from families import OTHERS, STORED, open_model, save_case

CASES = STORED | OTHERS


@pytest.fixture(params=CASES)
def case(request, tmp_path):
    return tmp_path / "model", save_case(CASES[request.param], tmp_path / "model")


def test_logits_and_gradients(case, canon_outputs):
    directory, expected = case
    ids = expected.pop("input_ids")
    for chunk in (1, 5):
        logits = canon_outputs(directory, {"input_ids": ids}, "--chunk", chunk)["logits"]
        assert (logits - expected["logits"]).abs().max() < 5e-5

    actual = canon_outputs(directory, {"input_ids": ids}, "--gradients")
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        assert (actual[name] - wanted).abs().max() <= 2e-4 * wanted.abs().max(), name


def test_a_saved_copy_opens_in_transformers(case, program, tmp_path):
    directory, expected = case
    program("save_again", directory, tmp_path / "copy")
    original, saved = open_model(directory), open_model(tmp_path / "copy")
    assert saved.config.model_type == original.config.get_text_config().model_type
    assert (saved(expected["input_ids"], use_cache=False).logits - expected["logits"]).abs().max() < 5e-6
