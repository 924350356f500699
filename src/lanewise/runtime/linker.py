"""Links object code into this process."""

from __future__ import annotations

import ctypes
import functools
import sys
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

from lanewise.codegen.llvm.machine import llvm

# An engine keeps 10 KB of each library that it has unloaded, until the engine itself goes.
# A new engine costs 130 KB and half a millisecond, so a few libraries share each one.
_LIBRARIES_PER_ENGINE = 32


class Library:
    """Linked code. After this object goes, the code is unloaded as the next library is linked."""

    def __init__(self, code: bytes, exports: Iterable[str], imports: Mapping[str, int]) -> None:
        with llvm() as binding:
            _unload_dropped()
            builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
            for name in exports:
                builder.export_symbol(name)
            for name, address in {**_c_runtime(), **imports}.items():
                builder.import_symbol(name, address)
            engine = _engine_with_room(binding)
            self._tracker = engine.link(builder)
            # A finaliser runs on any thread at any time, so it cannot wait for LLVM's lock.
            self._finaliser = weakref.finalize(self, _dropped.append, (engine, self._tracker))
            self._finaliser.atexit = False

    def __getitem__(self, name: str) -> int:
        return int(self._tracker[name])

    def pin(self) -> None:
        """Never unload: threads may be inside this code even as the interpreter exits."""
        self._finaliser.detach()
        self._tracker.detach()


class _Engine:
    """One of LLVM's JITs, which is destroyed once it is full and all its libraries are unloaded."""

    def __init__(self, binding: Any) -> None:
        # The older linker maps each section by itself, and aborts if two land 2 GiB apart.
        # Windows has no other, so code for Windows is compiled to reach any address.
        self._jit = binding.create_lljit_compiler(
            use_jit_link=sys.platform != "win32", suppress_errors=True
        )
        self._attempts = self._loaded = 0
        _engines.append(self)

    @property
    def is_full(self) -> bool:
        return self._attempts >= _LIBRARIES_PER_ENGINE

    @property
    def is_spent(self) -> bool:
        return self.is_full and not self._loaded

    def link(self, builder: Any) -> Any:
        self._attempts += 1  # A link that fails also uses up its name.
        tracker = builder.link(self._jit, f"lanewise{self._attempts}")
        self._loaded += 1
        return tracker

    def unload(self, tracker: Any) -> None:
        tracker.close()
        self._loaded -= 1

    def close(self) -> None:
        self._jit.close()
        _engines.remove(self)


_engines: list[_Engine] = []
_dropped: list[tuple[_Engine, Any]] = []
# The list outlives the interpreter, since destroying an engine would unload pinned code too.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_engines))


def _engine_with_room(binding: Any) -> _Engine:
    return _engines[-1] if _engines and not _engines[-1].is_full else _Engine(binding)


def _unload_dropped() -> None:
    while _dropped:
        engine, tracker = _dropped.pop()
        engine.unload(tracker)
        if engine.is_spent:
            engine.close()


@functools.cache
def _c_runtime() -> dict[str, int]:
    """The C functions that kernels call, on systems where a search of the process will not do.

    A Windows process holds several C runtimes, whose heaps and accuracy differ.
    """
    if sys.platform != "win32":
        return {}
    mathematics = ("floor", "ceil", "trunc", "fma")
    sources = {name: name for name in ("malloc", "free", "memcpy", "memmove", "memset")}
    for suffix in ("", "f"):
        sources |= {name + suffix: name + suffix for name in mathematics}
        # LLVM calls roundeven where SSE4.1 is missing. In the default mode, nearbyint is the same.
        sources[f"roundeven{suffix}"] = f"nearbyint{suffix}"
    runtime = ctypes.CDLL("ucrtbase")
    return {
        name: ctypes.cast(runtime[source], ctypes.c_void_p).value or 0
        for name, source in sources.items()
    }
