"""Kernels that are ready to run, and the cache of them in memory."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from numpy.typing import NDArray

from lanewise.codegen.llvm.machine import llvm
from lanewise.codegen.targets import Target
from lanewise.ir.statements import Function, Program
from lanewise.ir.symbols import KERNEL_SYMBOL as KERNEL_SYMBOL
from lanewise.passes.pack_arguments import pack_arguments
from lanewise.runtime import entry, support
from lanewise.runtime.artifacts import Artifact, cached, compile_program
from lanewise.runtime.float_mode import default_float_mode
from lanewise.runtime.linker import Library


class CacheInfo(NamedTuple):
    """How many kernels this process has compiled, and how many it has loaded from disk."""

    compiled: int
    loaded: int


class Kernel:
    def __init__(self, artifact: Artifact, imports: Mapping[str, int] | None = None) -> None:
        self.artifact = artifact
        everything = {**support.kernel_imports(), **(imports or {})}
        self._library = Library(artifact.code, [KERNEL_SYMBOL], everything)
        self.address = self._library[KERNEL_SYMBOL]

    def bind(
        self,
        spans: Sequence[entry.Span],
        scalars: Sequence[int | float],
        *,
        releases_gil: bool,
        threaded: bool,
        tables: Sequence[NDArray[Any]] = (),
    ) -> Callable[..., int]:
        """A native function of the arrays alone, which returns a status."""
        addresses = [table.ctypes.data for table in tables]
        record = entry.record(self.address, addresses, spans, scalars, releases_gil, threaded)
        return support.method(record, (self, tables))

    def error(self, status: int) -> Exception:
        """What a positive status stands for."""
        return self.artifact.failures[status - 1].error()


_in_use: weakref.WeakValueDictionary[tuple[str, Target], Kernel] = weakref.WeakValueDictionary()
_counts: Counter[bool] = Counter()


def as_program(function: Function) -> Program:
    """A function whose buffers come before its scalars, under the name that the runtime calls."""
    return Program((pack_arguments(replace(function, name=KERNEL_SYMBOL)),))


def compile_kernel(function: Function, target: Target) -> Artifact:
    names = tuple(parameter.name for parameter in function.parameters)
    return compile_program(as_program(function), target)._replace(parameters=names)


def load_kernel(identity: str, target: Target, trace: Callable[[], Function]) -> Kernel:
    """The kernel that `identity` fully describes. It is traced only if no cache has it."""
    with llvm():  # Threads that want one kernel compile it once.
        kernel = _in_use.get((identity, target))
        if kernel is None:
            artifact = counted(identity, target, lambda: compile_kernel(trace(), target))
            kernel = _in_use[identity, target] = Kernel(artifact)
        return kernel


def counted(identity: str, target: Target, make: Callable[[], Artifact]) -> Artifact:
    """An artifact through the disk cache, which `cache_info` counts."""
    with default_float_mode():
        artifact, compiled = cached(identity, target, make)
    _counts[compiled] += 1
    return artifact


def cache_info() -> CacheInfo:
    """How many kernels this process has compiled, and how many it has loaded from disk."""
    return CacheInfo(compiled=_counts[True], loaded=_counts[False])
