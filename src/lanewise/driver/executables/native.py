"""An executable as object code. LLVM compiles a placeholder for the weights, which is filled after.

The capsule that `lw.load` reads holds an object file with the weights inside. The public functions
read those same bytes, so a library has one copy of them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from lanewise.codegen.llvm import machine
from lanewise.codegen.llvm.builder import constant_bytes
from lanewise.codegen.llvm.generator import ModuleText
from lanewise.driver import capsule
from lanewise.driver.executables.entries import Entries
from lanewise.driver.executables.hosts import WEIGHTS_SYMBOL, TableHost
from lanewise.driver.executables.interface import CInterface, Export
from lanewise.driver.executables.kernels import POOL, Kernels
from lanewise.driver.executables.placeholders import FilledObject, Placeholder
from lanewise.driver.export import serial_for
from lanewise.driver.module import Module
from lanewise.driver.runners import Foreign, Native, Runner, Scalars
from lanewise.driver.targets import missing_features
from lanewise.driver.toolchain import checked_format
from lanewise.ir.caching import cached_attribute
from lanewise.ir.memory import symbol
from lanewise.ir.printer import program_text
from lanewise.ir.statements import Function, Program
from lanewise.ir.symbols import PARALLEL_FOR
from lanewise.passes.pack_arguments import pack_arguments
from lanewise.passes.pipeline import lower_for_cpu
from lanewise.runtime.artifacts import Artifact
from lanewise.runtime.entry import Span
from lanewise.runtime.float_mode import default_float_mode
from lanewise.runtime.host_function import ALIGNMENT


class _Capsule(NamedTuple):
    data: bytes
    padding: int  # So many bytes before it make its weights aligned.
    weights: int  # Where they start, from the start of the padding.


class NativeModule(Module):
    def __init__(self, export: Export) -> None:
        target, interface = export.executable.target, CInterface(export)
        self.target, self._kernels = target, Kernels(export.executable, interface.bounds)
        lowered = {}
        for kernel in self._kernels.all:
            packed = replace(pack_arguments(kernel.function), exported=False)
            lowered[packed.name] = lower_for_cpu(Program((packed,)), target.capabilities, POOL)
        self._table_host = TableHost(
            export.executable, self._kernels, lambda kernel: lowered[kernel.function.name].failures
        )
        self._entries = Entries(export, interface, self._kernels, self._table_host)
        self._shared = [function for program in lowered.values() for function in program.functions]
        self._shared += self._lowered(
            [self._table_host.function, serial_for(), *self._entries.internal]
        )
        function = replace(self._table_host.function, name=export.name)
        super().__init__(function, interface.signature, target, self)

    @property
    def weight_bytes(self) -> int:
        """The bytes of its constants, as they are packed for its kernels."""
        return self._table_host.weights.nbytes

    def get_source(self, fmt: str = "") -> str:
        """The code as "ir", "lowered", "llvm" or "ll" (the default), or "assembly" or "asm".

        It leaves the weights out.
        """
        checked_format(fmt, ("", "ir", "lowered", "llvm", "ll", "assembly", "asm", "s"))
        if fmt == "ir":
            kernels = (kernel.function for kernel in self._kernels.all)
            return program_text(
                Program((*kernels, self._table_host.function, *self._entries.internal))
            )
        if fmt == "lowered":
            return program_text(Program((*self._shared, *self._lowered(self._entries.public()))))
        text = self._text_with(self._entries.public(), {})
        return text if fmt in ("", "llvm", "ll") else machine.assembly(text, self.target)

    def bind(self, spans: Sequence[Span], scalars: Scalars) -> Callable[..., int]:
        return self._native.bind(spans, scalars)

    @cached_attribute
    def _native(self) -> Runner:
        if reason := missing_features(self.target.architecture, self.target.features):
            return Foreign(reason)
        return Native(self._artifact()[0])

    def _lowered(self, functions: Sequence[Function]) -> list[Function]:
        return list(lower_for_cpu(Program(tuple(functions)), self.target.capabilities).functions)

    @cached_attribute
    def _shared_text(self) -> ModuleText:
        return ModuleText(self.target).with_functions(self._shared)

    def _text_with(self, entries: Sequence[Function], data: Mapping[str, str]) -> str:
        return self._shared_text.with_functions(self._lowered(entries)).finished(data)

    @default_float_mode()
    def _compiled(self, text: str, placeholder: Placeholder) -> FilledObject:
        return placeholder.fill(machine.object_code(text, self.target))

    def _artifact(self) -> tuple[Artifact, int]:
        """The object file that Python runs, and where the weights start in it."""
        entry = self._entries.for_python(symbol(PARALLEL_FOR))
        placeholder = Placeholder(self._table_host.weights.parts(), self.target)
        text = self._text_with([entry], {WEIGHTS_SYMBOL: f"private {placeholder.definition}"})
        code, start = self._compiled(text, placeholder)
        return Artifact(code, tuple(self._table_host.failures)), start

    def _capsule(self, sealed: bool) -> _Capsule:
        artifact, start = self._artifact()
        data = capsule.pack(self.entry_name, self.signature, self.target, artifact, sealed)
        start += len(data) - len(artifact.code)  # The object file is the capsule's last part.
        padding = -start % ALIGNMENT
        return _Capsule(data, padding, padding + start)

    def _text_around(self, record: _Capsule, definition: str) -> str:
        """The public functions, with the capsule defined so, and the weights an alias into it."""
        name = f"{self._entries.symbol}_module"
        weights = f"private alias i8, getelementptr (i8, ptr @{name}.bytes, i64 {record.weights})"
        definitions = {
            f"{name}.bytes": f"private {definition}",
            name: f"alias i8, getelementptr (i8, ptr @{name}.bytes, i64 {record.padding})",
            WEIGHTS_SYMBOL: weights,
        }
        return self._text_with(self._entries.public(), definitions)

    def _header(self) -> str:
        return self._entries.header()

    def _text(self) -> str:
        """LLVM text with the weights in it, so that what is saved can be linked."""
        record = self._capsule(sealed=False)
        data = constant_bytes(bytes(record.padding) + record.data)
        return self._text_around(record, f"{data}, align {ALIGNMENT}")

    def _object_code(self, *, sealed: bool) -> bytes:
        record = self._capsule(sealed)
        placeholder = Placeholder([bytes(record.padding), record.data], self.target)
        return self._compiled(self._text_around(record, placeholder.definition), placeholder).code
