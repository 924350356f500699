"""A guard repeats every read that a sealed trace made of the world, and checks what it finds.

It follows paths, not objects, so a model whose weights were replaced still passes. It gives the
arrays at the ends of its paths, and a key for each plain value. Those choose a recorded call.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

MISSING: Any = object()

# Takes a function, its arguments and its keywords. Gives the arrays and the keys, or None.
Check: TypeAlias = Callable[..., tuple[tuple[Any, ...], tuple[Any, ...]] | None]


def class_attribute(kind: type, name: str) -> Any:
    """As it stands in the class, before any descriptor has run."""
    for base in kind.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return MISSING


class GuardWriter:
    """Writes a guard as Python source. Users' names enter it only through `repr`."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.constants: list[Any] = []
        self.arrays: list[str] = []
        self.keys: list[object] = []  # What the guard would give for the call that is being traced.
        self._key_expressions: list[str] = []
        self._numbers: dict[int, str] = {}

    def read(self, expression: str) -> str:
        """Gives the variable that will hold it."""
        variable = f"v{len(self.lines)}"
        self.lines.append(f"{variable} = {expression}")
        return variable

    def require(self, condition: str) -> None:
        self.lines.append(f"if not ({condition}): return None")

    def key_by_value(self, variable: str, value: object) -> None:
        self._key_expressions.append(variable)
        self.keys.append(value)

    def key_by_text(self, variable: str, value: object) -> None:
        self._key_expressions.append(f"repr({variable})")
        self.keys.append(repr(value))

    def key_by_float(self, variable: str, value: object) -> None:
        """Zeros of either sign are equal, so they go by their text."""
        self._key_expressions.append(f"{variable} or repr({variable})")
        self.keys.append(value or repr(value))

    def constant(self, value: Any) -> str:
        if id(value) not in self._numbers:
            self._numbers[id(value)] = f"c{len(self.constants)}"
            self.constants.append(value)
        return self._numbers[id(value)]

    @property
    def identity(self) -> tuple[Any, ...]:
        """Equal for guards that do the same."""
        return self._source(), *map(id, self.constants)

    def finish(self) -> Check:
        check: Check = _compiled(self._source())(*self.constants)
        return check

    def _source(self) -> str:
        arrays = "".join([f"{variable}, " for variable in self.arrays])
        keys = "".join([f"{expression}, " for expression in self._key_expressions])
        return "\n".join(
            [
                f"def bind({', '.join(self._numbers.values())}):",
                "  def check(function, arguments, keywords):",
                "    try:",
                "      " + "\n      ".join(self.lines),
                f"      return ({arrays}), ({keys})",
                "    except (LookupError, AttributeError, ValueError):",
                "      return None",
                "  return check",
            ]
        )


@functools.lru_cache(256)
def _compiled(source: str) -> Any:
    names = {"MISSING": MISSING, "class_attribute": class_attribute}
    exec(compile(source, "<lanewise guard>", "exec"), names)
    return names["bind"]
