"""Small random models of each family, and what transformers computes with them.

Run as a script, it writes the cases of STORED to tests/reference/transformers, for the tests that have no PyTorch.
"""

import copy
from pathlib import Path

import torch
import transformers as hf
from safetensors.torch import save_file

SIZES = {"vocab_size": 19, "hidden_size": 12, "num_hidden_layers": 2, "initializer_range": 0.3}
NO_SPECIAL_TOKENS = {"bos_token_id": None, "eos_token_id": None}
ATTENTION = SIZES | NO_SPECIAL_TOKENS | {"intermediate_size": 11, "num_attention_heads": 3, "num_key_value_heads": 1}
WINDOW = {"use_sliding_window": True, "sliding_window": 5}
YARN = {"rope_type": "yarn", "rope_theta": 50.0, "factor": 4.0, "original_max_position_embeddings": 64}
TUNED_YARN = YARN | {"beta_fast": 7.0, "beta_slow": 0.5, "attention_factor": 1.3, "truncate": False}
LINEAR = {"linear_num_key_heads": 2, "linear_num_value_heads": 6, "linear_key_head_dim": 5, "linear_value_head_dim": 3}
QWEN3_5 = ATTENTION | LINEAR | {"head_dim": 10, "partial_rotary_factor": 0.4}
MAMBA = SIZES | {"num_heads": 6, "head_dim": 4, "state_size": 5, "chunk_size": 8}
VISION = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "patch_size": 2, "out_hidden_size": 12}


def stretched(rope):
    return {"rope_parameters": dict(rope), "max_position_embeddings": 256}


STORED = {
    "mistral": hf.MistralConfig(**ATTENTION, head_dim=6, sliding_window=5),
    "qwen2": hf.Qwen2Config(**ATTENTION, **WINDOW, max_window_layers=1),
    "qwen3_yarn": hf.Qwen3Config(**ATTENTION, **stretched(YARN), head_dim=14, tie_word_embeddings=True),
    "lfm2": hf.Lfm2Config(**ATTENTION, full_attn_idxs=[1], block_multiple_of=5, conv_bias=True),
    "qwen3_5_text": hf.Qwen3_5TextConfig(**QWEN3_5, **stretched(TUNED_YARN), full_attention_interval=2),
    "mamba2": hf.Mamba2Config(**MAMBA, n_groups=3),
}
OTHERS = {
    "llama_yarn": hf.LlamaConfig(**ATTENTION, **stretched(TUNED_YARN), head_dim=18),
    "mistral_without_window": hf.MistralConfig(**ATTENTION, sliding_window=None),
    "mistral_by_layer": hf.MistralConfig(
        **ATTENTION, sliding_window=3, layer_types=["full_attention", "sliding_attention"]
    ),
    "qwen2_unused_window": hf.Qwen2Config(**ATTENTION, sliding_window=3, max_window_layers=0, pad_token_id=4),
    "qwen3_biases": hf.Qwen3Config(
        **ATTENTION, **WINDOW, head_dim=6, attention_bias=True, layer_types=["sliding_attention", "full_attention"]
    ),
    "lfm2_irregular": hf.Lfm2Config(
        **ATTENTION | {"num_hidden_layers": 5},
        full_attn_idxs=[1, 2, 4],
        conv_L_cache=5,
        block_ffn_dim_multiplier=1.7,
        block_multiple_of=3,
        tie_word_embeddings=False,
    ),
    "lfm2_without_attention": hf.Lfm2Config(**ATTENTION, full_attn_idxs=[], block_auto_adjust_ff_dim=False),
    "qwen3_5_biases": hf.Qwen3_5TextConfig(
        **QWEN3_5 | {"num_hidden_layers": 4, "head_dim": 16, "partial_rotary_factor": 0.25},
        attention_bias=True,
        linear_conv_kernel_dim=3,
    ),
    "qwen3_5_without_attention": hf.Qwen3_5TextConfig(**QWEN3_5 | {"linear_value_head_dim": 10}),
    "qwen3_5_with_vision": hf.Qwen3_5Config(
        text_config=QWEN3_5 | {"full_attention_interval": 2, "tie_word_embeddings": True},
        vision_config=VISION,
        tie_word_embeddings=True,
    ),
    "mamba2_one_group": hf.Mamba2Config(**MAMBA, n_groups=1, use_bias=True, tie_word_embeddings=True),
    "mamba2_step_limit": hf.Mamba2Config(**MAMBA, n_groups=6, use_conv_bias=False, time_step_limit=(0.02, 0.3)),
}


def open_model(directory):
    """Refuses a directory whose tensors are not exactly the model's."""
    has_vision = hasattr(hf.AutoConfig.from_pretrained(directory), "vision_config")
    auto = hf.AutoModelForImageTextToText if has_vision else hf.AutoModelForCausalLM
    model, report = auto.from_pretrained(directory, dtype=torch.float32, output_loading_info=True)
    assert not any(report.values()), report
    return model.eval()


def save_case(config, directory):
    """Saves a random model, and beside it the logits, loss and gradients of two sequences."""
    torch.manual_seed(0)
    auto = hf.AutoModelForImageTextToText if hasattr(config, "vision_config") else hf.AutoModelForCausalLM
    model = auto.from_config(copy.deepcopy(config))
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:  # Gains and biases start at values that would hide a mistake.
                parameter += 0.3 * torch.randn_like(parameter)
    model.save_pretrained(directory)
    (directory / "generation_config.json").unlink()

    model = open_model(directory)
    ids = torch.randint(SIZES["vocab_size"], (2, 33))
    output = model(input_ids=ids, labels=ids, use_cache=False)
    output.loss.backward()
    expected = {"input_ids": ids, "logits": output.logits.detach(), "loss": output.loss.detach().reshape(1)}
    expected |= {f"grad.{name}": tensor.grad for name, tensor in model.named_parameters() if tensor.grad is not None}
    save_file(expected, directory / "expected.safetensors")
    return expected


if __name__ == "__main__":
    for name, config in STORED.items():
        save_case(config, Path(__file__).parents[1] / "reference/transformers" / name)
