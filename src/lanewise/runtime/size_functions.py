"""Turns open sizes into one straight Python function, for the work that each new length repeats.

That work follows a model's last call, which has emptied the caches. It then costs a miss for each
object that it touches, and `evaluate` touches many.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from lanewise.ir.sizes import Atom, OpenSize, Size, is_fixed

SizeFunction: TypeAlias = Callable[[Mapping[Atom, int]], tuple[int, ...]]

_OPERATIONS = {
    "//": "{0} // {1} if {1} else 0",
    "min": "{0} if {0} < {1} else {1}",
    "max": "{0} if {0} > {1} else {1}",
}


def size_function(sizes: Sequence[Size]) -> SizeFunction:
    """It takes the symbols' values, and gives what `evaluate` would for each of the sizes."""
    if is_fixed(sizes):
        fixed = tuple(map(int, sizes))
        return lambda values: fixed
    writer = _Writer()
    results = [writer.size(size) for size in sizes]
    lines = ["def compute(values):", *writer.lines, f"return {', '.join(results)},"]
    names: dict[str, object] = dict(writer.symbols)
    exec(compile("\n    ".join(lines), "<lanewise sizes>", "exec"), names)
    return names["compute"]  # type: ignore[return-value]


class _Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.symbols: dict[str, Atom] = {}
        self._variables: dict[Atom | OpenSize, str] = {}

    def size(self, size: Size) -> str:
        if not isinstance(size, OpenSize):
            return str(size)
        if size not in self._variables:
            terms = []
            for atoms, coefficient in size.terms.items():
                factors = [] if atoms and coefficient == 1 else [str(coefficient)]
                terms.append(" * ".join([*factors, *map(self._atom, atoms)]))
            self._assign(size, " + ".join(terms))
        return self._variables[size]

    def _atom(self, atom: Atom) -> str:
        if atom in self._variables:
            return self._variables[atom]
        if atom.operands:
            return self._assign(atom, _OPERATIONS[atom.name].format(*map(self.size, atom.operands)))
        name = f"symbol{len(self.symbols)}"
        self.symbols[name] = atom
        return self._assign(atom, f"values[{name}]")

    def _assign(self, value: Atom | OpenSize, expression: str) -> str:
        variable = self._variables[value] = f"v{len(self.lines)}"
        self.lines.append(f"{variable} = {expression}")
        return variable
