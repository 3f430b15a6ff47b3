"""Tiny random models for the tests of the transformers half."""

import torch
import transformers as hf
from canon_layers import add_canon

VOCAB = 23
SIZES = {
    "vocab_size": VOCAB,
    "hidden_size": 16,
    "intermediate_size": 21,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 6,
    "initializer_range": 0.3,
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": 0,
}
MIXED_WINDOWS = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
FAMILIES = {
    "llama": {"attention_bias": True, "mlp_bias": True},
    "mistral": {"sliding_window": 5},
    "ministral": MIXED_WINDOWS,
    "qwen2": {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 0},
    "qwen3": {"tie_word_embeddings": True},
}


def randomized(model):
    """Taps, gains and biases start at values that would hide a mistake."""
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim != 2:
                parameter += 0.3 * torch.randn_like(parameter)
    return model.eval()


def stock_model(family="llama", auto=hf.AutoModelForCausalLM, **keys):
    torch.manual_seed(0)
    return randomized(auto.from_config(hf.AutoConfig.for_model(family, **SIZES | FAMILIES.get(family, {}) | keys)))


def canon_model(family="llama", **keys):
    return randomized(add_canon(stock_model(family, **keys)))


def random_ids(*shape):
    return torch.randint(1, VOCAB, shape, generator=torch.Generator().manual_seed(sum(shape)))


def left_padded():
    """Three prompts, of which one is shorter than Canon's reach, and their mask."""
    mask = (torch.arange(7) >= torch.tensor([[0], [2], [6]])).long()
    return random_ids(3, 7) * mask, mask


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4)


def reopened(directory, auto=hf.AutoModelForCausalLM, **options):
    """Refuses a directory whose tensors are not exactly the model's."""
    model, report = auto.from_pretrained(directory, output_loading_info=True, **options)
    assert not any(report.values()), report
    return model
