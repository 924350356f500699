"""A schedule: the kernels that a graph becomes, in order, before any has memory or code.

Unlike a graph, it is in terms of storage, which a scatter may change in place.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from lanewise.graph.nodes import Node
from lanewise.ir.sizes import Atom, Shape
from lanewise.ir.statements import Failure
from lanewise.ops.formulas import Formula, Storage, Window, leaves_of
from lanewise.ops.maps.plan import Destination
from lanewise.runtime.executable import Assume, SetSizes


@dataclass(eq=False)
class Map:
    """Stores a formula, or checks it."""

    formula: Formula
    destination: Destination | None
    node: Node | None = None  # The scatter or the check, if it is one.
    failure: Failure | None = None

    @property
    def reads(self) -> list[Storage]:
        indices = leaves_of([self.destination.displacement]) if self.destination else []
        return [
            *self.formula.storages,
            *(leaf.detail.storage for leaf in indices if leaf.op == "read"),
        ]

    @property
    def writes(self) -> list[Storage]:
        return [self.destination.window.memory] if self.destination else []


class Epilogue(NamedTuple):
    """A result goes through the formula to the window, and is never stored itself."""

    formula: Formula
    window: Window


@dataclass(eq=False)
class Tuned:
    """An operator's own kernel. Its sources' formulas are its prologue."""

    node: Node
    operator: Any
    sources: list[Formula]
    results: list[Storage]
    epilogues: dict[Storage, Epilogue] = field(default_factory=dict)

    @property
    def reads(self) -> list[Storage]:
        formulas = [*self.sources, *(epilogue.formula for epilogue in self.epilogues.values())]
        return [
            storage
            for formula in formulas
            for storage in formula.storages
            if storage not in self.results
        ]

    @property
    def writes(self) -> list[Storage]:
        return [
            self.epilogues[storage].window.memory if storage in self.epilogues else storage
            for storage in self.results
        ]


@dataclass(eq=False)
class RowTask:
    """Reductions and maps that one kernel does in turn for each row of a shape."""

    members: list[Map | Tuned]
    shape: Shape
    axes: tuple[int, ...]

    @property
    def reads(self) -> list[Storage]:
        return [storage for member in self.members for storage in member.reads]

    @property
    def writes(self) -> list[Storage]:
        return [storage for member in self.members for storage in member.writes]


class AllocateStorage(NamedTuple):
    """The storage's size has just been set by control flow."""

    storage: Storage


class Measure(NamedTuple):
    """Sets a size to the integer in a storage."""

    symbol: Atom
    source: Storage


class Choose(NamedTuple):
    condition: Storage
    then: list[Task]
    otherwise: list[Task]


class Repeat(NamedTuple):
    condition: Storage
    body: list[Task]


KernelTask: TypeAlias = Map | Tuned | RowTask
Task: TypeAlias = KernelTask | AllocateStorage | Measure | Choose | Repeat | Assume | SetSizes


class Returned(NamedTuple):
    """A storage that the caller gets, seen with this shape and order."""

    storage: Storage
    shape: Shape
    order: tuple[int, ...]


@dataclass
class TaskList:
    tasks: list[Task]
    arguments: dict[Storage, int]  # Each input's storage, with the number of the call's array.
    results: list[Returned]


def blocks_of(tasks: list[Task]) -> Iterator[list[Task]]:
    """A list of tasks, and each that control flow in it holds."""
    yield tasks
    for task in tasks:
        for body in bodies_of(task):
            yield from blocks_of(body)


def bodies_of(task: Task) -> list[list[Task]]:
    if isinstance(task, Choose):
        return [task.then, task.otherwise]
    return [task.body] if isinstance(task, Repeat) else []


def reads_of(task: Task) -> Sequence[Storage]:
    """Without those of the tasks inside it."""
    if isinstance(task, Choose | Repeat):
        return [task.condition]
    if isinstance(task, Measure):
        return [task.source]
    return task.reads if isinstance(task, KernelTask) else []


def writes_of(task: Task) -> Sequence[Storage]:
    if isinstance(task, AllocateStorage):
        return [task.storage]
    return task.writes if isinstance(task, KernelTask) else []
