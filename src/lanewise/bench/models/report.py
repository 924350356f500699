"""Runs the models, and lays the results out."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Sequence
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import lanewise
from lanewise.bench.models import engines
from lanewise.bench.models.engines import REFERENCE
from lanewise.bench.models.measure import TimedModel, measure
from lanewise.bench.models.startup import startup
from lanewise.bench.tables import milliseconds, ratio, table
from lanewise.runtime.host import host_target
from lanewise.tuning.progress import progress

_MOST_STARTUP_ROUNDS = 3  # Each one compiles the whole model again.


def run(
    subjects: Sequence[TimedModel], threads: int, rounds: int, with_startup: bool = False
) -> dict[str, Any]:
    """The report, as JSON holds it. A model that fails is listed, and the rest still run."""
    cases: list[dict[str, Any]] = []
    failures = {}
    for number, subject in enumerate(subjects, 1):
        title = f"[{number}/{len(subjects)}] {subject.name}"
        try:
            for case in _cases(subject, title, threads, rounds, with_startup):
                cases.append(case)
        except Exception as error:  # Downloads and exporters raise errors of many classes.
            failures[subject.name] = str(error) or type(error).__name__
    report = {
        "target": host_target().name,
        "threads": threads,
        "versions": {name: _version(name) for name in engines.installed()},
        "cases": cases,
        "failures": failures,
    }
    if ratios := [case["ratio"] for case in cases if case["ratio"]]:
        report.update(mean=statistics.geometric_mean(ratios), floor=min(ratios))
    return report


def _cases(
    subject: TimedModel, title: str, threads: int, rounds: int, with_startup: bool
) -> Iterator[dict[str, Any]]:
    with progress(f"{title}: getting the file"):
        path = subject.path()
    with progress(f"{title}: compiling"):
        model = lanewise.compile(path)
    for label, feed in subject.feeds(model).items():
        with progress(f"{title}, {label}: checking and timing"):
            result = measure(model, path, feed, threads, rounds)
        case = {"model": subject.name, "input": label, **result._asdict()}
        if with_startup:
            with progress(f"{title}, {label}: starting new processes"):
                costs = startup(model, path, feed, threads, min(rounds, _MOST_STARTUP_ROUNDS))
            case["startup"] = {name: cost._asdict() for name, cost in costs.items()}
        yield case


def _version(module: str) -> str:
    try:
        return version(module)
    except PackageNotFoundError:  # Builds such as onnxruntime-gpu have another name.
        return "(unknown version)"


def text(report: dict[str, Any]) -> str:
    cases = report["cases"]
    heading = f"{report['target']}, {report['threads']} thread(s) each, times in ms"
    versions = ", ".join(f"{name} {number}" for name, number in report["versions"].items())
    lines = [f"{heading}; {versions}" if versions else heading, "", _speed_table(cases), ""]
    if "mean" in report:
        lines.append(
            f"Against the fastest peer: mean {report['mean']:.2f}, floor {report['floor']:.2f}."
        )
    elif not versions:
        lines.append("No peer is installed: the `models` extra has them.")
    lines.append("The error is our relative L2 distance from ONNX Runtime's answer, or LiteRT's.")
    for case in cases:
        row = f"{case['model']}, {case['input']}"
        lines += [f"{row}: {peer} is left out: {why}" for peer, why in case["left_out"].items()]
    if any("startup" in case for case in cases):
        lines += [
            "",
            "A new process to its first answer, with a warm and a cold kernel cache and from a",
            "saved model, and its peak resident memory. In brackets is the multiple of ONNX",
            "Runtime's, so less is better.",
            "",
            _startup_table(cases),
        ]
    return "\n".join(lines)


def _speed_table(cases: Sequence[dict[str, Any]]) -> str:
    peers = list(dict.fromkeys(peer for case in cases for peer in case["peers"]))
    rows = [["model", "input", *peers, "lanewise", "ratio", "GFLOP/s", "of limit", "error"]]
    for case in cases:
        times = [*map(case["peers"].get, peers), case["lanewise"]]
        rows.append(
            [
                case["model"],
                case["input"],
                *map(milliseconds, times),
                ratio(case["ratio"]),
                f"{case['flops'] / case['lanewise'] / 1e9:.1f}",
                f"{case['limit'] / case['lanewise']:.0%}" if case["limit"] else "",
                "unchecked" if case["error"] is None else f"{case['error']:.1e}",
            ]
        )
    return table(rows)


def _startup_table(cases: Sequence[dict[str, Any]]) -> str:
    contenders = (REFERENCE, "warm", "cold", "saved")
    units = {"seconds": ("ms", 1e-3), "peak_bytes": ("MiB", 2**20)}
    titles = [f"{name}, {unit}" for unit, _ in units.values() for name in contenders]
    rows = [["model", "input", *titles]]
    for case in cases:
        row = [case["model"], case["input"]]
        for field, (_, scale) in units.items():
            figures = {name: cost[field] / scale for name, cost in case["startup"].items()}
            row += [_beside_reference(figures, name) for name in contenders]
        rows.append(row)
    return table(rows)


def _beside_reference(figures: dict[str, float], name: str) -> str:
    if not figures.get(name):
        return ""
    if name == REFERENCE or not figures.get(REFERENCE):
        return f"{figures[name]:,.0f}"
    return f"{figures[name]:,.0f} ({figures[name] / figures[REFERENCE]:.1f})"
