"""A function that was built for a CPU: it can be called, read, saved and exported."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from lanewise.codegen.llvm import machine
from lanewise.codegen.targets import Target
from lanewise.driver import export, toolchain
from lanewise.driver.callee import Callee
from lanewise.driver.listing import source
from lanewise.driver.runners import Runner
from lanewise.driver.signature import Signature
from lanewise.ir.statements import Function
from lanewise.passes.number_callbacks import number_callbacks

_STAGES = {"": "llvm", "ll": "llvm", "s": "assembly", "asm": "assembly"}


class Module(Callee):
    def __init__(
        self, function: Function, signature: Signature, target: Target, runner: Runner
    ) -> None:
        super().__init__(function.name, signature, runner)
        self.function, self.target = function, target

    def get_source(self, fmt: str = "") -> str:
        """The code as "ir", "lowered", "llvm" or "ll" (the default), or "assembly" or "asm"."""
        function = replace(self.function, body=number_callbacks(self.function.body)[0])
        return source(function, self.target, _STAGES.get(fmt, fmt))

    def save(self, file_name: str | os.PathLike[str], fmt: str = "") -> None:
        """Write an object file, its assembly or LLVM text, or its C header. This needs no linker.

        The format is "o", "s", "ll" or "h", by default from the file's suffix.
        """
        path = Path(file_name)
        kind = toolchain.format_of(path, fmt, ("o", "obj", "s", "asm", "ll", "h"))
        if kind in ("o", "obj"):
            data = self._object_code(sealed=False)
        elif kind in ("s", "asm"):
            data = machine.assembly(self._text(), self.target).encode()
        else:
            data = (self._header() if kind == "h" else self._text()).encode()
        toolchain.write_files({path: data})

    def export_library(
        self,
        file_name: str | os.PathLike[str],
        fcompile: Callable[..., None] | None = None,
        **options: Any,
    ) -> None:
        """Write a shared library, and beside it a C header with the suffix .h.

        `cc=` names the linker, and `options=` adds to its command. `fcompile(output, objects)`
        replaces that step.
        """
        if fcompile is None and (linker := toolchain.cross_linker(self.target.architecture)):
            options = {"cc": linker, **options}
        code = self._object_code(sealed=True)
        toolchain.write_library(Path(file_name), code, self._header(), fcompile, options)

    def _header(self) -> str:
        return self._standalone(sealed=False).header

    def _text(self) -> str:
        return self._standalone(sealed=False).llvm_text

    def _object_code(self, *, sealed: bool) -> bytes:
        return machine.object_code(self._standalone(sealed=sealed).llvm_text, self.target)

    def _standalone(self, *, sealed: bool) -> export.Standalone:
        return export.standalone(self.function, self.signature, self.target, sealed)
