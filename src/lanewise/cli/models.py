"""The commands that take a model: `run`, `show`, `compile` and `tune`."""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import lanewise
from lanewise.api.loading import is_saved_model
from lanewise.api.models.files import MODEL_SUFFIXES
from lanewise.bench.tables import table
from lanewise.cli import feeds
from lanewise.frontends.models.wording import port_text, shape_text
from lanewise.ir.errors import ArgumentError
from lanewise.runtime.arrays import Host
from lanewise.tuning.progress import progress

_LONGEST_STEM = 100
_WINDOWS_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def is_model(word: str) -> bool:
    """The suffix counts too, so that a mistyped path is reported as a missing file."""
    return word.lower().endswith(MODEL_SUFFIXES) or Path(word).is_file()


def compiled(path: str, sizes: Mapping[str, int] | None = None, tuning: str | None = None) -> Any:
    if is_saved_model(path):
        raise ValueError(
            f"{path} is already compiled, so only `lanewise run` takes it: "
            "pass the ONNX or LiteRT file that it was made from"
        )
    with progress(f"compiling {path}"):
        try:
            return lanewise.compile(path, shapes=sizes, tuning=tuning)
        except ArgumentError:
            if sizes:  # The library's message would speak of `shapes`, and not of --size.
                feeds.check_size_names(sizes, lanewise.compile(path).inputs)
            raise


def _output_file(options: argparse.Namespace) -> Path:
    """What is wrong with it is found before the long work."""
    output = Path(options.output).expanduser()
    if output.exists() and output.samefile(Path(options.model).expanduser()):
        raise ValueError(f"-o names {options.model}, which would replace the model itself")
    if output.is_dir() or not output.absolute().parent.is_dir():
        raise ValueError(f"-o is {options.output}, but must name a file in a folder that exists")
    return output


def tune(options: argparse.Namespace) -> str:
    sizes = dict(options.size)
    model = compiled(options.model, sizes if options.fixed else None)
    options.output = options.output or f"{Path(options.model).stem}.tuning.json"
    output = _output_file(options)
    given = feeds.load(options.words, model.inputs)
    feed = feeds.completed(given, model.inputs, {} if options.fixed else sizes)
    tuning = lanewise.tune(
        model, *(feed[port.name] for port in model.inputs), seconds=options.seconds
    )
    tuning.save(output)
    return f"{options.output}: {tuning}"


def compile(options: argparse.Namespace) -> str:
    model = compiled(options.model, dict(options.size), options.tuning)
    output = _output_file(options)
    if options.words:
        with progress(f"running {options.model}"):
            model.run(feeds.load(options.words, model.inputs))
    with progress(f"compiling every kernel of {options.model}"):
        model.save(output)
    return f"{options.output}: {output.stat().st_size:,} bytes, for {model.device.target.name}"


def run(options: argparse.Namespace) -> str:
    if options.size and not options.random:
        raise ValueError("--size shapes random inputs, so it needs --random")
    path = options.model
    if is_saved_model(path) and options.tuning:
        raise ValueError(f"{path} is already compiled: give --tuning to lanewise compile")
    model = lanewise.load(path) if is_saved_model(path) else compiled(path, None, options.tuning)
    feed = feeds.load(options.words, model.inputs)
    if options.random:
        feed = feeds.completed(feed, model.inputs, dict(options.size))
    missing = [port_text(declared) for declared in model.inputs if declared.name not in feed]
    if missing:
        raise ValueError(
            f"no array is given for {'; '.join(missing)}. Pass NAME=FILE.npy, or --random"
        )
    if options.output:  # A folder that cannot be made is found before the long run.
        _make_folder(options.output)
    with progress(f"running {options.model}"):
        results = model.run(feed)
        profile = model.profile(**feed) if options.profile else None
    rows = [["output", "type", "shape", "min", "mean", "max"]]
    rows += [[name, *_summary(array)] for name, array in results.items()]
    if options.output:
        for row, cell in zip(rows, ["file", *_save(results, Path(options.output))], strict=True):
            row.append(cell)
    return table(rows) if profile is None else f"{table(rows)}\n\n{profile}"


def show(options: argparse.Namespace) -> str:
    for name in ("dtype", "axis", "k", "beta", "scale"):
        if vars(options)[name] is not None:
            raise ValueError(f"the option {name} is for an operator, not a model: leave it out")
    model = compiled(options.subject, None, options.tuning)
    if options.only == "graph":
        return str(model.graph)
    given = feeds.load(options.words, model.inputs)
    feed = feeds.completed(given, model.inputs, dict(options.size))
    with progress(f"choosing the kernels of {options.subject}"):
        listing = lanewise.explain(model, **feed)
    if options.only:
        return str(getattr(listing, options.only))
    inputs = [
        f"{port_text(declared)}, here {shape_text(feed[declared.name].shape)}"
        for declared in model.inputs
    ]
    outputs = map(port_text, model.outputs)
    sections = {"Inputs": "\n".join(inputs), "Outputs": "\n".join(outputs), "Kernels": listing.plan}
    return "\n\n".join(f"== {title} ==\n{body}" for title, body in sections.items())


def _make_folder(name: str) -> None:
    try:
        Path(name).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ValueError(
            f"-o is {name}, but must name a folder for the outputs ({error.strerror})"
        ) from None


def _summary(array: Host) -> list[str]:
    figures = ["", "", ""]
    if array.size:
        wide = array.astype(np.float64)
        with np.errstate(all="ignore"):  # The mean of opposite infinities is NaN.
            figures = [f"{figure:.6g}" for figure in (wide.min(), wide.mean(), wide.max())]
    return [str(array.dtype), shape_text(array.shape), *figures]


def _save(results: Mapping[str, Host], folder: Path) -> list[str]:
    paths = [str(folder / name) for name in file_names(results)]
    for path, array in zip(paths, results.values(), strict=True):
        # The .npy format cannot name bfloat16, and float32 holds it exactly.
        np.save(path, array.astype(np.float32) if array.dtype.kind == "V" else array)
    return paths


def file_names(outputs: Iterable[str]) -> list[str]:
    """A model's file chooses its outputs' names, so they may hold anything, such as "../"."""
    names: list[str] = []
    taken: set[str] = set()
    for output in outputs:
        stem = re.sub(r"[^A-Za-z0-9_.-]", "_", output).lstrip(".-")[:_LONGEST_STEM] or "output"
        if _WINDOWS_DEVICES.fullmatch(stem):
            stem = f"_{stem}"
        name, number = f"{stem}.npy", 1
        while name.lower() in taken:  # Some file systems ignore case.
            number += 1
            name = f"{stem}-{number}.npy"
        taken.add(name.lower())
        names.append(name)
    return names
