"""Finds the file that a user names."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lanewise.frontends.models.source import MissingFileError, ModelError, UnreadableFileError


@contextmanager
def existing_file(source: str | os.PathLike[str]) -> Iterator[Path]:
    """Gives the path, and turns the system's errors in reading it into ours."""
    path = Path(os.fsdecode(source)).expanduser().absolute()
    try:
        if not path.is_file():
            raise MissingFileError(f"there is no file {str(path)!r}")
        if not path.stat().st_size:
            raise ModelError(f"the file {str(path)!r} is empty, as a damaged one may be")
        yield path
    except (MissingFileError, UnreadableFileError):
        raise
    except OSError as error:
        raise UnreadableFileError(f"the model {str(path)!r} cannot be read: {error}") from None
