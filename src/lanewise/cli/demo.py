"""`lanewise demo`. Each demo is imported only when it is chosen."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from lanewise.cli import feeds
from lanewise.runtime.arrays import Host


def demo(options: argparse.Namespace) -> str:
    if options.operators:
        if options.words or options.size:
            raise ValueError("--operators takes no model, inputs or --size")
        from lanewise.bench.demo import operators

        return operators.demo()

    from lanewise.bench.demo import models

    def make_feed(model: Any) -> dict[str, Host]:
        given = feeds.load(options.words[1:], model.inputs)
        return feeds.completed(given, model.inputs, dict(options.size))

    if not options.words:
        return models.built_in(make_feed)
    path = Path(options.words[0]).expanduser()
    if not path.is_file():
        raise ValueError(f"there is no file at {options.words[0]!r}: name an .onnx or .tflite file")
    return models.from_file(path, make_feed)
