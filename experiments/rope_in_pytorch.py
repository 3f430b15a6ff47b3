"""Trains the baseline of hops_warm_up.json and hops.json as transformers' Llama, so that only the data is canon's."""

import argparse
import json
import math
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import LlamaConfig, LlamaForCausalLM

# The playground's defaults, which the two files leave as they are.
WARMUP_STEPS, DECAY_SHARE, FLOOR, TEST_SIZE = 100, 0.15, 0.1, 512
NO_TARGET = -100


def instances(canon: Path, task: dict[str, Any], split: str, seed: int, count: int) -> Iterator[dict[str, list[int]]]:
    settings = {key: value for key, value in task.items() if key != "name"} | {"split": split}
    command = [str(canon), "data", task["name"], "--settings", json.dumps(settings), f"--seed={seed}"]
    with subprocess.Popen([*command, f"--count={count}"], stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        try:
            yield from map(json.loads, process.stdout)
        finally:
            process.kill()


def next_batch(source: Iterator[dict[str, list[int]]], windows: int, context: int) -> tuple[Tensor, Tensor]:
    """Tokens and labels. Each window takes fresh instances until it is full."""
    all_tokens, all_masks = [], []
    for _ in range(windows):
        tokens: list[int] = []
        mask: list[int] = []
        while len(tokens) < context:
            instance = next(source)
            tokens += instance["tokens"]
            mask += instance["mask"]
        all_tokens.append(tokens[:context])
        all_masks.append(mask[:context])
    ids = torch.tensor(all_tokens)
    return ids, ids.masked_fill(torch.tensor(all_masks) == 0, NO_TARGET)


def train(model: LlamaForCausalLM, study: dict[str, Any], canon: Path, seed: int) -> None:
    steps, windows, context = (study["training"][key] for key in ("steps", "batch", "context"))
    optimizer = torch.optim.AdamW(
        model.parameters(), study["rates"][0], betas=(0.9, 0.98), eps=1e-6, weight_decay=0.03, fused=True
    )

    def share_of_peak(step: int) -> float:
        decayed = max(0, 1 - (steps - step) / (DECAY_SHARE * steps))
        return float(min(step / WARMUP_STEPS, FLOOR + (1 - FLOOR) * (1 + math.cos(math.pi * decayed)) / 2))

    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, share_of_peak)
    source = instances(canon, study["task"], "train", seed, steps * windows * context)
    for _ in range(steps):
        ids, labels = next_batch(source, windows, context)
        optimizer.zero_grad()
        model(ids, labels=labels, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1, foreach=True)
        optimizer.step()
        schedule.step()


def print_accuracies(model: LlamaForCausalLM, study: dict[str, Any], canon: Path, seed: int) -> None:
    task = study["task"]
    ids, _ = next_batch(instances(canon, task, "test", seed, TEST_SIZE), TEST_SIZE, study["training"]["context"])
    with torch.no_grad():
        is_right = model(ids).logits.argmax(-1)[:, 2:-1] == ids[:, 3:]
    for hops in (1, 2, 4):
        # A query is HOP_k, a node, ANS and the answer.
        is_asked = ids[:, :-3] == task["V"] + 1 + hops
        print(f"N = {task['N']}, hops = {hops}: {is_right[is_asked].float().mean():.1%}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--canon", type=Path, default=Path("build/release/canon"), help="the command, for its data")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    studies = [json.loads((Path(__file__).parent / name).read_text()) for name in ("hops_warm_up.json", "hops.json")]
    task, sizes = studies[0]["task"], studies[0]["model"]
    torch.set_num_threads(1)
    torch.manual_seed(arguments.seed)
    config = LlamaConfig(
        vocab_size=task["V"] + task["K"] + 2,
        hidden_size=sizes["width"],
        intermediate_size=sizes["mlp_width"],
        num_hidden_layers=sizes["layers"],
        num_attention_heads=sizes["heads"],
        rms_norm_eps=1e-5,
    )
    model = LlamaForCausalLM(config)
    print(f"{model.num_parameters():,} parameters")
    for study in studies:
        train(model, study, arguments.canon, arguments.seed)
        print_accuracies(model, study, arguments.canon, arguments.seed)


if __name__ == "__main__":
    main()
