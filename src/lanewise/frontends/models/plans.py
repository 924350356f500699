"""Chooses the plan for each call: the most general one that suits it.

1. The *open* plan serves any sizes. It takes an open size not to be a 1 that broadcasts, nor a 0.
2. A call that breaks such an assumption gets a plan in which its sizes of 0 and 1 are fixed.
3. Failing that, it gets one for exactly its sizes, and for the elements of any small inputs that
   the model uses as sizes or options. Only this plan's errors are the user's.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lanewise.frontends.models.planning import Plan, TooGeneralError
from lanewise.frontends.models.source import Source
from lanewise.ir.errors import ArgumentError
from lanewise.ir.sizes import Atom, Shape, Size, symbol
from lanewise.runtime.devices import Device
from lanewise.runtime.executable import Runner

Shapes: TypeAlias = tuple[tuple[int, ...], ...]
Elements: TypeAlias = tuple[tuple[int, bytes], ...]  # Of some inputs, each with its number.

_MOST_PLANS, _MOST_BINDINGS = 32, 4096


class Binding(NamedTuple):
    plan: Plan
    sizes: dict[Atom, int]
    run: Runner


class Plans:
    def __init__(self, source: Source, device: Device) -> None:
        """Raises whatever is wrong with the model for every size."""
        self.source, self.device = source, device
        self._symbols: dict[object, Size] = {}
        self._steering: frozenset[int] = frozenset()
        self._plan = functools.lru_cache(_MOST_PLANS)(self._new_plan)
        self._bindings: dict[Shapes, Binding] = {}
        self.open_plan: Plan | None = None
        if all(port.shape is not None for port in source.inputs):
            self.open_plan = self._plan(self._open_shapes(None, fixes_small=False), ())

    def run(self, arrays: Sequence[Any]) -> list[Any]:
        """The arrays are dense, and of the declared types. Entropy comes last, if it is needed."""
        binding = self._bindings.get(tuple([array.shape for array in arrays]))
        if binding is not None:
            try:
                return binding.run(arrays)  # type: ignore[return-value]
            except ArgumentError:  # Sizes that depend on data may now break an assumption.
                pass
        return self.choose(arrays, lambda binding: binding.run(arrays))[1]  # type: ignore[no-any-return]

    def choose(self, arrays: Sequence[Any], use: Callable[[Binding], Any]) -> tuple[Binding, Any]:
        """The first binding with which `use` succeeds, and what that gave."""
        key, failure = tuple([array.shape for array in arrays]), None
        shapes = key[: len(self.source.inputs)]
        for plan, is_reusable in self._candidates(arrays, shapes):
            if (sizes := plan.sizes_for(shapes)) is None:
                continue
            try:
                binding = Binding(plan, sizes, plan.executable.bind(sizes, arrays, self.device))
                outcome = use(binding)
            except ArgumentError as error:
                failure = error
                continue
            if is_reusable:
                if len(self._bindings) >= _MOST_BINDINGS:
                    self._bindings.clear()
                self._bindings[key] = binding
            return binding, outcome
        assert failure is not None
        raise failure

    def _candidates(self, arrays: Sequence[Any], shapes: Shapes) -> Iterator[tuple[Plan, bool]]:
        """Each with whether it serves any elements."""
        tried = []
        for fixes_small in (False, True):
            planned = self._open_shapes(shapes, fixes_small=fixes_small)
            if planned not in tried:
                tried.append(planned)
                plan = self.open_plan if self.open_plan and not fixes_small else None
                if plan := plan or self._plan(planned, ()):
                    yield plan, True
        steering = None
        while steering != self._steering:  # A plan may show that more inputs must be known.
            steering = self._steering
            elements = tuple((n, _on_host(arrays[n]).tobytes()) for n in sorted(steering))
            if (elements or shapes not in tried) and (plan := self._plan(shapes, elements)):
                yield plan, not elements

    def _open_shapes(self, shapes: Shapes | None, *, fixes_small: bool) -> tuple[Shape, ...]:
        planned = []
        for number, port in enumerate(self.source.inputs):
            actual = shapes[number] if shapes else None
            declared = port.shape if port.shape is not None else [None] * len(actual or ())
            shape: list[Size] = []
            for axis, size in enumerate(declared):
                if isinstance(size, int):
                    shape.append(size)
                elif fixes_small and actual and actual[axis] <= 1:
                    shape.append(actual[axis])
                else:
                    name = size or f"{port.name}.shape[{axis}]"
                    shape.append(self._symbols.setdefault(size or (number, axis), symbol(name)))
            planned.append(tuple(shape))
        return tuple(planned)

    def _new_plan(self, shapes: tuple[Shape, ...], elements: Elements) -> Plan | None:
        ports = self.source.inputs
        arrays = {
            number: np.frombuffer(content, ports[number].dtype).reshape(shapes[number])
            for number, content in elements
        }
        try:
            plan = Plan(self.source, shapes, arrays, self.device.target)
            _ = plan.executable
        except TooGeneralError as error:
            self._steering |= error.inputs
            return None
        self._steering |= plan.steering
        return plan


def _on_host(array: Any) -> Any:
    return array if isinstance(array, np.ndarray) else array.numpy()
