"""`canon train` on a small random model of each family, and on SmolLM2."""

import json
import re

import canon_layers
import pytest
import torch
import transformers
from families import OTHERS, STORED, open_model, save_case
from huggingface_hub import snapshot_download

CONFIGS = STORED | OTHERS


@pytest.fixture(params=CONFIGS)
def tune(request, program, tmp_path):
    """Gives the held-out ids, and a function that trains `base` and returns its loss on them before and after."""
    ids = save_case(CONFIGS[request.param], tmp_path / "base")["input_ids"][:1]
    line = " ".join(map(str, ids[0].tolist())) + "\n"
    (tmp_path / "held").write_text(line)
    (tmp_path / "ids").write_text(line * 3)
    data = ["--task", "tokens", "--file", tmp_path / "ids", "--validation", tmp_path / "held"]

    def run(*flags):
        report = program("canon", "train", tmp_path / "base", *data, "--steps", 5, "--rate", 0.01, *flags)
        return [float(loss) for loss in re.findall(r": +(\S+)", report)]

    return ids, run


def loss_in_transformers(directory, ids):
    return open_model(directory)(input_ids=ids, labels=ids, use_cache=False).loss.item()


def test_transformers_opens_the_tuned_model(tune, tmp_path):
    ids, run = tune
    before, after = run("--output", tmp_path / "tuned")
    assert after < before
    assert loss_in_transformers(tmp_path / "tuned", ids) == pytest.approx(after, abs=2e-4)


def test_canon_is_added_and_saved_in_both_forms(tune, canon_logits, tmp_path):
    ids, run = tune
    taps = tmp_path / "taps.safetensors"
    before, after = run("--add-canon", "ABCD", "--only-canon", "--output", taps)
    assert before == pytest.approx(loss_in_transformers(tmp_path / "base", ids), abs=2e-4)
    assert after < before
    assert run("--add-canon", "ABCD", "--only-canon", "--output", tmp_path / "whole") == [before, after]
    assert torch.equal(canon_logits(tmp_path / "base", ids, "--taps", taps), canon_logits(tmp_path / "whole", ids))


TRAINING_TEXT = (
    "The keeper of the lighthouse climbed the stair at dusk, and lit the lamp, and wrote the hour in his book. "
    "The keeper of the lighthouse came down the stair at dawn, and put out the lamp, and wrote the wind in his book. "
)
HELD_OUT_TEXT = (
    "The miller of the valley opened the sluice at noon, and ground the corn, and wrote the weight in his book."
)


@pytest.mark.parametrize("output", ["whole", "taps.safetensors"])
def test_smollm_with_trained_taps_is_the_same_in_transformers(output, program, tmp_path):
    base = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"])
    (tmp_path / "training").write_text(TRAINING_TEXT * 2)
    (tmp_path / "held").write_text(HELD_OUT_TEXT)
    data = ["--file", tmp_path / "training", "--validation", tmp_path / "held", "--batch", 1, "--context", 48]
    program(
        "canon",
        "train",
        base,
        "--add-canon",
        "ABCD",
        "--only-canon",
        *data,
        "--steps",
        4,
        "--output",
        tmp_path / output,
    )
    if output == "whole":
        tuned, model = [tmp_path / output], open_model(tmp_path / output)
    else:
        tuned, model = [base, "--taps", tmp_path / output], canon_layers.load_taps(open_model(base), tmp_path / output)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tuned[0])

    def perplexity_in_canon(*source):
        return json.loads(program("canon", "perplexity", *source, "--file", tmp_path / "held", "--json"))["perplexity"]

    ids = tokenizer(HELD_OUT_TEXT, return_tensors="pt").input_ids
    untuned, expected = perplexity_in_canon(base), perplexity_in_canon(*tuned)
    actual = model(ids, labels=ids).loss.exp().item()
    print(f"perplexity: {untuned} without taps, {expected} in canon, {actual} in transformers")
    assert expected < 0.9 * untuned
    assert actual == pytest.approx(expected, rel=1e-4)

    prompt = tokenizer("The keeper of the", return_tensors="pt")
    text = model.generate(**prompt, max_new_tokens=32, do_sample=False, eos_token_id=None, use_cache=True)[0]
    printed = program("canon", "generate", *tuned, "--prompt", "The keeper of the", "--count", 32, "--stop", -1)
    assert printed == tokenizer.decode(text[prompt.input_ids.shape[1] :]) + "\n"
