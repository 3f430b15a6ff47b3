"""Draws the pictures of docs/results.md from what canon compare and the benchmarks wrote."""

import argparse
import csv
import json
from collections import defaultdict
from pathlib import Path
from statistics import mean
from typing import Any

from matplotlib import pyplot

Rows = list[dict[str, str]]


def chosen_rows(file: Path) -> Rows:
    """Those of each variant's chosen rate."""
    with file.open(newline="") as opened:
        return [row for row in csv.DictReader(opened) if row["chosen"] == "1"]


def draw_curves(axes: Any, rows: Rows, measure: str, each_seed: bool) -> None:
    """A validation measure by step, as a line for each seed or as their mean."""
    curves: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if row["split"] == "validation" and row["measure"] == measure and row["step"] != "0":
            curves[row["variant"]][int(row["step"])].append(float(row["value"]))
    for i, (variant, by_step) in enumerate(curves.items()):
        values = [seeds if each_seed else mean(seeds) for seeds in by_step.values()]
        lines = axes.plot(list(by_step), values, color=f"C{i}", linewidth=1)
        lines[0].set_label(variant)
    axes.set(xlabel="step")
    axes.locator_params(axis="x", nbins=4)


def draw_hops(runs: Path) -> Any:
    figure, panels = pyplot.subplots(1, 3, figsize=(8, 2.8), layout="constrained", sharey=True)
    rows = chosen_rows(runs / "hops" / "curves.csv")
    for axes, hops in zip(panels, (1, 2, 4), strict=True):
        draw_curves(axes, rows, f"accuracy/hops={hops}", each_seed=True)
        axes.set(title=f"{hops} hops" if hops > 1 else "1 hop", ylim=(0, 1.02))
    panels[0].set(ylabel="validation accuracy")
    panels[2].legend(loc="upper left")
    return figure


def draw_capacity(runs: Path) -> Any:
    figure, axes = pyplot.subplots(figsize=(6, 3.2), layout="constrained")
    draw_curves(axes, chosen_rows(runs / "capacity" / "curves.csv"), "bits_per_parameter", each_seed=False)
    axes.set(ylabel="bits for each parameter")
    axes.legend(ncols=2)
    return figure


def gains_over_none(rows: Rows, sign: int) -> dict[str, list[float]]:
    """Each variant's test score less that of no Canon, by seed. `sign` is -1 where less is better."""
    baseline = {row["seed"]: float(row["test"]) for row in rows if row["variant"] == "none"}
    gains = defaultdict(list)
    for row in rows:
        if row["variant"] != "none":
            gains[row["variant"]].append(sign * (float(row["test"]) - baseline[row["seed"]]))
    return gains


def draw_cheapest(runs: Path) -> Any:
    timings = json.loads((runs / "forms.json").read_text())["benchmarks"]
    ratios = {
        run["run_name"].split("/iterations")[0]: run["x_time"] for run in timings if run["name"].endswith("median")
    }
    tasks = [
        ("depo", 1, "Depo: gain in accuracy"),
        ("lano", -1, "Lano: fall in KL"),
        ("text", -1, "text: fall in loss"),
    ]
    figure, panels = pyplot.subplots(2, 3, figsize=(8, 5), layout="constrained")
    for column, (task, sign, title) in enumerate(tasks):
        gains = gains_over_none(chosen_rows(runs / f"cheapest_{task}" / "runs.csv"), sign)
        for axes, work in zip(panels[:, column], ("train", "decode"), strict=True):
            for i, (variant, by_seed) in enumerate(gains.items()):
                cost = 100 * (ratios[f"forms/{work}/{variant.replace(' ', '_')}"] - 1)
                axes.scatter([cost] * len(by_seed), by_seed, color=f"C{i}", s=6, alpha=0.5)
                axes.scatter(cost, mean(by_seed), color=f"C{i}", marker="os^Dvp"[i], label=variant)
            axes.set(xlabel=f"extra time to {work}, %")
        panels[0, column].set(title=title)
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=6)
    return figure


def main() -> None:
    drawers = {"hops": draw_hops, "capacity": draw_capacity, "cheapest": draw_cheapest}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=drawers)
    parser.add_argument("picture", type=Path, help="an .svg, .png or .pdf file")
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="the directory that holds the comparisons")
    arguments = parser.parse_args()
    pyplot.rcParams.update(
        {"svg.fonttype": "none", "svg.hashsalt": "canon", "font.size": 9, "axes.grid": True, "grid.alpha": 0.25}
    )
    try:
        figure = drawers[arguments.study](arguments.runs)
    except OSError as error:
        raise SystemExit(f"{error}; docs/results.md has the commands that write it") from None
    figure.savefig(arguments.picture, metadata={"Date": None} if arguments.picture.suffix == ".svg" else None)


if __name__ == "__main__":
    main()
