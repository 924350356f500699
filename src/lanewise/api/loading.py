"""`lw.load`: opens a saved model or an exported module, whichever the file holds."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from lanewise.api.models.files import existing_file
from lanewise.api.models.formats import LITERT, ONNX, head_of
from lanewise.api.models.saved.container import MAGIC
from lanewise.ir.errors import ArgumentError, ArgumentTypeError


def load(path: str | os.PathLike[str], name: str | None = None) -> Any:
    """Open a saved model, an exported library, a saved object, or a library linked from those.

    `name` chooses among a library's functions. A file holds machine code: load only one you trust.
    """
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"path is of {type(path)}, but must be a path")
    with existing_file(path) as found:
        if not is_saved_model(found):
            _refuse_models(found)
            from lanewise.driver import capsule

            return capsule.load(os.path.expanduser(path), name)
        if name is not None:
            raise ArgumentError(f"name is {name!r}, but a saved model has no functions to choose")
        from lanewise.api.models.saved.model import load_model

        return load_model(found)


def _refuse_models(path: Path) -> None:
    for kind in (ONNX, LITERT):
        if kind.matches(head_of(path)):
            raise ArgumentError(
                f"{path} is {kind.description}, and not yet compiled: {kind.advice}"
            )


def is_saved_model(path: str | os.PathLike[str]) -> bool:
    with existing_file(path) as found, found.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC
