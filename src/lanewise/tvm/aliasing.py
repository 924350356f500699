"""Makes `import tvm` reach this package, on request, and names what it lacks."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.machinery
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import NoReturn

_PACKAGE = "lanewise.tvm"


def _lacks(name: str) -> str:
    return (
        f"lanewise has no {name.removeprefix('lanewise.')}: it offers TVM's classic tensor "
        "expressions and schedules, and not Relay, Relax, TVMScript or the rest"
    )


def missing(module: str) -> Callable[[str], NoReturn]:
    """A module's `__getattr__`."""

    def refuse(name: str) -> NoReturn:
        raise AttributeError(_lacks(f"{module}.{name}"))

    return refuse


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if fullname.partition(".")[0] == "tvm":
            return importlib.machinery.ModuleSpec(fullname, self)
        if fullname.startswith(f"{_PACKAGE}.") and not importlib.machinery.PathFinder.find_spec(
            fullname, path
        ):
            raise ImportError(_lacks(fullname))  # `from tvm import x` would hide a subclass.
        return None

    def exec_module(self, module: ModuleType) -> None:
        """Both names are one module, so its classes and its state exist once."""
        sys.modules[module.__name__] = importlib.import_module(f"lanewise.{module.__name__}")


def install() -> None:
    """From now on, `import tvm` gives `lanewise.tvm` in this process."""
    if "tvm" in sys.modules and sys.modules["tvm"].__name__ != _PACKAGE:
        raise ImportError("another tvm is already imported, so lanewise cannot stand in for it")
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
