"""Draws a report: a row for each group, and a dot for each case."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

_WIN, _LOSS, _INK = "#1f6fb4", "#d1541f", "#333333"
_TICKS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500)


def check(path: str) -> None:
    if Path(path).suffix.lower() not in (".svg", ".png", ".pdf"):
        raise ValueError(f"--plot is {path!r}, but must end in .svg, .png or .pdf")
    if not Path(path).parent.is_dir():
        raise ValueError(f"--plot is {path!r}, but its folder does not exist")


def draw(report: dict[str, Any], path: str) -> None:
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
        labels.append(f"{name}  {group['mean']:.{int(group['mean'] < 10)}f}×")  # noqa: RUF001
    axes.axvline(1, color=_INK, linewidth=0.8)
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    ticks = [tick for tick in _TICKS if min(low, 0.5) <= tick <= max(high, 2)]
    axes.set_xticks(ticks, map(str, ticks))
    axes.set_yticks(range(len(groups)), labels)
    axes.set_ylim(len(groups) - 0.5, -0.5)
    axes.tick_params(which="both", length=0)
    axes.grid(color="#e6e6e6")
    axes.spines[:].set_visible(False)
    axes.set_xlabel("A dot is a case, orange if lanewise loses. A bar is the geometric mean.")
    machine = f"{report['target']}, {report['threads']} thread{'s' * (report['threads'] > 1)}"
    axes.set_title(f"Times as fast as the fastest peer in each case ({machine})", fontsize=11)
    with rc_context({"svg.hashsalt": "lanewise"}):  # The same figures give the same file.
        figure.savefig(path, dpi=130, metadata={"Date": None} if path.endswith("svg") else None)
