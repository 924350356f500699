"""Turns what a sealed function returned on traced arrays into what the caller gets."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lanewise.frontends.numpy.arrays import Counted, TracedArray, read_only
from lanewise.frontends.numpy.breaks import PLAIN_VALUES
from lanewise.frontends.numpy.containers import leaves, remade
from lanewise.frontends.numpy.interruptions import WORKS_LATER, NotPure
from lanewise.frontends.numpy.trace import BaseMemory
from lanewise.ops.quantization import Quantization
from lanewise.runtime.arrays import as_kind, readable
from lanewise.runtime.torch_tensors import pin

# Takes a program's outputs, the memory of the arrays that a guard found, and those arrays.
Builder: TypeAlias = Callable[[Sequence[Any], Sequence[Any], Sequence[Any]], Any]


class _Sources(NamedTuple):
    outputs: Sequence[Any]
    memories: Sequence[Any]
    originals: Sequence[Any]
    parts: list[Any]  # Those of the result that have been made so far.


_Maker: TypeAlias = Callable[[_Sources], Any]


def traced_in(result: Any) -> list[TracedArray]:
    return [leaf for leaf in leaves(result) if type(leaf) is TracedArray]


class ResultTemplate:
    """A maker for each part of a result. A part that is there twice is made once."""

    def __init__(
        self,
        result: Any,
        computed: Sequence[BaseMemory],
        found: Sequence[BaseMemory],
        originals: Mapping[int, Any],
    ) -> None:
        """`originals` are the caller's objects, by the id of what stood in for each."""
        self._outputs = {buffer: number for number, buffer in enumerate(computed)}
        self._inputs = {buffer: number for number, buffer in enumerate(found)}
        self._originals = originals
        self._makers: list[_Maker] = []
        self._places: dict[int, int] = {}
        self.holds_originals = False
        self.has_fixed_shapes = True
        self._place_of(result)

    def builder(self) -> Builder:
        makers = self._makers

        def build(outputs: Sequence[Any], memories: Sequence[Any], originals: Sequence[Any]) -> Any:
            sources = _Sources(outputs, memories, originals, [])
            for make in makers:
                sources.parts.append(make(sources))
            return sources.parts[-1]

        return build

    def _place_of(self, value: Any) -> int:
        if id(value) not in self._places:
            self._makers.append(self._maker(value))
            self._places[id(value)] = len(self._makers) - 1
        return self._places[id(value)]

    def _maker(self, value: Any) -> _Maker:
        kind = type(value)
        if kind is TracedArray:
            return self._array_maker(value)
        if kind is Counted:
            self.has_fixed_shapes = False
            padded, count = map(self._place_of, value)
            return lambda sources: sources.parts[padded][: int(sources.parts[count])]
        if id(value) in self._originals:
            original = self._originals[id(value)]
            self.holds_originals = True
            return lambda sources: original
        if kind is dict:
            entries = {_plain(key): self._place_of(item) for key, item in value.items()}
            return lambda sources: {key: sources.parts[place] for key, place in entries.items()}
        if kind is list or issubclass(kind, tuple):
            places = list(map(self._place_of, value))
            return lambda sources: remade(kind, [sources.parts[place] for place in places])
        if kind is np.ndarray and not value.dtype.hasobject:  # It was made from constants.
            return lambda sources: value.copy("K")
        _plain(value)
        return lambda sources: value

    def _array_maker(self, array: TracedArray) -> _Maker:
        steps, kind, is_writable = array._steps, array._kind, array._is_writable
        is_input = array._buffer in self._inputs
        number = (self._inputs if is_input else self._outputs)[array._buffer]
        if is_input and not steps:
            return lambda sources: sources.originals[number]

        def make(sources: _Sources) -> Any:
            memory = (sources.memories if is_input else sources.outputs)[number]
            if is_input:
                pin(sources.originals[number])
                memory = readable(memory, "an argument")  # A replay may be given a tensor itself.
            for step in steps:
                memory = step.apply(memory)
            return as_kind(
                kind, memory if is_writable or kind is not np.ndarray else read_only(memory)
            )

        return make


def _plain(value: Any) -> Any:
    for leaf in leaves(value) if type(value) is tuple else [value]:
        if issubclass(type(leaf), Iterator):
            raise NotPure(WORKS_LATER)
        if not issubclass(type(leaf), (*PLAIN_VALUES, Quantization)):
            raise NotPure(f"it returns a {type(leaf).__name__}")
    return value
