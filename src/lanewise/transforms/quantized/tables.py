"""A quantized function of one 8-bit tensor is a table, however many operators spell it."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.graph.definitions import operation_of
from lanewise.graph.nodes import Value
from lanewise.ops.composites.quantized import UINT8, look_up
from lanewise.ops.lookup import ENTRIES, Lookup
from lanewise.ops.primitives.elementwise import ELEMENTWISE
from lanewise.ops.primitives.sources import constant, known_array, known_number
from lanewise.transforms.quantized.tensors import BYTES, Quantized, unviewed

_MOST_NODES = 64


class _NoTableError(Exception):
    pass


def tabulated(x: Value, scale: Value, zero_point: Value) -> Value | None:
    """The table is worked out in float64, so that it is the same on every machine."""
    if zero_point.dtype not in BYTES:
        return None
    function = _FunctionOfBytes()
    try:
        with np.errstate(all="ignore"):
            steps = np.nan_to_num(function.values_of(x) / _number(scale))
        zero, limits = _number(zero_point), np.iinfo(zero_point.dtype)
    except _NoTableError:
        return None
    if function.source is None or function.source.shape != x.shape:
        return None
    table = np.clip(np.rint(steps) + zero, limits.min, limits.max).astype(zero_point.dtype)
    source, same_view = unviewed(function.source)
    if source.size != x.size:  # It is a slice, or it is broadcast.
        return look_up(constant(table), function.source, options=Lookup())
    return same_view(look_up(constant(table), source, options=Lookup()))


def _number(value: Value) -> float:
    if (number := known_number(value)) is None:
        raise _NoTableError
    return number


class _FunctionOfBytes:
    def __init__(self) -> None:
        self.source: Value | None = None
        self._values: dict[Value, NDArray[Any]] = {}
        self._visited = 0

    def values_of(self, value: Value) -> NDArray[Any]:
        """What a value is, for each byte that the source may hold."""
        if value not in self._values:
            self._visited += 1
            if self._visited > _MOST_NODES:
                raise _NoTableError
            result = np.broadcast_to(self._computed(value), ENTRIES)
            self._values[value] = result.astype(np.float64) if result.dtype.kind == "f" else result
        return self._values[value]

    def _computed(self, value: Value) -> Any:
        number = known_number(value)
        if number is not None and value.dtype.itemsize <= 4:
            return np.array(number).astype(value.dtype)
        leaf = Quantized.behind(value)
        if leaf and leaf.scale and leaf.q.dtype in BYTES:
            return (self._bytes_of(leaf.q) - _number(leaf.zero_point)) * _number(leaf.scale)
        node = value.comes_from(ELEMENTWISE)
        if node is None or ELEMENTWISE.evaluate is None:
            raise _NoTableError
        if node.attributes["function"] == "bit_cast" or value.dtype.kind not in "fb":
            raise _NoTableError
        return ELEMENTWISE.evaluate(*map(self.values_of, node.operands), **node.attributes)[0]

    def _bytes_of(self, q: Value) -> NDArray[np.float64]:
        """An earlier table of the same source goes into this one."""
        entries = np.arange(ENTRIES, dtype=UINT8).view(q.dtype)
        base, same_view = unviewed(q)
        node = base.comes_from(operation_of(look_up))
        if node and (table := known_array(node.operands[0])) is not None:
            entries, q = table, same_view(node.operands[1])
        if self.source not in (None, q):
            raise _NoTableError
        self.source = q
        return entries.astype(np.float64)
