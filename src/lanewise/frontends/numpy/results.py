"""Turns what a function returned on traced arrays into what the caller gets."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from types import CellType
from typing import Any

import numpy as np

from lanewise.frontends.numpy.arrays import TracedArray, map_nested
from lanewise.frontends.numpy.interruptions import NotPure
from lanewise.frontends.numpy.purity import cell_contents
from lanewise.frontends.numpy.trace import Buffer
from lanewise.frontends.numpy.views import Picked
from lanewise.ops.quantization import Quantization
from lanewise.runtime.arrays import as_kind
from lanewise.runtime.torch_tensors import pin

# Takes a program's results, then the memory of the arrays that a guard found, then those arrays.
Builder = Callable[[Sequence[Any], Sequence[Any], Sequence[Any]], Any]

_VALUES = (
    type(None),
    int,
    float,
    complex,
    str,
    bytes,
    range,
    np.generic,
    np.dtype,
    type,
    Quantization,
)
_MOST_VISITED = 10_000


def traced_in(result: Any) -> list[TracedArray]:
    found: list[TracedArray] = []
    map_nested(lambda value: found.append(value) if type(value) is TracedArray else value, result)
    return found


def has_picked_view(arrays: Sequence[TracedArray]) -> bool:
    """Whether a view's place in its buffer depends on data."""
    return any(type(step) is Picked for array in arrays for step in array._steps)


def builder(
    result: Any, computed: Sequence[Buffer], found: Sequence[Buffer], originals: Mapping[int, Any]
) -> Builder:
    """For a sealed function. It holds no array, so a later call can use it with its own.

    `originals` are the caller's objects, by the id of what stood in for each.
    """
    outputs = {buffer: number for number, buffer in enumerate(computed)}
    inputs = {buffer: number for number, buffer in enumerate(found)}
    if type(result) is TracedArray and result._kind is np.ndarray and not result._steps:
        if result._buffer in outputs and result._buffer.trace.device.kind == "cpu":
            return lambda results, memories, arrays: results[0]
    makers: list[Builder] = []
    places: dict[int, int] = {}

    def template(value: Any) -> Callable[[list[Any]], Any]:
        kind = type(value)
        if id(value) in originals:
            original = originals[id(value)]
            return lambda made: original
        if kind is TracedArray:
            if id(value) not in places:
                places[id(value)] = len(makers)
                makers.append(_maker(value, outputs, inputs))
            return operator.itemgetter(places[id(value)])
        if kind is dict:
            entries = {key: template(item) for key, item in value.items()}
            return lambda made: {key: entry(made) for key, entry in entries.items()}
        if kind is list or issubclass(kind, tuple):
            items, make = list(map(template, value)), getattr(kind, "_make", kind)
            return lambda made: make([item(made) for item in items])
        if kind is np.ndarray:  # The function made it from constants.
            return lambda made: value.copy("K")
        if not issubclass(kind, _VALUES):
            raise NotPure(f"it returns a {kind.__name__}")
        return lambda made: value

    assemble = template(result)
    return lambda *sources: assemble([make(*sources) for make in makers])


def _maker(
    array: TracedArray, outputs: Mapping[Buffer, int], inputs: Mapping[Buffer, int]
) -> Builder:
    steps, kind, is_writable = array._steps, array._kind, array._is_writable
    is_input = array._buffer in inputs
    number = (inputs if is_input else outputs)[array._buffer]

    def make(results: Sequence[Any], memories: Sequence[Any], arrays: Sequence[Any]) -> Any:
        if is_input and not steps:
            return arrays[number]
        memory = (memories if is_input else results)[number]
        if is_input:
            pin(arrays[number])
        for step in steps:
            memory = step.apply(memory)
        if not is_writable and kind is np.ndarray and isinstance(memory, np.ndarray):
            memory.flags.writeable = False
        return as_kind(kind, memory)

    return make


def replace_stored(roots: Sequence[Any], deepest: int = 4) -> None:
    """Swaps real arrays in for the traced ones that a function stored near these objects.

    One that is stored out of reach still works, by passing everything on to its real array.
    """
    waiting, seen = [(root, 0) for root in roots], set[int]()
    for holder, depth in waiting:
        if id(holder) in seen or len(seen) > _MOST_VISITED:
            continue
        seen.add(id(holder))
        for key, value, store in _entries(holder):
            replaced = value if type(value) in (list, dict) else map_nested(_real, value)
            if replaced is not value:
                store(holder, key, replaced)
            elif depth < deepest and type(value) not in (np.ndarray, int, float, str):
                waiting.append((value, depth + 1))


def _real(value: Any) -> Any:
    is_done = type(value) is TracedArray and not value._buffer.trace.is_open
    return value._escape() if is_done else value


def _entries(holder: Any) -> list[tuple[Any, Any, Callable[..., None]]]:
    kind = type(holder)
    if issubclass(kind, dict):
        return [(key, value, dict.__setitem__) for key, value in dict.items(holder)]
    if issubclass(kind, list | tuple) or kind.__name__ == "deque":
        return [(position, value, operator.setitem) for position, value in enumerate(holder)]
    if kind is CellType:
        return [("cell_contents", cell_contents(holder), setattr)]
    attributes = (
        None
        if callable(holder) and kind.__module__ == "builtins"
        else getattr(holder, "__dict__", None)
    )
    is_plain = type(attributes) is dict and kind.__name__ != "module"
    return [(None, attributes, operator.setitem)] if is_plain else []
