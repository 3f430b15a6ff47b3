"""The library against Hugging Face transformers, on a real checkpoint and on settings that it lacks."""

import json
import math
import re

import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer


@pytest.fixture(scope="module")
def smollm():
    directory = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    chat = [{"role": "user", "content": "Explain in one sentence what a convolution is."}]
    text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    model = transformers.AutoModelForCausalLM.from_pretrained(directory, dtype=torch.float32)
    return directory, model, tokenizer(text, return_tensors="pt").input_ids


@pytest.mark.parametrize("flags", [(), ("--chunk", 1), ("--chunk", 16)])
def test_smollm_logits(smollm, canon_logits, flags):
    directory, model, ids = smollm
    error = (canon_logits(directory, ids, *flags) - model(ids).logits).abs().max().item()
    print(f"largest difference in a logit: {error:.1e}")
    assert error < 5e-4


def test_smollm_continues_as_transformers_does(smollm, program):
    directory, model, ids = smollm
    prompt = " ".join(map(str, ids[0].tolist()))
    printed = program("canon", "generate", directory, "--tokens", prompt, "--count", 16, "--stop", -1)

    # Without a mask, transformers would take the prompt's end-of-turn tokens for padding.
    greedy = {"attention_mask": torch.ones_like(ids), "do_sample": False, "eos_token_id": None}
    expected = model.generate(ids, max_new_tokens=16, **greedy)[0, ids.shape[1] :]
    assert list(map(int, printed.split())) == expected.tolist()


def check_trained_and_reopened(report, model, ids):
    """Returns the loss after the training."""
    first, trained, reopened = (float(loss) for loss in re.findall(r": (\S+)", report))
    assert first == pytest.approx(model(ids, labels=ids).loss.item(), abs=1e-4)
    assert trained < first
    assert reopened == pytest.approx(trained, abs=1e-4)
    return trained


def test_taps_are_added_trained_and_applied(smollm, program, canon_logits, tmp_path):
    directory, model, ids = smollm
    taps = tmp_path / "taps.safetensors"
    trained = check_trained_and_reopened(program("finetune_canon", directory, taps, *ids[0].tolist()), model, ids)
    logits = canon_logits(directory, ids, "--taps", taps)
    assert torch.nn.functional.cross_entropy(logits[0, :-1], ids[0, 1:]).item() == pytest.approx(trained, abs=1e-4)


def test_a_dilated_canon_is_added_trained_and_reopened(smollm, program, tmp_path):
    directory, model, ids = smollm
    report = program("dilated_canon", directory, *ids[0].tolist(), "--output", tmp_path / "dilated")
    check_trained_and_reopened(report, model, ids)


def test_transformers_opens_a_fine_tuned_smollm(smollm, program, tmp_path):
    directory, _, _ = smollm
    text = "A convolution weighs each token with the few before it, and adds them up."
    (tmp_path / "text").write_text(text * 3)
    (tmp_path / "held").write_text(text)
    flags = ["--file", tmp_path / "text", "--validation", tmp_path / "held", "--output", tmp_path / "tuned"]
    report = program("canon", "train", directory, "--steps", 3, "--batch", 1, *flags)
    before, after = (float(loss) for loss in re.findall(r": +(\S+)", report))

    tuned = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "tuned")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "tuned")
    assert tuned.dtype == torch.bfloat16
    assert tokenizer.chat_template == transformers.AutoTokenizer.from_pretrained(directory).chat_template
    ids = tokenizer(text, return_tensors="pt").input_ids
    assert tuned.float()(ids, labels=ids).loss.item() == pytest.approx(after, abs=2e-4)
    assert after < before


SMALL = {"vocab_size": 30, "hidden_size": 32, "num_hidden_layers": 2, "intermediate_size": 40, "initializer_range": 0.2}
ATTENTION = {"num_attention_heads": 4, "num_key_value_heads": 2}


@pytest.mark.parametrize(
    "config",
    [
        transformers.LlamaConfig(**SMALL, **ATTENTION, hidden_act="gelu"),
        transformers.LlamaConfig(**SMALL, **ATTENTION, hidden_act="relu2"),
        transformers.LlamaConfig(**SMALL, **ATTENTION, hidden_act="gelu_new"),
        transformers.LlamaConfig(**SMALL, **ATTENTION, hidden_act="gelu_fast"),
        transformers.MixtralConfig(**SMALL, **ATTENTION, sliding_window=5, num_experts_per_tok=1),
        transformers.MambaConfig(**SMALL, use_bias=True),
    ],
    ids=["gelu", "squared relu", "gelu_new", "gelu_fast", "windowed mixtral", "mamba with biases"],
)
def test_random_models(config, canon_logits, tmp_path):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(parameter, std=0.3)
    model.save_pretrained(tmp_path / "model")
    ids = torch.randint(30, (2, 20))
    assert (canon_logits(tmp_path / "model", ids, "--chunk", 7) - model(ids).logits).abs().max() < 5e-4


def test_smollm_answers_in_text(smollm, program):
    directory, model, ids = smollm
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    answer = model.generate(ids, max_new_tokens=100, do_sample=False)[0, ids.shape[1] :]
    assert answer[-1] == tokenizer.eos_token_id
    printed = program("canon", "generate", directory, "--prompt", tokenizer.decode(ids[0]), "--count", 100)
    assert printed == tokenizer.decode(answer[:-1]) + "\n"


def test_smollm_perplexity(smollm, program, tmp_path):
    directory, model, _ = smollm
    text = "A convolution slides a small window of weights along a sequence, and sums what lies under it. " * 4
    (tmp_path / "text").write_text(text)
    windows = torch.tensor([Tokenizer.from_file(f"{directory}/tokenizer.json").encode(text).ids]).split(32, dim=1)
    scored = sum(window.shape[1] - 1 for window in windows)
    loss = sum(model(window, labels=window).loss.item() * (window.shape[1] - 1) for window in windows) / scored
    printed = program("canon", "perplexity", directory, "--file", tmp_path / "text", "--context", 32, "--json")
    assert json.loads(printed) == pytest.approx(
        {"tokens": scored, "loss": loss, "perplexity": math.exp(loss)}, rel=1e-4
    )
