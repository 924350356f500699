"""Says what a long run is doing, on standard error."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def progress(activity: str) -> Iterator[None]:
    """On a terminal, shows one line for as long as the block runs. A pipe or a file gets none."""
    if not sys.stderr.isatty():
        yield
        return
    # A line that wrapped could not be erased.
    line = f"{activity}..."[: shutil.get_terminal_size().columns - 1]
    print(f"\r{line}", end="", file=sys.stderr, flush=True)
    try:
        yield
    finally:
        print(f"\r{' ' * len(line)}\r", end="", file=sys.stderr, flush=True)
