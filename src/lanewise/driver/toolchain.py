"""Runs the system's compiler and linker, and writes what they make."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from lanewise.driver import capsule
from lanewise.ir.errors import ArgumentError, ArgumentTypeError, Error
from lanewise.runtime.host import host_target


def link_shared(
    output: str | os.PathLike[str],
    objects: Sequence[str | os.PathLike[str]],
    options: Sequence[str] | None = None,
    cc: str | None = None,
) -> None:
    """Link object files into a shared library, with `cc`, or `$CC`, or the system's C compiler."""
    files = [objects] if isinstance(objects, str | os.PathLike) else objects
    paths = [os.path.abspath(path) for path in (output, *files)]
    arguments = ["-shared", "-fPIC", "-o", *paths, *(options or ()), "-lm"]
    run_compiler(arguments, "as a shared library's linker", cc)


def cross_linker(architecture: str) -> str | None:
    """Debian's compiler for another architecture, unless `$CC` has chosen one."""
    if architecture == host_target().architecture or os.environ.get("CC"):
        return None
    return shutil.which(f"{architecture}-linux-gnu-gcc")


def run_compiler(arguments: Sequence[str | Path], purpose: str, program: str | None = None) -> None:
    """Runs `program`, or else `$CC` or the system's C compiler. An error says the `purpose`."""
    command = [program] if program else shlex.split(os.environ.get("CC") or "cc")
    try:
        subprocess.run([*command, *arguments], capture_output=True, errors="replace", check=True)
    except FileNotFoundError:
        advice = "" if program else ": set CC"
        raise Error(f"{command[0]!r} is needed {purpose}, but is not installed{advice}") from None
    except subprocess.CalledProcessError as error:
        raise Error(f"{command[0]} failed {purpose}:\n{error.stderr}") from None


def header_beside(path: Path) -> Path:
    """Where a file's header goes. It never replaces one that somebody wrote."""
    _check_destination(path)
    header = path.with_suffix(".h")
    _check_destination(header)
    is_foreign = header.exists() and not header.read_bytes().startswith(b"/* Made by lanewise")
    # Some file systems ignore case.
    if path.name.lower() == header.name.lower() or is_foreign:
        raise ArgumentError(f"the header would replace {header}: choose another name")
    return header


def _check_destination(path: Path) -> None:
    if not path.parent.is_dir():
        raise ArgumentError(f"cannot write {path}, since there is no folder {path.parent}")
    if path.exists() and not path.is_file():
        raise ArgumentError(f"cannot write {path}, since it exists and is not an ordinary file")


def write_library(
    path: Path,
    code: bytes,
    header_text: str,
    link: Callable[..., None] | None,
    options: Mapping[str, Any],
) -> None:
    if link is None and (unknown := sorted(options.keys() - {"options", "cc"})):
        raise ArgumentTypeError(
            f"export_library has no argument {unknown[0]!r}: the linker takes only cc and options"
        )
    header_path = header_beside(path)
    # It is linked beside its destination, since with a model's weights it is too large to copy.
    with tempfile.TemporaryDirectory(dir=path.parent.absolute()) as folder:
        # The library has a folder to itself, since its name may be anything.
        part, library = Path(folder, "module.o"), Path(folder, "linked", path.name)
        library.parent.mkdir()
        part.write_bytes(code)
        (link or link_shared)(str(library), [str(part)], **options)
        seal = capsule.seal(library.read_bytes())
        with library.open("ab") as file:
            file.write(seal)
        write_files({header_path: header_text.encode()})
        os.replace(library, path)


def write_files(files: dict[Path, bytes]) -> None:
    """Writes each file whole or not at all. A library that a process has open is not changed."""
    for path in files:
        _check_destination(path)
    with tempfile.TemporaryDirectory(dir=next(iter(files)).parent) as folder:
        for path, data in files.items():
            Path(folder, path.name).write_bytes(data)
        for path in files:
            os.replace(Path(folder, path.name), path)


def checked_format(given: str, known: Collection[str], argument: str = "fmt") -> str:
    if given not in known:
        raise ArgumentError(
            f"{argument} is {given!r}, but must be one of {', '.join(filter(None, known))}"
        )
    return given


def format_of(path: Path, given: str, known: Collection[str]) -> str:
    """The format that was given, or else the file's suffix. It must be `known`."""
    return checked_format(given or path.suffix[1:], known, f"the format of {path.name}")
