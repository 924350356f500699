"""Links object code into this process."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from lanewise.codegen.llvm.machine import llvm

_numbers = itertools.count()


class Library:
    """Linked code, which is unloaded when this object goes."""

    def __init__(self, code: bytes, exports: Iterable[str], imports: Mapping[str, int]) -> None:
        with llvm() as binding:
            builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
            for name in exports:
                builder.export_symbol(name)
            for name, address in imports.items():
                builder.import_symbol(name, address)
            self._tracker = builder.link(_engine(), f"lanewise{next(_numbers)}")

    def __getitem__(self, name: str) -> int:
        return int(self._tracker[name])

    def pin(self) -> None:
        """Never unload: threads may be inside this code even as the interpreter exits."""
        self._tracker.detach()


@functools.cache
def _engine() -> Any:
    import ctypes

    with llvm() as binding:
        # The other linker maps each section by itself, and aborts if two land 2 GiB apart.
        engine = binding.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))  # Destroying it would unload everything.
    return engine
