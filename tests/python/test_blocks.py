"""8-bit and 4-bit weights must have the values that the gguf package gives them."""

import gguf
import pytest
import torch
import transformers


@pytest.mark.parametrize(("name", "kind"), [("q8", "Q8_0"), ("q4", "Q4_0")])
def test_weights_round_as_in_gguf(name, kind, tmp_path, canon_logits):
    torch.manual_seed(0)
    sizes = {"vocab_size": 30, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=4, initializer_range=0.2)
    model = transformers.AutoModelForCausalLM.from_config(config)
    model.save_pretrained(tmp_path / "float")
    stored = gguf.GGMLQuantizationType[kind]
    for weight in model.parameters():
        if weight.dim() == 2:
            weight.data = torch.from_numpy(gguf.dequantize(gguf.quantize(weight.data.numpy(), stored), stored))
    model.save_pretrained(tmp_path / "rounded")

    ids = torch.randint(30, (2, 20))
    expected = canon_logits(tmp_path / "rounded", ids, "--dtype", "f64")
    assert (canon_logits(tmp_path / "float", ids, "--dtype", "f64", "--weights", name) - expected).abs().max() < 1e-10
