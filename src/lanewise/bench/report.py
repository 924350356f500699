"""Runs the groups of cases, and lays the results out."""

from __future__ import annotations

import statistics
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from lanewise.bench import fourier, fused, matmul, nn_cases, ordering, products, softmax
from lanewise.bench.cases import Case
from lanewise.bench.measure import measure
from lanewise.bench.startup import FIRST_CALLS, startup
from lanewise.bench.tables import microseconds, ratio, table
from lanewise.runtime.host import host_target
from lanewise.runtime.threads import get_num_threads

CASES = [
    *softmax.CASES,
    *ordering.CASES,
    *fourier.CASES,
    *fused.CASES,
    *matmul.CASES,
    *products.CASES,
    *nn_cases.CASES,
]


def select(words: Sequence[str]) -> list[Case]:
    """The cases of these groups, or with these words in their names. With no word, all of them."""
    chosen = [case for case in CASES if not words or any(_matches(case, word) for word in words)]
    if not chosen:
        groups = ", ".join(dict.fromkeys(case.group for case in CASES))
        raise ValueError(f"no case matches {' or '.join(words)}; the groups are {groups}")
    return chosen


def _matches(case: Case, word: str) -> bool:
    return f"{case.group} {case.name}".startswith(word) or word in case.name


def run(cases: Sequence[Case], threads: int, rounds: int) -> dict[str, Any]:
    """The report, as JSON holds it. Progress goes to standard error."""
    groups: dict[str, Any] = {}
    for number, case in enumerate(cases, 1):
        print(f"[{number}/{len(cases)}] {case.group} {case.name}", file=sys.stderr, flush=True)
        result = measure(case, threads, rounds)
        groups.setdefault(case.group, {"cases": []})["cases"].append(result._asdict())
    for name, group in groups.items():
        if ratios := [case["ratio"] for case in group["cases"] if case["ratio"]]:
            group.update(mean=statistics.geometric_mean(ratios), floor=min(ratios))
        if name in FIRST_CALLS:
            print(f"{name} start-up", file=sys.stderr, flush=True)
            group["startup"] = startup(name, rounds)
    peers = {peer for group in groups.values() for case in group["cases"] for peer in case["peers"]}
    peers -= {"torch.compile"}
    return {
        "target": host_target().name,
        "threads": threads,
        "cores": get_num_threads(),
        "versions": {name: version(name.replace("_", "-")) for name in sorted({"numpy", *peers})},
        "groups": groups,
    }


def text(report: dict[str, Any]) -> str:
    versions = ", ".join(f"{name} {number}" for name, number in report["versions"].items())
    lines = [f"{report['target']}, {report['threads']} thread(s) each, times in µs; {versions}"]
    for name, group in report["groups"].items():
        peers = list(dict.fromkeys(peer for case in group["cases"] for peer in case["peers"]))
        rows = [
            [
                name,
                "lanewise",
                *peers,
                "copy",
                "ratio",
                f"{report['cores']} cores",
                "gain",
                "separate",
            ]
        ]
        for case in group["cases"]:
            times = [case["lanewise"], *map(case["peers"].get, peers), case["copy"]]
            gains = [ratio(case["gain"]), ratio(case["independent_gain"])]
            rows.append(
                [
                    case["case"],
                    *map(microseconds, times),
                    ratio(case["ratio"]),
                    microseconds(case["all_cores"]),
                    *gains,
                ]
            )
        lines += ["", table(rows), ""]
        if "mean" in group:
            lines.append(
                f"Against the fastest peer: mean {group['mean']:.2f}, floor {group['floor']:.2f}."
            )
        else:
            lines.append("No peer is installed: the `bench` extra has them.")
        if "startup" in group:
            numpy, warm, cold = (group["startup"][key] for key in ("numpy", "warm", "cold"))
            lines.append(
                f"A new process takes {warm / numpy:.1f} times `import numpy` "
                f"({1e3 * numpy:.0f} ms) with a warm kernel cache, "
                f"and {cold / numpy:.1f} times with a cold one."
            )
    return "\n".join(lines)
