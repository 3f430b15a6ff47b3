"""Puts the figures of bench_gpu beside those of its peers. It needs only Python itself."""

import argparse
from dataclasses import dataclass
from pathlib import Path

OURS = "canon"
COMPILED, CONVOLUTION = "compiled PyTorch", "causal-conv1d"
FLASH, DEFAULT_ATTENTION = "PyTorch's FlashAttention", "PyTorch's own choice"
FLA = "flash-linear-attention"
PASSES = ("forward", "backward")

# The title of each row, the name of its work, and its peers.
ROWS = [
    *(
        (f"Canon-{site.upper()} {direction}", f"canon_{site}/{direction}", [CONVOLUTION, COMPILED])
        for site in "abd"
        for direction in PASSES
    ),
    *((f"Canon-ABCD's cost in a block, {phase}", f"canon_cost/{phase}", [COMPILED]) for phase in (*PASSES, "decoding")),
    *((f"attention {direction}", f"attention/{direction}", [FLASH, DEFAULT_ATTENTION]) for direction in PASSES),
    ("attention when decoding", "attention/decoding/forward", [DEFAULT_ATTENTION]),
    *((f"Gated DeltaNet {direction}", f"gdn/{direction}", [FLA]) for direction in PASSES),
    ("Llama-Canon training step", "training_step", [COMPILED]),
]


@dataclass(frozen=True)
class Figure:
    """One line of a file of figures, whose fields are parted by tabs."""

    who: str
    work: str
    shape: str
    microseconds: float
    rate: float = 0
    unit: str = ""  # Of the rate, if there is one.

    @classmethod
    def parse(cls, line: str) -> "Figure":
        who, work, shape, microseconds, rate, unit = line.split("\t")
        return cls(who, work, shape, float(microseconds), float(rate), unit)

    def line(self) -> str:
        return f"{self.who}\t{self.work}\t{self.shape}\t{self.microseconds}\t{self.rate}\t{self.unit}\n"

    def __str__(self) -> str:
        gap = "" if self.unit.startswith("%") else " "
        return f"{self.microseconds:,.1f} us" + (f", {self.rate:,.1f}{gap}{self.unit}" if self.unit else "")


def ratio(ours: Figure | None, theirs: Figure | None) -> str:
    if ours is None or theirs is None:
        return ""
    if ours.shape != theirs.shape:
        return f"none: the peer ran {theirs.shape}"
    # A cost is a difference of two times, so noise can make it negative.
    return f"{theirs.microseconds / ours.microseconds:.2f}" if min(ours.microseconds, theirs.microseconds) > 0 else ""


def table(figures: list[Figure]) -> str:
    found = {(figure.who, figure.work): figure for figure in figures}
    lines = [["work", "shape", OURS, "peer", "the peer's", "peer's time / ours"]]
    for title, work, peers in ROWS:
        ours = found.get((OURS, work))
        start = [title, ours.shape if ours else "", str(ours or "missing")]
        for peer in peers:
            theirs = found.get((peer, work))
            lines.append([*start, peer, str(theirs or "missing"), ratio(ours, theirs)])
            start = ["", "", ""]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path, help="the file that both were given as --figures")
    lines = parser.parse_args().figures.read_text().split("\n")[:-1]  # A stopped program may leave half a line.
    print(table([Figure.parse(line) for line in lines]))


if __name__ == "__main__":
    main()
