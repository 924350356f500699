"""A built function: it can be called, read and shipped."""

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
        text, header = export.standalone(self.function, self.signature, self.target, sealed=False)
        if kind in ("s", "asm"):
            text = machine.assembly(text, self.target)
        data = (
            machine.object_code(text, self.target)
            if kind in ("o", "obj")
            else (header if kind == "h" else text).encode()
        )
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
        text, header = export.standalone(self.function, self.signature, self.target, sealed=True)
        code = machine.object_code(text, self.target)
        toolchain.write_library(Path(file_name), code, header, fcompile, options)
