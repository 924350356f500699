"""The folder of model files, and the places that they come from."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TypeAlias

from lanewise.runtime.disk_cache import DiskCache

Writer: TypeAlias = Callable[[Path], None]  # Writes one self-contained ONNX file.


def folder() -> Path:
    return DiskCache.default().folder.with_name("models")


def stored(name: str, write: Writer) -> Path:
    """The model's file, which is written first if it is missing."""
    path = folder() / f"{name}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        # A file appears under its name only when whole, so an interrupted export is redone.
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as scratch:
            draft = Path(scratch) / path.name
            write(draft)
            os.replace(draft, path)
    return path


def download(repository: str, file: str) -> str:
    from huggingface_hub import hf_hub_download

    return str(hf_hub_download(repository, file))


def from_hub(repository: str, file: str) -> Writer:
    def write(path: Path) -> None:
        shutil.copyfile(download(repository, file), path)

    return write


def from_package(package: str, file: str) -> Writer:
    """The package is found but not imported, so its dependencies need not be installed."""

    def write(path: Path) -> None:
        spec = find_spec(package)
        if spec is None or spec.origin is None:
            raise ModuleNotFoundError(f"No module named {package!r}", name=package)
        shutil.copyfile(Path(spec.origin).parent / file, path)

    return write
