"""An executable as C99: weights as arrays, kernels as functions, and a host that calls them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lanewise.codegen.source.c_program import CProgram
from lanewise.driver.executables.entries import STATIC_ARENA, Entries
from lanewise.driver.executables.hosts import WEIGHTS_SYMBOL, CallingHost
from lanewise.driver.executables.interface import CInterface, Export
from lanewise.driver.executables.kernels import Kernels
from lanewise.driver.source_module import SourceModule, SourceText
from lanewise.ir.expressions import constant
from lanewise.ir.statements import Function
from lanewise.passes.pipeline import lower_for_c


def portable_module(export: Export) -> SourceModule:
    interface, writer = CInterface(export), CProgram()
    kernels = Kernels(export.executable, interface.bounds)
    failures = {
        kernel.function.name: writer.define(lower_for_c(kernel.function)) for kernel in kernels.all
    }
    host = CallingHost(export.executable, kernels, lambda kernel: failures[kernel.function.name])
    entries = Entries(export, interface, kernels, host)
    for number, array in enumerate(host.weights.arrays):
        writer.define_constants(f"{WEIGHTS_SYMBOL}{number}", array)
    if entries.static_bytes is not None:
        writer.define_memory(STATIC_ARENA, entries.static_bytes)

    def with_functions(functions: Sequence[Function]) -> str:
        for function in functions:
            writer.define(lower_for_c(function), entries.written, untyped=[entries.workspace])
        return writer.source()

    source = with_functions([host.function, *entries.internal, *entries.public()])
    runnable = with_functions([entries.for_python(constant(0))])
    text = SourceText(source, entries.header(), tuple(host.failures), lambda: runnable)
    function = replace(host.function, name=export.name)
    return SourceModule(function, interface.signature, export.executable.target, text)
