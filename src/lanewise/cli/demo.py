"""`lanewise demo`. Each demo is imported only when it is chosen."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from lanewise.cli import feeds
from lanewise.runtime.arrays import Host

_LARGE_SIZE = 256


def demo(options: argparse.Namespace) -> str:
    if options.operators:
        if options.words or options.size:
            raise ValueError("--operators takes no model, inputs or --size")
        from lanewise.bench.demo import operators

        return operators.demo()

    from lanewise.bench.demo import models

    make_feeds = partial(_guessed_feeds, options.words[1:], dict(options.size))
    if not options.words:
        return models.built_in(make_feeds)
    path = Path(options.words[0]).expanduser()
    if not path.is_file():
        raise ValueError(f"there is no file at {options.words[0]!r}: name an .onnx or .tflite file")
    return models.from_file(path, make_feeds)


def _guessed_feeds(
    words: Sequence[str], sizes: Mapping[str, int], model: Any
) -> Iterator[dict[str, Host]]:
    """A file does not say which sizes its model accepts, so this offers the commonest kinds."""
    given = feeds.load(words, model.inputs)
    yield feeds.completed(given, model.inputs, sizes)
    if given or sizes:
        return

    # A decoder's mask covers its past and its new tokens. With no past, the other lengths agree.
    shapes = [port.shape or () for port in model.inputs]
    names = {size for shape in shapes for size in shape if isinstance(size, str)}
    if pasts := {name: 0 for name in names if "past" in name and "+" not in name}:
        yield feeds.completed({}, model.inputs, pasts)

    # A deep network may halve a small image until nothing is left.
    yield feeds.completed({}, [_enlarged(port) for port in model.inputs], {})


def _enlarged(port: Any) -> Any:
    """Fixes each open size but the batch."""
    shape = [
        size if axis == 0 or isinstance(size, int) else _LARGE_SIZE
        for axis, size in enumerate(port.shape)
    ]
    return port._replace(shape=tuple(shape))
