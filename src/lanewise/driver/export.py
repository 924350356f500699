"""Object code and shared libraries that need no Python."""

from __future__ import annotations

import os
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lanewise.codegen.llvm.generator import module_text
from lanewise.codegen.targets import Target
from lanewise.driver import capsule
from lanewise.driver.header import header
from lanewise.driver.runners import compiled
from lanewise.driver.signature import Signature
from lanewise.ir.dtypes import INDEX
from lanewise.ir.errors import ArgumentError, Error, ProgramError
from lanewise.ir.expressions import Expr, Var, constant, where
from lanewise.ir.memory import Buffer, address, symbol
from lanewise.ir.printer import identifier
from lanewise.ir.statements import Callback, Check, Failure, Function, Program
from lanewise.ir.traversal import walk
from lanewise.kernel.arrays import allocate
from lanewise.kernel.control import when
from lanewise.kernel.native import call, leave
from lanewise.kernel.trace import scalar_parameter, tracing
from lanewise.passes.pack_arguments import as_word, pack_arguments
from lanewise.passes.pipeline import lower_for_cpu

_BODY, _SERIAL_FOR = "lanewise_body", "lanewise_serial_for"


def standalone(
    function: Function, signature: Signature, target: Target, sealed: bool
) -> tuple[str, str]:
    """LLVM text that imports only from the C library, and its C header."""
    for statement in walk(function.body):
        if isinstance(statement, Callback):
            raise ProgramError(
                f"{function.name!r} calls the Python function {statement.name!r}, "
                "so cannot be exported"
            )
    name, pool = symbol_of(function), Var("pool")
    body = Function(_BODY, (*function.parameters, pool), (*size_checks(signature), *function.body))
    functions = (
        replace(pack_arguments(body), exported=False),
        _serial_for(),
        _entry(name, signature, takes_pool=False),
        _entry(f"{name}_parallel", signature, takes_pool=True),
    )
    record = capsule.pack(function.name, signature, target, compiled(function, target), sealed)
    program = Program(functions, constants=((f"{name}_module", record),))
    lowered = lower_for_cpu(program, target.capabilities, pool)
    return module_text(lowered, target), header(name, signature, target, lowered.failures)


def symbol_of(function: Function) -> str:
    """With the prefix, a function called `free` or `sin` does not replace the C library's."""
    return f"lw_{identifier(function.name)}"


def size_checks(signature: Signature) -> list[Check]:
    """A C caller gives the sizes itself."""
    sizes = dict.fromkeys(
        size for each in signature.buffers for size in each.shape or () if isinstance(size, Var)
    )
    return [
        Check(size >= 0, Failure("ValueError", f"the size {size.name!r} is negative"))
        for size in sizes
    ]


def _serial_for() -> Function:
    with tracing() as trace:
        task, closure, extent, _ = map(scalar_parameter, ("task", "closure", "extent", "work"))
        with when(extent > 0):
            leave(call(task, closure, 0, extent))
    return replace(trace.function(_SERIAL_FOR), exported=False)


def _entry(name: str, signature: Signature, takes_pool: bool) -> Function:
    with tracing() as trace:
        trace.parameters += [*signature.parameters, *signature.sizes]
        pool = scalar_parameter("pool") if takes_pool else constant(0)
        values: list[Expr | Buffer] = [
            *signature.buffers,
            *signature.scalars,
            where(pool == 0, symbol(_SERIAL_FOR), pool),
        ]
        words = allocate(INDEX, len(values), "words")
        for position, value in enumerate(values):
            words[position] = as_word(value)
        leave(call(_BODY, address(words.buffer)))
    return trace.function(name)


def link_shared(
    output: str | os.PathLike[str],
    objects: Sequence[str | os.PathLike[str]],
    options: Sequence[str] | None = None,
    cc: str | None = None,
) -> None:
    """Link object files into a shared library, with `cc`, or `$CC`, or the system's C compiler."""
    files = [objects] if isinstance(objects, str | os.PathLike) else objects
    paths = [os.path.abspath(each) for each in (output, *files)]
    arguments = ["-shared", "-fPIC", "-o", *paths, *(options or ()), "-lm"]
    run_compiler(arguments, "as a shared library's linker", cc)


def run_compiler(arguments: Sequence[str | Path], purpose: str, program: str | None = None) -> None:
    """By default `$CC`, or the system's C compiler."""
    command = [program] if program else shlex.split(os.environ.get("CC") or "cc")
    try:
        subprocess.run([*command, *arguments], capture_output=True, text=True, check=True)
    except FileNotFoundError:
        advice = "" if program else ": set CC"
        raise Error(f"{command[0]!r} is needed {purpose}, but is not installed{advice}") from None
    except subprocess.CalledProcessError as error:
        raise Error(f"{command[0]} failed {purpose}:\n{error.stderr}") from None


def header_beside(path: Path) -> Path:
    """Where a file's header goes. It never replaces one that somebody wrote."""
    own = path.with_suffix(".h")
    if path == own or (own.exists() and not own.read_bytes().startswith(b"/* Made by lanewise")):
        raise ArgumentError(f"the header would replace {own}: choose another name")
    return own


def write_library(
    path: Path,
    code: bytes,
    header_text: str,
    link: Callable[..., None] | None,
    options: Mapping[str, Any],
) -> None:
    header_path = header_beside(path)
    with tempfile.TemporaryDirectory() as folder:
        part, library = Path(folder, "code", "module.o"), Path(folder, path.name)
        part.parent.mkdir()
        part.write_bytes(code)
        (link or link_shared)(str(library), [str(part)], **options)
        data = library.read_bytes()
    write_files({path: data + capsule.seal(data), header_path: header_text.encode()})


def write_files(files: dict[Path, bytes]) -> None:
    """Each appears whole or not at all, and a library that a process has open is not changed."""
    with tempfile.TemporaryDirectory(dir=next(iter(files)).parent) as folder:
        for path, data in files.items():
            Path(folder, path.name).write_bytes(data)
        for path in files:
            os.replace(Path(folder, path.name), path)
