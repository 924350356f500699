"""Open sizes and ports as JSON, and back again."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from lanewise.api.models.saved.container import Json
from lanewise.frontends.models.source import Port
from lanewise.ir.dtypes import numpy_dtype
from lanewise.ir.sizes import Atom, OpenSize, Shape, Size, as_symbol, size_of


class SizeWriter:
    """An open size is a list of terms. A term is its coefficient, then the numbers of its atoms."""

    def __init__(self) -> None:
        # A symbol is `[name]`, and any other atom `[operation, left, right]`.
        self.atoms: list[Json] = []
        self._numbers: dict[Atom, int] = {}

    def size(self, size: Size) -> Json:
        if not isinstance(size, OpenSize):
            return int(size)
        return [[int(factor), *map(self.atom, term)] for term, factor in size.terms.items()]

    def shape(self, shape: Iterable[Size]) -> Json:
        return list(map(self.size, shape))

    def atom(self, atom: Atom) -> int:
        if atom not in self._numbers:
            entry = [atom.name, *self.shape(atom.operands)]  # This numbers its operands first.
            self._numbers[atom] = len(self.atoms)
            self.atoms.append(entry)
        return self._numbers[atom]


class SizeReader:
    def __init__(self, atoms: Json) -> None:
        self._atoms: list[Size] = []
        for name, *operands in atoms:  # The writer has already simplified them.
            self._atoms.append(size_of(Atom(name, self.shape(operands))))

    def size(self, entry: Json) -> Size:
        if isinstance(entry, int):
            return entry
        terms = (
            math.prod([self._atoms[number] for number in atoms], start=factor)
            for factor, *atoms in entry
        )
        total: Size = sum(terms)
        return total

    def shape(self, entries: Json) -> Shape:
        return tuple(map(self.size, entries))

    def symbol(self, number: int) -> Atom:
        atom = as_symbol(self._atoms[number])
        assert atom is not None
        return atom


def port_entry(port: Port) -> Json:
    dtype = None if port.dtype is None else np.dtype(port.dtype).name
    entry: dict[str, Any] = {"name": port.name, "shape": port.shape, "dtype": dtype}
    if (quantization := port.quantization) is not None:
        entry["quantization"] = [quantization.scale, quantization.zero_point, quantization.axis]
    return entry


def read_port(entry: Json) -> Port:
    shape, dtype, quantization = entry["shape"], entry["dtype"], None
    if "quantization" in entry:
        from lanewise.ops.quantization import Quantization  # It brings the kernel language.

        quantization = Quantization(*entry["quantization"])
    return Port(
        entry["name"],
        None if shape is None else tuple(shape),
        None if dtype is None else numpy_dtype(dtype),
        quantization,
    )
