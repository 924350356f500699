"""Records operations quickly, without building a graph. A function may be traced on every call.

A *slot* numbers one value. A step is a function that adds nodes to a graph, with its operands'
slots, its options, and tuples of the sizes that may differ from one call to the next.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.frontends.numpy.interruptions import refusal
from lanewise.frontends.numpy.programs import ArrayInput, Outline
from lanewise.graph.definitions import as_list
from lanewise.graph.nodes import building
from lanewise.graph.rewriting import has_effect
from lanewise.graph.types import Element, TensorType
from lanewise.ops.geometry import Geometry, description_of
from lanewise.ops.primitives.sources import Data, constant
from lanewise.transforms.interface import Output

MOST_OPERATIONS = 50_000
_MOST_REMEMBERED = 20_000

Sizes = tuple[tuple[int, ...], ...]
# For a step and its operands' types: its results' types, and whether it can fail when it runs.
_inferred: dict[object, tuple[list[TensorType], bool]] = {}
_described: dict[object, tuple[ArrayInput, tuple[int, ...]]] = {}


class Recording(NamedTuple):
    """The part of a tape that some outputs need."""

    outline: Outline
    integers: tuple[int, ...]
    arrays: list[Any]
    numbers: list[Any]

    def arguments(self) -> list[Any]:
        groups: dict[Element, list[Any]] = {}
        for dtype, number in zip(self.outline.numbers, self.numbers, strict=True):
            groups.setdefault(dtype, []).append(number)
        if not groups:
            return self.arrays
        with np.errstate(over="ignore"):
            return [*self.arrays, *(np.array(group, dtype) for dtype, group in groups.items())]


class Tape:
    def __init__(self, operations: int = 0) -> None:
        """`operations` is how many the call has already recorded on earlier tapes."""
        self.types: list[TensorType] = []
        self.arrays: dict[int, Any] = {}
        self.numbers: dict[int, Any] = {}
        self.variable: set[int] = set()  # The slots that depend on the caller's arrays.
        self.steps: list[tuple[Callable[..., Any], tuple[int, ...], Any, Sizes, range, bool]] = []
        self.operations, self.can_fail = operations, False

    def array(self, array: Any, *, is_variable: bool) -> int:
        slot = len(self.types)
        self.types.append(TensorType(array.shape, array.dtype))
        self.arrays[slot] = array
        if is_variable:
            self.variable.add(slot)
        return slot

    def number(self, value: Any, dtype: Element) -> int:
        """It is an argument of the kernels, so a new number never compiles one."""
        slot = len(self.types)
        self.types.append(TensorType((), dtype))
        self.numbers[slot] = value
        return slot

    def constant(self, array: Any) -> int:
        slots = range(len(self.types), len(self.types) + 1)
        self.types.append(TensorType(array.shape, array.dtype))
        self.steps.append((constant, (), (Data(array),), (), slots, False))
        return slots[0]

    def record(
        self,
        build: Callable[..., Any],
        operands: tuple[int, ...],
        options: tuple[Any, ...] = (),
        sizes: Sizes = (),
    ) -> range:
        """Gives the slots of the results. Raises if the operands do not suit the step."""
        types = self.types
        key = (build, options, sizes, *[types[slot] for slot in operands])
        known = _inferred.get(key)
        if known is None:
            known = _infer(key, build, [types[slot] for slot in operands], (*options, *sizes))
        results, can_fail = known
        slots = range(len(types), len(types) + len(results))
        types += results
        self.steps.append((build, operands, options, sizes, slots, can_fail))
        self.can_fail |= can_fail
        if not self.variable.isdisjoint(operands):
            self.variable.update(slots)
        self.operations += 1
        if self.operations > MOST_OPERATIONS:
            raise refusal(
                f"a jitted function may do at most {MOST_OPERATIONS:,} array operations: "
                "write a loop over single elements with lw.kernel"
            )
        return slots

    def forget_checks(self) -> None:
        self.steps = [(*step[:5], False) for step in self.steps]

    def extract(self, outputs: Sequence[tuple[int, Output]], *, with_checks: bool) -> Recording:
        """An output's `replaces` is a slot here. `with_checks` keeps every step that can fail."""
        needed = {slot for slot, _ in outputs}
        needed.update(output.replaces for _, output in outputs if output.replaces is not None)
        kept = []
        for step in reversed(self.steps):
            if not needed.isdisjoint(step[4]) or (with_checks and step[5]):
                needed.update(step[1])
                kept.append(step)
        arrays = {slot: array for slot, array in self.arrays.items() if slot in needed}
        numbers = {slot: number for slot, number in self.numbers.items() if slot in needed}
        places = {slot: place for place, slot in enumerate([*arrays, *numbers])}
        inputs, integers, steps = [], list[int](), []
        for array in arrays.values():
            description, sizes = _describe(array)
            inputs.append(description)
            integers += sizes
        for build, operands, options, sizes_, slots, _ in reversed(kept):
            renumbered = tuple([places[slot] for slot in operands])
            steps.append((build, renumbered, options, tuple(map(len, sizes_))))
            for group in sizes_:
                integers += group
            for slot in slots:
                places[slot] = len(places)
        ends = tuple(
            (places[slot], out if out.replaces is None else Output(None, places[out.replaces]))
            for slot, out in outputs
        )
        dtypes = tuple([self.types[slot].dtype for slot in numbers])
        outline = Outline(tuple(inputs), dtypes, tuple(steps), ends)
        return Recording(outline, tuple(integers), list(arrays.values()), list(numbers.values()))


def _infer(
    key: object, build: Callable[..., Any], types: Sequence[TensorType], rest: Sequence[Any]
) -> tuple[list[TensorType], bool]:
    with building() as graph:
        results = as_list(build(*map(graph.input, types), *rest))
    if len(_inferred) >= _MOST_REMEMBERED:
        _inferred.clear()
    known = _inferred[key] = [value.type for value in results], any(map(has_effect, graph.nodes))
    return known


def _describe(array: Any) -> tuple[ArrayInput, tuple[int, ...]]:
    known = _described.get(description := description_of(array))
    if known is None:
        geometry = Geometry.of(description, "an array", True)
        assert geometry is not None
        if len(_described) >= _MOST_REMEMBERED:
            _described.clear()
        known = _described[description] = ArrayInput.of(geometry)
    return known
