"""Prefill and decoding of SmolLM2-135M in each format of weights, beside llama.cpp's."""

import json
import re
import struct
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import torch
from common import PROGRAMS, Row, bench, canon_logits, canon_time, in_turn, output_of, say, thread_count
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from torch import Tensor

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT, DECODED = 512, 32
# GGUF's name for each format, and the flags that give canon the same.
FORMATS = {
    "F16": ("--weights", "f16"),
    "BF16": ("--weights", "bf16", "--dtype", "bf16"),
    "Q8_0": ("--weights", "q8"),
    "Q4_0": ("--weights", "q4"),
}
# What llama.cpp must list among its features, by the best instruction set that canon finds.
FEATURES = {
    "avx2": "AVX2",
    "avx2vnni": "AVX_VNNI",
    "avx512": "AVX512",
    "avx512vnni": "AVX512_VNNI",
    "avx512bf16": "AVX512_BF16",
    "amx": "AMX_INT8",
    "neondot": "DOTPROD",
    "neonbf16": "DOTPROD",
}
# The KL is measured on the second halves of the first windows of this text.
TEXT = Path(__file__).parents[2] / "docs/embedding.md"
WINDOW, WINDOWS = 512, 4


def add_tokenizer(writer: Any, model: Path) -> None:
    tokenizer = json.loads((model / "tokenizer.json").read_text())["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(tokenizer["vocab"], key=tokenizer["vocab"].get))
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in tokenizer["merges"]])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)


def write_gguf(model: Path, path: Path, kind: str) -> Path:
    config = json.loads((model / "config.json").read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    add_tokenizer(writer, model)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(model / "model.safetensors").items():
        if count := heads.get(name.split(".")[-2]):  # llama.cpp rotates neighbouring channels.
            tensor = tensor.unflatten(0, (count, 2, -1)).transpose(1, 2).flatten(0, 2)
        stored = gguf.GGMLQuantizationType[kind if tensor.dim() == 2 else "F32"]
        values = gguf.quantize(tensor.float().numpy(), stored)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), values, raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def check_build(programs: Path, converted: Path) -> None:
    """Stops unless llama.cpp was built for this processor."""
    context = json.loads(output_of(PROGRAMS / "bench", "--benchmark_filter=^roof/fma", "--benchmark_format=json"))
    feature = FEATURES.get(context["context"]["isa"])
    flags = ["-m", str(converted), "-f", str(TEXT), "-c", "16", "-b", "16", "--chunks", "1", "--verbose"]
    log = subprocess.run([programs / "llama-perplexity", *flags], capture_output=True, text=True).stderr
    if feature and not re.search(rf"\b{feature} = 1", log):
        raise SystemExit(f"the llama.cpp in {programs} does not use {feature}; build it here with -DGGML_NATIVE=ON")


def llama_predictions(programs: Path, converted: Path) -> tuple[Tensor, Tensor]:
    """The tokens of the windows, and llama.cpp's log-probabilities after each token of their second halves."""
    dump = converted.with_suffix(".logits")
    flags = ["-f", TEXT, "-c", WINDOW, "-b", WINDOW, "--chunks", WINDOWS, "--kl-divergence-base", dump]
    output_of(programs / "llama-perplexity", "-m", converted, *flags)
    # A header and the tokens, then a row for each prediction: a scale, an offset and 16-bit values.
    data = bytearray(dump.read_bytes())
    vocab = struct.unpack_from("<8s3i", data)[2]
    ids = torch.frombuffer(data, dtype=torch.int32, offset=20, count=WINDOWS * WINDOW).view(WINDOWS, WINDOW)
    table = torch.frombuffer(data, dtype=torch.uint16, offset=20 + ids.nbytes).view(WINDOWS * (WINDOW // 2 - 1), -1)
    scale, offset = table[:, :4].contiguous().view(torch.float32).T[:, :, None]
    return ids, table[:, 4 : 4 + vocab].float() * scale + offset


def canon_predictions(model: Path, ids: Tensor, *flags: str) -> Tensor:
    return (
        canon_logits(model, ids, "--threads", "2", *flags)["logits"][:, WINDOW // 2 : -1].flatten(0, 1).log_softmax(-1)
    )


def mean_kl(exact: Tensor, rounded: Tensor) -> float:
    """In nats. Like llama.cpp's own measure, it leaves out tokens whose probability is below e^-16."""
    return float((exact.exp() * (exact - rounded)).where(exact > -16, 0).sum(-1).mean())


def accuracy_rows(programs: Path, model: Path, files: dict[str, Path]) -> Iterator[Row]:
    """Stops unless both programs give the same distributions in 16 bits."""
    ids, theirs = llama_predictions(programs, files["F16"])
    exact = canon_predictions(model, ids)
    for predictions in (theirs, llama_predictions(programs, files["BF16"])[1]):
        distance = float((exact.exp() - predictions.softmax(-1)).abs().sum(-1).mean() / 2)
        if not distance < 0.02:
            raise SystemExit(f"canon and llama.cpp disagree: their distributions differ by {distance:.3f} on average")
    for kind in ("Q8_0", "Q4_0"):
        ours = mean_kl(exact, canon_predictions(model, ids, *FORMATS[kind]))
        # In double only the weights are rounded, and not the activations.
        plain = mean_kl(exact, canon_predictions(model, ids, *FORMATS[kind], "--dtype", "f64"))
        detail = f"{ours:.4f}; plain rounding {plain:.4f}; "
        detail += f"llama.cpp {mean_kl(exact, llama_predictions(programs, files[kind])[1]):.4f}"
        yield Row(f"135M Llama, {kind}: mean KL from fp32, over that of plain rounding", [ours / plain], detail)


def llama_ms(programs: Path, work: str, threads: int, converted: Path) -> float:
    """The fastest of two runs with flash attention and two without. The first of each is also the warm-up."""
    sizes = ["-p", PROMPT, "-n", 0] if work == "prefill" else ["-p", 0, "-n", DECODED, "-d", PROMPT]
    flags = ["-m", converted, "-fa", "0,1", "-t", threads, "-r", 2, "--no-warmup", "-o", "json", *sizes]
    modes = json.loads(output_of(programs / "llama-bench", *flags))
    fastest: float = min(min(mode["samples_ns"]) for mode in modes)
    return fastest / 1e6 / (1 if work == "prefill" else DECODED)


def canon_ms(model: Path, work: str, threads: int, kind: str) -> float:
    flags = ["--tokens", PROMPT, "--threads", threads, "--only", work, "--seconds", 0, *FORMATS[kind]]
    return canon_time(model, *flags)[work + "_ms"]


def decoding_bytes(model: Path, converted: Path) -> int:
    """What canon reads for a token: the weights, and keys and values in fp32."""
    config = json.loads((model / "config.json").read_text())
    channels = config["hidden_size"] // config["num_attention_heads"] * config["num_key_value_heads"]
    cache: int = config["num_hidden_layers"] * (PROMPT + DECODED // 2) * 2 * channels * 4
    return cache + sum(int(tensor.n_bytes) for tensor in gguf.GGUFReader(converted).tensors)


def speed_rows(programs: Path, model: Path, kind: str, converted: Path, rounds: int) -> Iterator[Row]:
    for work in ("prefill", "decode"):
        for threads in (1, 2):
            ratios, ours, theirs = in_turn(
                rounds,
                partial(canon_ms, model, work, threads, kind),
                partial(llama_ms, programs, work, threads, converted),
            )
            detail = f"{ours:,.1f} ms; llama.cpp {theirs:,.1f} ms"
            if work == "decode":
                roof = f"roof/read/threads:{threads}"
                bandwidth = bench(f"^{roof}", 1)[roof][0]["GB/s"]
                share = decoding_bytes(model, converted) / ours / bandwidth / 1e6
                detail += f"; canon reads at {share:.0%} of memory's {bandwidth:.0f} GB/s"
            yield Row(f"135M Llama, {kind}, {work}, {thread_count(threads)}: speed over llama.cpp", ratios, detail)


def rows(programs: Path, rounds: int, directory: Path) -> Iterator[Row]:
    say(f"llama.cpp: {MODEL}")
    model = Path(snapshot_download(MODEL, allow_patterns=["config.json", "model.safetensors", "tokenizer.json"]))
    files = {kind: write_gguf(model, directory / f"{kind}.gguf", kind) for kind in FORMATS}
    check_build(programs, files["F16"])
    yield from accuracy_rows(programs, model, files)
    for kind, converted in files.items():
        yield from speed_rows(programs, model, kind, converted, rounds)
