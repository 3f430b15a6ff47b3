"""A prompt and decoding beside transformers, at the shapes of the smallest LFM2 and Qwen3.5, with random weights."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import torch
import transformers
from common import Row, canon_logits, canon_time, say, thread_count

PROMPT, DECODED = 512, 32
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
CONFIGS = {
    "LFM2-350M": transformers.Lfm2Config(
        hidden_size=1024,
        num_hidden_layers=16,
        num_attention_heads=16,
        intermediate_size=6656,
        full_attn_idxs=[2, 5, 8, 10, 12, 14],
    ),
    "Qwen3.5-0.8B": transformers.Qwen3_5TextConfig(
        hidden_size=1024,
        num_hidden_layers=24,
        num_attention_heads=8,
        num_key_value_heads=2,
        intermediate_size=3584,
        linear_num_value_heads=16,
        tie_word_embeddings=True,
    ),
}


class Peer:
    """Calls the model directly, which spares it the overhead of `generate`."""

    def __init__(self, directory: Path, dtype: str) -> None:
        self.model = transformers.AutoModelForCausalLM.from_pretrained(directory, dtype=DTYPES[dtype]).eval()
        self.ids = torch.randint(1, self.model.config.vocab_size, (1, PROMPT))

    def compile_layers(self) -> None:
        """Layers of one kind share their compiled code, which takes a fraction of the time to build."""
        torch.compiler.reset()
        torch._dynamo.config.recompile_limit = 128
        for layer in self.model.model.layers:
            layer.compile()

    def milliseconds(self) -> dict[str, float]:
        """The time of a prompt and the median of the tokens after it, under the keys of `canon time`."""
        times: list[float] = []
        cache = None
        for ids in (self.ids, *self.ids[:, :DECODED].split(1, dim=1)):
            start = time.perf_counter()
            cache = self.model(ids.contiguous(), past_key_values=cache, logits_to_keep=1).past_key_values
            times.append(1e3 * (time.perf_counter() - start))
        return {"prefill_ms": times[0], "decode_ms": statistics.median(times[1:])}


def check(directory: Path) -> None:
    """Stops unless both programs give the same logits in fp32."""
    peer = Peer(directory, "f32")
    ids = peer.ids[:, :80]
    error = (canon_logits(directory, ids, "--chunk", "70")["logits"] - peer.model(ids).logits).abs().max().item()
    say(f"the largest difference in a logit is {error:.1e}")
    if not error < 1e-3:
        raise SystemExit("canon and transformers disagree")


def compare(name: str, directory: Path, dtype: str, threads: int, rounds: int) -> Iterator[Row]:
    say(f"transformers {transformers.__version__}: {name} in {dtype}, {thread_count(threads)}")
    torch.set_num_threads(threads)
    modes = {"eager": Peer(directory, dtype), "compiled": Peer(directory, dtype)}
    modes["compiled"].compile_layers()
    for peer in modes.values():
        peer.milliseconds()

    flags = ["--tokens", PROMPT, "--dtype", dtype, "--threads", threads, "--only", "prefill,decode", "--seconds", 0]
    ours: list[dict[str, float]] = []
    theirs: dict[str, list[dict[str, float]]] = {mode: [] for mode in modes}
    for _ in range(rounds):
        ours.append(canon_time(directory, *flags))
        for mode, peer in modes.items():
            theirs[mode].append(peer.milliseconds())

    for work, key in (("prompt", "prefill_ms"), ("a token", "decode_ms")):
        medians = {mode: statistics.median(run[key] for run in runs) for mode, runs in theirs.items()}
        best = min(medians, key=medians.__getitem__)
        ratios = [other[key] / own[key] for own, other in zip(ours, theirs[best], strict=True)]
        detail = f"{statistics.median(run[key] for run in ours):,.1f} ms; transformers "
        detail += ", ".join(f"{mode} {median:,.1f} ms" for mode, median in medians.items())
        yield Row(f"{name}, {work}, {dtype}, {thread_count(threads)}: speed over transformers", ratios, detail)


def rows(rounds: int, directory: Path) -> Iterator[Row]:
    torch.set_flush_denormal(True)
    for name, config in CONFIGS.items():
        torch.manual_seed(0)
        transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(directory / name)
        with torch.no_grad():
            check(directory / name)
            results = [row for dtype in DTYPES for row in compare(name, directory / name, dtype, 2, rounds)]
        yield from results
