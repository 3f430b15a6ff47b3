"""`canon tokenize` against Hugging Face's tokenizers, on real files and on small ones in other models' layouts."""

import functools
import json
import random
import subprocess
import unicodedata

import pytest
from conftest import ROOT
from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

RELEASED = {"smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct", "gpt2": "openai-community/gpt2"}
LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN2_PATTERN = LLAMA3_PATTERN.replace(r"\p{N}{1,3}", r"\p{N}")
QWEN35_PATTERN = QWEN2_PATTERN.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")
PHRASES = [
    *("I'll say it's WE'VE they'RE 'ſ", "Größere Übungen, déjà vu", "e\u0301 a\u0302\u0323 \u212b", "Привет, мир"),
    *(
        "自然语言处理很有趣。",
        "こんにちは世界",
        "한국어 \u1112\u1161\u11ab 가\u11a7",
        "مرحبا بالعالم ١٢٣",
        "नमस्ते दुनिया",
        "สวัสดี",
    ),
    *(
        "👩‍👩‍👧 🇳🇴 🙂",
        "3.14159 1234567 ½ Ⅷ x²",
        "a  1",
        "\r\n",
        "\n\n  \n",
        "\t",
        "   ",
        " ",
        "\xa0\u180e\u3000\x85",
        "\0\4",
    ),
    *("<s>", "</s>", "<|endoftext|>", "<|im_start|>", "<|im_end", "<tool>", "<tool>s", "café", "▁", "<0x41>", "\ufeff"),
]


@functools.cache
def mixed_text():
    """Over a megabyte of the project's prose and code, with other scripts and special tokens among the lines."""
    draw = random.Random(0)
    files = sorted([*ROOT.glob("docs/*.md"), *ROOT.glob("include/canon/**/*.hpp")])
    lines = [line for file in files for line in file.read_text(encoding="utf-8").splitlines(keepends=True)]
    text = "".join(line + "".join(draw.choices(PHRASES, k=draw.randrange(3))) for line in lines)[:1_000_000]
    assert len(text.encode()) > 2**20
    return text


def known_to_both(character):
    """False for what this system's Unicode lacks, and for the recent marks that the library's NFC does not know."""
    category = unicodedata.category(character)
    if category in ("Cn", "Cs"):
        return False
    if not unicodedata.combining(character) and not unicodedata.decomposition(character):
        return True
    probe = f"a\u0345{character}\u0334"
    return normalizers.NFD().normalize_str(probe) == unicodedata.normalize("NFD", probe)


@functools.cache
def characters_by_category():
    categories = {"unassigned": ["\u0378", "\uffff", "\U000e0080", "\U0010ffff"]}
    for character in filter(known_to_both, map(chr, range(0x110000))):
        categories.setdefault(unicodedata.category(character), []).append(character)
    return list(categories.values())


def random_unicode(seed, runs):
    draw = random.Random(seed)
    pools = [*characters_by_category(), *[PHRASES, " \n'aes1"] * 6]
    return "".join("".join(draw.choices(draw.choice(pools), k=draw.randint(1, 3))) for _ in range(runs))


def trained(tokenizer, **options):
    trainer = trainers.BpeTrainer(vocab_size=2000, show_progress=False, **options)
    tokenizer.train_from_iterator(mixed_text()[:200_000].splitlines(keepends=True), trainer)
    return tokenizer


def start_token(tokenizer):
    return processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", tokenizer.token_to_id("<s>"))])


def byte_level(pattern, normalizer=None, is_llama=False):
    tokenizer = Tokenizer(models.BPE(ignore_merges=is_llama))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(pattern), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trained(tokenizer, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
    tokenizer.add_special_tokens(["<s>", "<|im_start|>"])
    tokenizer.add_tokens([AddedToken("<tool>", normalized=False), AddedToken("<tool>s", normalized=False), "café"])
    file = json.loads(tokenizer.to_str())
    if is_llama:
        tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), start_token(tokenizer)])
        file = json.loads(tokenizer.to_str())
        del file["model"]["merges"][-200:]  # Their tokens can then be reached only as whole words.
    return file


def byte_fallback(metaspace=None, byte_tokens=256):
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    spelled_bytes = [f"<0x{byte:02X}>" for byte in range(byte_tokens)]
    trained(tokenizer, special_tokens=["<unk>", "<s>", "</s>", *spelled_bytes], limit_alphabet=120)
    tokenizer.pre_tokenizer = metaspace
    if metaspace is None:
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Metaspace() if metaspace and metaspace.split else decoders.Sequence(steps)
    tokenizer.post_processor = start_token(tokenizer)
    tokenizer.add_tokens(["<tool>"])
    file = json.loads(tokenizer.to_str())
    file["added_tokens"] = [token for token in file["added_tokens"] if token["content"] not in spelled_bytes]
    return file


BUILT = {
    "llama2": byte_fallback,
    "llama2-metaspace": lambda: byte_fallback(pre_tokenizers.Metaspace(prepend_scheme="first", split=False)),
    "split-with-unknowns": lambda: byte_fallback(pre_tokenizers.Metaspace(), byte_tokens=0xE0),
    "llama3": lambda: byte_level(LLAMA3_PATTERN, is_llama=True),
    "qwen2": lambda: byte_level(QWEN2_PATTERN, normalizers.NFC()),
    "qwen3.5": lambda: byte_level(QWEN35_PATTERN, normalizers.NFC()),
}


class Pair:
    """Both tokenizers, on one file."""

    def __init__(self, path):
        self.path = path
        self.theirs = Tokenizer.from_file(str(path))

    def run(self, text, *flags):
        command = [ROOT / "build/release/canon", "tokenize", self.path, *flags]
        return subprocess.run(command, input=text.encode(), check=True, stdout=subprocess.PIPE).stdout.decode()

    def check_ids(self, text):
        ids = self.theirs.encode(text).ids
        assert json.loads(self.run(text)) == ids
        return ids

    def check_text(self, ids):
        # As lists, so that a failure names the first difference quickly.
        assert list(self.run(json.dumps(ids), "--decode")) == list(self.theirs.decode(ids, skip_special_tokens=False))


@pytest.fixture(scope="module", params=[*RELEASED, *BUILT])
def pair(request, tmp_path_factory):
    if request.param in RELEASED:
        return Pair(hf_hub_download(RELEASED[request.param], "tokenizer.json"))
    path = tmp_path_factory.mktemp("tokenizer") / "tokenizer.json"
    path.write_text(json.dumps(BUILT[request.param]()))
    return Pair(path)


def test_a_megabyte_of_mixed_text(pair):
    pair.check_text(pair.check_ids(mixed_text()))


def test_random_unicode(pair):
    pair.check_text(pair.check_ids(random_unicode(seed=1, runs=100_000)))


def test_how_a_text_starts(pair):
    for text in ("", " ", " a", "a", "\na", "<s>a", "<s> a", "<tool>a", "a <tool> b"):
        pair.check_text(pair.check_ids(text))


def test_long_words(pair):
    pair.check_ids("".join(unit * 50_000 for unit in ("a", " ", "1", "語", "\n", "=", "\u0302\u0323")))


def test_random_ids_decode_alike(pair):
    draw = random.Random(2)
    # Single bytes have the first few hundred ids, and in a random order they seldom make characters.
    pair.check_text([draw.randrange(draw.choice([300, pair.theirs.get_vocab_size()])) for _ in range(50_000)])
