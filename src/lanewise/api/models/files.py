"""Finds the file that a user names."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lanewise.frontends.models.source import MissingFileError, ModelError, UnreadableFileError
from lanewise.frontends.models.wording import suggestion

MODEL_SUFFIXES = (".onnx", ".tflite")


@contextmanager
def existing_file(source: str | os.PathLike[str]) -> Iterator[Path]:
    """Gives the path, and turns the system's errors in reading it into ours."""
    path = Path(os.fsdecode(source)).expanduser().absolute()
    try:
        if not path.is_file():
            raise MissingFileError(f"there is no file {str(path)!r}{_advice(path, source)}")
        if not path.stat().st_size:
            raise ModelError(f"the file {str(path)!r} is empty, so it is damaged: get it again")
        yield path
    except (MissingFileError, UnreadableFileError):
        raise
    except OSError as error:
        raise UnreadableFileError(f"the model {str(path)!r} cannot be read: {error}") from None


def _advice(path: Path, given: str | os.PathLike[str]) -> str:
    """What the user may have meant by a path that is no file, as the end of a message."""
    if os.fsdecode(given).startswith(("http://", "https://")):
        return ": lanewise downloads nothing, so fetch the file first and pass its path"
    if path.is_dir():
        models = sorted(file.name for file in path.glob("*") if file.suffix in MODEL_SUFFIXES)
        example = f", such as {models[0]!r}" if models else ""
        return f": that is a folder, so name a file in it{example}"
    return suggestion(path.name, (file.name for file in path.parent.glob("*")))
