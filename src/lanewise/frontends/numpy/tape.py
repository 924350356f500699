"""Records operations quickly, without building a graph. A function may be traced on every call.

A *slot* numbers one value. A *step* is a function that adds nodes to a graph, with its operands'
slots, its options, and tuples of the sizes that may differ from one call to the next.
"""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lanewise.frontends.numpy.interruptions import refusal
from lanewise.frontends.numpy.outlines import Action, ArrayInput, Delivery, Outline
from lanewise.graph.definitions import as_list
from lanewise.graph.nodes import building
from lanewise.graph.rewriting import has_effect
from lanewise.graph.types import Element, TensorType
from lanewise.ops.geometry import Description, Geometry, description_of
from lanewise.ops.primitives.sources import Data, constant
from lanewise.transforms.interface import Output

MOST_OPERATIONS = 50_000
_MOST_REMEMBERED = 20_000

Sizes: TypeAlias = tuple[tuple[int, ...], ...]

_actions: weakref.WeakValueDictionary[object, Action] = weakref.WeakValueDictionary()


@dataclass(slots=True)
class Inference:
    """An action on operands of known types."""

    action: Action
    integers: tuple[int, ...]  # Its sizes, end to end.
    results: list[TensorType]
    can_fail: bool  # It checks its data when it runs, as indexing does.


@dataclass(slots=True)
class Step:
    inference: Inference
    operands: Sequence[int]
    results: range


class Recording(NamedTuple):
    """The part of a tape that some outputs need."""

    outline: Outline
    integers: tuple[int, ...]
    arrays: list[Any]
    numbers: list[Any]

    def arguments(self) -> list[Any]:
        if not self.numbers:
            return self.arrays
        groups: dict[Element, list[Any]] = {dtype: [] for dtype in self.outline.numbers}
        for dtype, number in zip(self.outline.numbers, self.numbers, strict=True):
            groups[dtype].append(number)
        with np.errstate(all="ignore"):
            return [*self.arrays, *(np.array(group, dtype) for dtype, group in groups.items())]


class Tape:
    def __init__(self, operations: int = 0) -> None:
        """`operations` is how many the call has already recorded on earlier tapes."""
        self.operations = operations
        self.types: list[TensorType] = []
        self.arrays: dict[int, Any] = {}
        self.numbers: dict[int, Any] = {}
        self.steps: list[Step] = []
        self.variable: set[int] = set()  # The slots that depend on the caller's arrays.
        self.checks: list[int] = []  # A slot for each step that can fail.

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
        self.types.append(_scalar_type(dtype))
        self.numbers[slot] = value
        return slot

    def constant(self, array: Any) -> int:
        # This goes around `infer`, whose cache would keep the array alive.
        action = _action(constant, 0, (Data(array),), ())
        inference = Inference(action, (), [TensorType(array.shape, array.dtype)], can_fail=False)
        return self.append(inference, ())[0]

    def record(
        self,
        build: Callable[..., Any],
        operands: Sequence[int],
        options: tuple[Any, ...] = (),
        sizes: Sizes = (),
    ) -> range:
        """Gives the slots of the results. Raises if the operands do not suit the step."""
        types = map(self.types.__getitem__, operands)
        return self.append(infer(build, options, sizes, *types), operands)

    def append(self, inference: Inference, operands: Sequence[int]) -> range:
        self.operations += 1
        if self.operations > MOST_OPERATIONS:
            raise refusal(
                f"a jitted function may do at most {MOST_OPERATIONS:,} array operations: "
                "write a loop over single elements with lw.kernel"
            )
        first = len(self.types)
        self.types += inference.results
        results = range(first, len(self.types))
        self.steps.append(Step(inference, operands, results))
        if inference.can_fail:
            self.checks.append(first)
        if not self.variable.isdisjoint(operands):
            self.variable.update(results)
        return results

    def extract(self, deliveries: Sequence[Delivery], *, with_checks: bool) -> Recording:
        """The deliveries name slots. `with_checks` keeps every step that can fail."""
        needed = set(self.checks if with_checks else ())
        for value, output in deliveries:
            needed.update([value] if output.replaces is None else [value, output.replaces])
        steps = []
        for step in reversed(self.steps):
            if not needed.isdisjoint(step.results):
                needed.update(step.operands)
                steps.append(step)
        steps.reverse()
        array_slots = [slot for slot in self.arrays if slot in needed]
        number_slots = [slot for slot in self.numbers if slot in needed]
        slots = itertools.chain(array_slots, number_slots, *[step.results for step in steps])
        places = dict(zip(slots, itertools.count()))

        arrays = [self.arrays[slot] for slot in array_slots]
        inputs = [_array_input(description_of(array)) for array in arrays]
        integers = [sizes for _, sizes in inputs] + [step.inference.integers for step in steps]
        operands = itertools.chain.from_iterable([step.operands for step in steps])
        outline = Outline(
            arrays=tuple([array_input for array_input, _ in inputs]),
            numbers=tuple([self.types[slot].dtype for slot in number_slots]),
            actions=tuple([step.inference.action for step in steps]),
            operands=tuple(map(places.__getitem__, operands)),
            deliveries=tuple([_renumbered(delivery, places) for delivery in deliveries]),
        )
        numbers = [self.numbers[slot] for slot in number_slots]
        return Recording(outline, tuple(itertools.chain.from_iterable(integers)), arrays, numbers)


def _renumbered(delivery: Delivery, places: dict[int, int]) -> Delivery:
    value, output = delivery
    if output.replaces is not None:
        output = Output(replaces=places[output.replaces])
    return Delivery(places[value], output)


@functools.lru_cache(_MOST_REMEMBERED)
def infer(
    build: Callable[..., Any], options: tuple[Any, ...], sizes: Sizes, *operands: TensorType
) -> Inference:
    with building() as graph:
        results = as_list(build(*map(graph.input, operands), *options, *sizes))
    return Inference(
        action=_action(build, len(operands), options, tuple(map(len, sizes))),
        integers=tuple(itertools.chain.from_iterable(sizes)),
        results=[value.type for value in results],
        can_fail=any(map(has_effect, graph.nodes)),
    )


def _action(*fields: Any) -> Action:
    return _actions.setdefault(fields, Action(*fields))


@functools.cache
def _scalar_type(dtype: Element) -> TensorType:
    return TensorType((), dtype)


@functools.lru_cache(_MOST_REMEMBERED)
def _array_input(description: Description) -> tuple[ArrayInput, tuple[int, ...]]:
    geometry = Geometry.of(description, "an array", takes_complex=True)
    assert geometry is not None
    return ArrayInput.of(geometry)
