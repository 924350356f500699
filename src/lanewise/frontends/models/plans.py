"""Chooses the plan for each call: the most general one that suits it.

1. The *open* plan serves any sizes. It takes an open size not to be a 1 that broadcasts, nor a 0.
2. A call that breaks such an assumption gets a plan in which its sizes of 0 and 1 are fixed.
3. Failing that, it gets one for exactly its sizes. Only this plan's errors are the user's.

At each level, a plan is also for the elements of any small inputs that it must know, such as a
reduction's axes. Which plans a call tries depends on that call alone, so none can spoil another.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from lanewise.codegen.choices import Choices
from lanewise.frontends.models.appending import appending_plan
from lanewise.frontends.models.base_plan import AppendingPlan, Batch, Feedback
from lanewise.frontends.models.planning import ModelPlan, TooGeneralError
from lanewise.frontends.models.routes import (
    Elements,
    PlanSearch,
    Shapes,
    elements_of,
    planning_lock,
)
from lanewise.frontends.models.size_limits import TOO_LARGE
from lanewise.frontends.models.source import Source
from lanewise.ir.errors import ArgumentError, Error
from lanewise.ir.sizes import Shape, Size, symbol
from lanewise.runtime.devices import Device

Outcome: TypeAlias = ModelPlan | TooGeneralError | Error

_MOST_KEPT_NODES = 200_000  # In all of a model's plans together.
_LEAST_NODES = 100  # What a small plan or a failure counts as, so that those are bounded too.
_UNNAMED = ("?", "-1")  # Some exporters call every open size so.


class Plans(PlanSearch[ModelPlan]):
    def __init__(self, source: Source, device: Device, choices: Choices | None = None) -> None:
        """Raises whatever is wrong with the model for every size."""
        super().__init__(source.inputs, device, source.draws_random_numbers)
        self.source, self.choices = source, choices
        self.made = 0  # How many times the model has been translated.
        self._symbols: dict[object, Size] = {}
        self._outcomes: dict[tuple[tuple[Shape, ...], Elements], Outcome] = {}
        self._kept_nodes = 0
        self._batches: Sequence[Batch] | None = None
        if all(port.shape is not None for port in source.inputs):
            self.open_plan = self._first_plan()

    def appending(self, plan: ModelPlan, feedbacks: tuple[Feedback, ...]) -> AppendingPlan:
        return appending_plan(plan, feedbacks)

    def batches(self) -> Sequence[Batch]:
        from lanewise.frontends.models.batching import find_batches

        if self._batches is None:
            # Separate calls would draw different numbers for what the examples share.
            plan = None if self.draws_random_numbers else self.open_plan
            self._batches = [] if plan is None else find_batches(plan)
        return self._batches

    def plan_for(self, shapes: tuple[Shape, ...]) -> ModelPlan | None:
        """None if the model cannot be planned for such inputs."""
        outcome = self._outcome(shapes, ())
        return outcome if isinstance(outcome, ModelPlan) else None

    def kept(self) -> list[tuple[ModelPlan, Elements]]:
        """The plans that calls have needed, oldest first, with the elements that each is for."""
        outcomes = list(self._outcomes.items())
        return [(plan, elements) for (_, elements), plan in outcomes if isinstance(plan, ModelPlan)]

    def _first_plan(self) -> ModelPlan | None:
        planned = self._open_shapes(None, fixes_small=False)
        outcome = self._outcome(planned, ())
        if isinstance(outcome, ArgumentError):
            # Sizes that can never be equal may still broadcast, if one of them is 1.
            ones = tuple(
                tuple(size if isinstance(size, int) else 1 for size in shape) for shape in planned
            )
            if not isinstance(self._outcome(ones, ()), Error):
                return None
        if isinstance(outcome, Error) and not isinstance(outcome, MemoryError):
            raise outcome
        return outcome if isinstance(outcome, ModelPlan) else None

    def _candidates(self, arrays: Sequence[Any], shapes: Shapes) -> Iterator[ModelPlan | Error]:
        if self.open_plan is not None:  # Most calls end here, so they skip the work below.
            yield self.open_plan
        levels = [self._open_shapes(shapes, fixes_small=small) for small in (False, True)]
        for planned in dict.fromkeys([*levels, shapes]):
            yield from self._candidates_at(planned, arrays, is_exact=planned == shapes)

    def _candidates_at(
        self, planned: tuple[Shape, ...], arrays: Sequence[Any], *, is_exact: bool
    ) -> Iterator[ModelPlan | Error]:
        """The plans for one level of shapes. Each fixes more inputs' elements than the last."""
        fixed: frozenset[int] = frozenset()
        while True:
            outcome = self._outcome(planned, elements_of(arrays, sorted(fixed)))
            wanted: frozenset[int] = frozenset()
            if isinstance(outcome, TooGeneralError):
                wanted = outcome.inputs
            elif outcome is not self.open_plan:
                yield outcome
            if isinstance(outcome, ModelPlan) and is_exact:
                wanted = outcome.size_inputs
            if wanted <= fixed:
                return
            fixed |= wanted

    def _open_shapes(self, shapes: Shapes | None, *, fixes_small: bool) -> tuple[Shape, ...]:
        """Exporters get names wrong, so two sizes share a symbol only if they are also equal."""
        planned = []
        lengths_by_name: dict[str, list[int | None]] = {}
        for number, port in enumerate(self.source.inputs):
            actual = shapes[number] if shapes else [None] * len(port.shape or ())
            declared = port.shape if port.shape is not None else [None] * len(actual)
            shape: list[Size] = []
            for axis, (size, length) in enumerate(zip(declared, actual, strict=True)):
                if isinstance(size, int):
                    shape.append(size)
                elif fixes_small and length in (0, 1):
                    shape.append(length)
                else:
                    name = size if size and size not in _UNNAMED else f"{port.name}.shape[{axis}]"
                    seen = lengths_by_name.setdefault(name, [])
                    if length not in seen:
                        seen.append(length)
                    shape.append(self._symbols.setdefault((name, seen.index(length)), symbol(name)))
            planned.append(tuple(shape))
        return tuple(planned)

    def _outcome(self, shapes: tuple[Shape, ...], elements: Elements) -> Outcome:
        """Failures are kept too, so that a description is translated only once."""
        outcome = self._outcomes.get((shapes, elements))
        if outcome is not None:
            return outcome
        with planning_lock():
            outcome = self._outcomes.get((shapes, elements))  # Another thread may have made it.
            if outcome is None:
                outcome = self._new_outcome(shapes, elements)
                # Memory that was lacking may be there for the next call.
                if not isinstance(outcome, MemoryError) or TOO_LARGE in str(outcome):
                    self._keep(shapes, elements, outcome)
            return outcome

    def _new_outcome(self, shapes: tuple[Shape, ...], elements: Elements) -> Outcome:
        ports = self.source.inputs
        arrays = {
            number: np.frombuffer(content, ports[number].dtype).reshape(shapes[number])
            for number, content in elements
        }
        self.made += 1
        try:
            return ModelPlan(
                self.source, shapes, arrays, self.device.target.with_choices(self.choices)
            )
        except (TooGeneralError, Error) as error:
            error.__context__ = None  # It and the traceback would keep the graph alive.
            return error.with_traceback(None)

    def _keep(self, shapes: tuple[Shape, ...], elements: Elements, outcome: Outcome) -> None:
        """Past the limit, the oldest plans go."""
        if self._kept_nodes > _MOST_KEPT_NODES:
            for key, old in list(self._outcomes.items()):
                if old is not self.open_plan and self._kept_nodes > _MOST_KEPT_NODES // 2:
                    self._kept_nodes -= _node_count(self._outcomes.pop(key))
                    self._forget_routes()
        self._outcomes[shapes, elements] = outcome
        self._kept_nodes += _node_count(outcome)


def _node_count(outcome: Outcome) -> int:
    return max(len(outcome.graph.nodes) if isinstance(outcome, ModelPlan) else 0, _LEAST_NODES)
