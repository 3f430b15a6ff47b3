"""Derives each family's classes with Canon from transformers' own, and registers them in the Auto classes.

`LlamaForCausalLM` gives `LlamaCanonForCausalLM`, `Qwen3MLP` gives `Qwen3CanonMLP`, and so on. All are in this module.
"""

import importlib
from typing import Any

import transformers

from . import configs, layers, models

# By the model_type of the stock model.
CONFIGS: dict[str, Any] = {
    "llama": configs.LlamaCanonConfig,
    "mistral": configs.MistralCanonConfig,
    "ministral": configs.MinistralCanonConfig,
    "qwen2": configs.Qwen2CanonConfig,
    "qwen3": configs.Qwen3CanonConfig,
}

# By how the names of their classes end.
LAYER_PARTS = {"Attention": layers.CanonAttention, "MLP": layers.CanonMLP, "DecoderLayer": layers.CanonDecoderLayer}
MODELS = {
    "Model": models.CanonModel,
    "ForCausalLM": models.CanonForCausalLM,
    "ForSequenceClassification": models.CanonPreTrainedModel,
    "ForTokenClassification": models.CanonPreTrainedModel,
    "ForQuestionAnswering": models.CanonPreTrainedModel,
}


def derive_family(stock_type: str, config: Any) -> None:
    stock_module = importlib.import_module(f"transformers.models.{stock_type}.modeling_{stock_type}")

    def derive(ending: str, first_base: type, **members: Any) -> type:
        stock = getattr(stock_module, config.model_type.removesuffix("Canon") + ending)
        members |= {"__module__": __name__, "__doc__": f"{stock.__name__} with Canon."}
        derived = type(config.model_type + ending, (first_base, stock), members)
        globals()[derived.__name__] = models.WITH_CANON[stock] = derived  # Pickle finds a class by its name.
        return derived

    transformers.AutoConfig.register(config.model_type, config)
    for ending, part in LAYER_PARTS.items():
        derive(ending, part)
    for ending, model in MODELS.items():
        auto = getattr(transformers, "AutoModel" + ending.removeprefix("Model"))
        auto.register(config, derive(ending, model, config_class=config))


for _family in CONFIGS.items():
    derive_family(*_family)

LlamaCanonForCausalLM: Any = globals()["LlamaCanonForCausalLM"]
