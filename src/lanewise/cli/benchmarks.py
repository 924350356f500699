"""`lanewise bench`. Each benchmark is imported only when it is chosen."""

from __future__ import annotations

import argparse
import json
import secrets
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lanewise.cli import feeds
from lanewise.cli.models import is_model
from lanewise.ir.errors import Error
from lanewise.runtime.arrays import Host
from lanewise.runtime.cores import checked_threads

if TYPE_CHECKING:
    from lanewise.bench.models.measure import TimedModel


def bench(options: argparse.Namespace) -> str:
    if options.rounds < 1:
        raise ValueError(f"--rounds is {options.rounds}, but must be at least 1")
    checked_threads(options.threads, "--threads")
    if options.wide:
        return _bench_widely(options)
    if options.seed is not None:
        raise ValueError("--seed is for --wide")
    first = options.words[0] if options.words else ""
    has_files = first != "models" and is_model(first) and not _is_operator_group(first)
    if options.size and not has_files:
        raise ValueError("--size is for a model's file")
    if options.gpu:
        return _bench_gpu(options)
    if has_files:
        return _bench_models(_files(options), options)
    if first == "models":
        return _bench_models(_catalogued(options.words[1:]), options)
    return _bench_operators(options)


def _is_operator_group(word: str) -> bool:
    from lanewise.bench.report import CASES

    return any(case.group == word for case in CASES)


def _bench_gpu(options: argparse.Namespace) -> str:
    if options.words or options.json or options.plot or options.startup:
        raise ValueError("--gpu prints a table of all its cases, and takes only --rounds")
    from lanewise.bench import gpu

    return gpu.report(options.rounds)


def _bench_widely(options: argparse.Namespace) -> str:
    if options.gpu or options.plot or options.startup or options.size:
        raise ValueError("--wide takes only --seed, --threads, --rounds and --json")
    from lanewise.bench.wide import report

    cases = report.select(options.words)
    if not cases:
        raise ValueError("no such case has its peer installed: the `bench` extra has them")
    seed = secrets.randbelow(10_000) if options.seed is None else options.seed
    results = report.run(cases, seed, options.threads, options.rounds)
    if options.json:
        listed = [{**result._asdict(), "ratio": result.ratio} for result in results]
        return json.dumps({"seed": seed, "cases": listed}, indent=2)
    return report.text(results, seed)


def _bench_operators(options: argparse.Namespace) -> str:
    from lanewise.bench import report

    if options.startup:
        raise ValueError("--startup is for models; the operators' start-up is always measured")
    cases = report.select(options.words)
    if options.plot:  # What it lacks is found before the long run.
        from lanewise.bench import chart

        chart.check(options.plot)
    results = report.run(cases, options.threads, options.rounds)
    if options.plot:
        chart.draw_operators(results, options.plot)
    return json.dumps(results, indent=2) if options.json else report.text(results)


def _catalogued(names: Sequence[str]) -> list[TimedModel]:
    from lanewise.bench.models import catalogue
    from lanewise.bench.models.measure import TimedModel

    return [
        TimedModel(entry.name, entry.path, partial(_catalogued_feeds, entry))
        for entry in catalogue.select(names)
    ]


def _catalogued_feeds(entry: Any, model: Any) -> dict[str, dict[str, Host]]:
    return {label: entry.inputs(**sizes) for label, sizes in entry.timed.items()}


def _files(options: argparse.Namespace) -> list[TimedModel]:
    from lanewise.bench.models.measure import TimedModel

    assignments = [word for word in options.words if "=" in word and not Path(word).is_file()]
    paths = [word for word in options.words if word not in assignments]
    for path in paths:
        if not Path(path).is_file():
            raise ValueError(f"there is no model's file at {path!r}")

    def feeds_of(model: Any) -> dict[str, dict[str, Host]]:
        given = feeds.load(assignments, model.inputs)
        feed = feeds.completed(given, model.inputs, dict(options.size))
        shapes = [str(feed[declared.name].shape) for declared in model.inputs]
        return {shapes[0] if shapes else "none": feed}

    return [TimedModel(path, partial(Path, path), feeds_of) for path in paths]


def _bench_models(subjects: Sequence[TimedModel], options: argparse.Namespace) -> str:
    from lanewise.bench.models import report

    if options.plot:  # What it lacks is found before the long run.
        from lanewise.bench import chart

        chart.check(options.plot)
    results = report.run(subjects, options.threads, options.rounds, options.startup)
    text = json.dumps(results, indent=2) if options.json else report.text(results)
    if not results["failures"]:
        if options.plot:  # A chart without the models that failed would mislead.
            try:
                chart.draw_models(results, options.plot)
            except (ValueError, OSError):
                print(text)  # The long run's results are not lost with the chart.
                raise
        return text
    if results["cases"]:  # One model's failure does not cost the others' results.
        print(text)
    raise Error("; ".join(f"{name}: {reason}" for name, reason in results["failures"].items()))
