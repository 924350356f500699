"""Draws a benchmark's report, as each case's speed against its fastest peer."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

_WIN, _LOSS, _INK, _FAINT_INK, _GRID = "#1f6fb4", "#d1541f", "#333333", "#666666", "#e6e6e6"
_OPERATOR_TICKS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500)
_MODEL_TICKS = (0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 5, 10, 30, 100)
_MOST_ROWS_IN_ONE_COLUMN = 12
_TIMES = "\N{MULTIPLICATION SIGN}"
_PEER_TITLES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "ai_edge_litert": "LiteRT"}


def check(path: str) -> None:
    if Path(path).suffix.lower() not in (".svg", ".png", ".pdf"):
        raise ValueError(f"--plot is {path!r}, but must end in .svg, .png or .pdf")
    if not Path(path).parent.is_dir():
        raise ValueError(f"--plot is {path!r}, but its folder does not exist")


def draw_operators(report: dict[str, Any], path: str) -> None:
    """A row for each group of operators, and a dot for each case."""
    groups = {name: group for name, group in report["groups"].items() if "mean" in group}
    if not groups:
        raise ValueError("there is no ratio to plot: the `bench` extra has the peers")
    figure = Figure((8, 1.2 + 0.3 * len(groups)), layout="constrained")
    axes, labels = figure.subplots(), []
    for row, (name, group) in enumerate(groups.items()):
        ratios = [case["ratio"] for case in group["cases"] if case["ratio"]]
        colours = [_WIN if ratio >= 1 else _LOSS for ratio in ratios]
        axes.scatter(ratios, [row] * len(ratios), 40, colours, alpha=0.7, linewidths=0, zorder=3)
        axes.scatter(group["mean"], row, 170, _INK, marker="|", zorder=4)
        decimals = 1 if group["mean"] < 10 else 0
        labels.append(f"{name}  {group['mean']:.{decimals}f}{_TIMES}")
    axes.axvline(1, color=_INK, linewidth=0.8)
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    ticks = [tick for tick in _OPERATOR_TICKS if min(low, 0.5) <= tick <= max(high, 2)]
    axes.set_xticks(ticks, map(str, ticks))
    axes.set_yticks(range(len(groups)), labels)
    axes.set_ylim(len(groups) - 0.5, -0.5)
    axes.tick_params(which="both", length=0)
    axes.grid(color=_GRID)
    axes.spines[:].set_visible(False)
    axes.set_xlabel("A dot is a case, orange if lanewise loses. A bar is the geometric mean.")
    title = f"Times as fast as the fastest peer in each case ({_machine(report)})"
    axes.set_title(title, fontsize=11)
    _save(figure, path)


def draw_models(report: dict[str, Any], path: str) -> None:
    """A bar for each model and input, from the best to the worst. Losses point left."""
    cases = [case for case in report["cases"] if case["ratio"]]
    if not cases:
        raise ValueError("there is no ratio to plot: the `models` extra has the peers")
    cases.sort(key=lambda case: -case["ratio"])
    ratios = [case["ratio"] for case in cases]
    columns = 1 if len(cases) <= _MOST_ROWS_IN_ONE_COLUMN else 2
    rows = math.ceil(len(cases) / columns)

    figure = Figure((9.2, 1.1 + 0.24 * rows), layout="constrained")
    # The longest bar leaves room on its right for its label.
    limits = min(*ratios, 0.9) / 1.05, max(*ratios, 1.5) ** 1.9
    for column, axes in enumerate(figure.subplots(1, columns, squeeze=False)[0]):
        _draw_bars(axes, cases[column * rows : (column + 1) * rows], rows, limits)
    figure.suptitle(
        f"How many times as fast as the fastest other engine ({_machine(report)})",
        color=_INK,
        fontweight="bold",
    )
    losses = sum(ratio < 1 for ratio in ratios)
    figure.supxlabel(
        f"Geometric mean {statistics.geometric_mean(ratios):.2f}{_TIMES}. "
        f"lanewise is slower in {losses} of {len(cases)} cases. "
        "A loss is orange, and points left of the line at 1.",
        color=_INK,
        fontsize=10,
    )
    _save(figure, path)


def _draw_bars(
    axes: Any, cases: Sequence[dict[str, Any]], rows: int, limits: tuple[float, float]
) -> None:
    for row, case in enumerate(cases):
        ratio, is_loss = case["ratio"], case["ratio"] < 1
        fastest = min(case["peers"], key=case["peers"].get)
        label = f"{ratio:.2f}{_TIMES} {_PEER_TITLES.get(fastest, fastest)}"
        axes.barh(row, ratio - 1, 0.68, left=1, color=_LOSS if is_loss else _WIN, zorder=2)
        axes.annotate(
            f"{label} (slower)" if is_loss else label,
            (max(ratio, 1), row),
            (4, 0),
            textcoords="offset points",
            verticalalignment="center",
            fontsize=9,
            color=_LOSS if is_loss else _FAINT_INK,
            fontweight="bold" if is_loss else "normal",
        )
    axes.axvline(1, color=_INK, linewidth=1.2, zorder=3)
    axes.set_xscale("log")
    ticks = [tick for tick in _MODEL_TICKS if limits[0] <= tick <= limits[1]]
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.set_xlim(*limits)
    # Matplotlib would read the text between two dollar signs in a file's name as a formula.
    names = [f"{case['model']}, {case['input']}" for case in cases]
    axes.set_yticks(range(len(cases)), names, parse_math=False)
    axes.set_ylim(rows - 0.5, -0.5)
    axes.tick_params(length=0, labelsize=9, labelcolor=_INK)
    axes.grid(axis="x", color=_GRID)
    axes.spines[:].set_visible(False)


def _machine(report: dict[str, Any]) -> str:
    return f"{report['target']}, {report['threads']} thread{'s' * (report['threads'] > 1)}"


def _save(figure: Figure, path: str) -> None:
    """The background is opaque, so that the text can be read on a dark page too."""
    # With a fixed salt and no date, the same figures give the same file.
    metadata = {"Date": None} if path.lower().endswith(".svg") else None
    with rc_context({"svg.hashsalt": "lanewise"}):
        figure.savefig(path, dpi=130, facecolor="white", metadata=metadata)
