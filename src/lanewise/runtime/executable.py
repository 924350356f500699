"""An executable: a whole graph as kernel launches, the memory between them, and control flow.

It is data. `runtime.native_host` runs it on the CPU as one native call, `runtime.gpu.host` runs it
on a device, and `driver.executables` makes it a library or C.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from lanewise.codegen.targets import Target
from lanewise.ir.caching import cached_attribute
from lanewise.ir.dtypes import DType
from lanewise.ir.errors import ArgumentError, ProgramError
from lanewise.ir.sizes import Atom, Shape, Size, evaluate, symbols_of
from lanewise.runtime.devices import CPU, Device
from lanewise.runtime.entry import Span
from lanewise.runtime.size_functions import size_function
from lanewise.runtime.workspaces import Workspace

if TYPE_CHECKING:  # A saved model runs without the IR.
    from lanewise.ir.statements import Failure
    from lanewise.runtime.launch import Bound, Launch

Sizes: TypeAlias = Mapping[Atom, int]
# Takes the arrays of a call and gives its results, or None if it has done nothing because an array
# that it would change is read-only or overlaps another.
Runner: TypeAlias = Callable[[Sequence[Any]], list[Any] | None]


class Home(Enum):
    argument = auto()  # The caller's array with the memory's `number`.
    result = auto()  # A new array for the caller.
    constant = auto()
    arena = auto()  # At the memory's `offset`.
    heap = auto()  # Its size depends on data, so a `Reserve` allocates it.


@dataclass(eq=False)
class Memory:
    home: Home
    dtype: DType
    nbytes: Size
    number: int = 0
    offset: Size = 0
    data: Any = None
    block: Memory | None = None  # On the heap, it may lie at its `offset` in a larger reservation.


class Operand(NamedTuple):
    memory: Memory
    offset: Size = 0  # In bytes. It is always 0 on a GPU.


class Cost(NamedTuple):
    flops: Size = 0
    bytes: Size = 0  # That must be read or written.


@dataclass(eq=False)
class KernelCall:
    """Runs those of its launches whose `condition` holds: one, or none if its result is empty."""

    launches: list[Launch]
    operands: list[Operand]
    title: str
    fused: dict[str, list[str]]  # The operations in each part of the kernel, such as its "load".
    labels: list[str]  # The user's names for the nodes behind it.
    failure: Failure | None = None  # In place of the kernel's own.
    cost: Callable[[], Cost] = Cost  # Only a profile asks for it.


class Assume(NamedTuple):
    margin: Size  # The call fails if it is negative.
    message: str
    label: str


class Reserve(NamedTuple):
    """Allocates memory on the heap, and drops what it held."""

    memory: Memory
    labels: Sequence[str] = ()


class ReadSize(NamedTuple):
    symbol: Atom
    source: Operand  # An int64. A negative one counts as 0.


class SetSizes(NamedTuple):
    """All at once, so each value is in terms of the sizes before."""

    values: dict[Atom, Size]


class Branch(NamedTuple):
    condition: Operand
    then: list[Step]
    otherwise: list[Step]


class WhileLoop(NamedTuple):
    """Repeats while the bool in memory is true."""

    condition: Operand
    body: list[Step]


Step: TypeAlias = KernelCall | Assume | Reserve | ReadSize | SetSizes | Branch | WhileLoop


class Result(NamedTuple):
    memory: Memory
    shape: Shape
    order: tuple[int, ...]  # Of its axes in memory, outermost first.
    dtype: np.dtype[Any]


class AssumptionError(ArgumentError):
    """A call's sizes are not those that an executable was planned for. Nothing has run."""


class EarlyChecks:
    """The assumptions that a call's sizes alone decide."""

    def __init__(self, steps: Sequence[Assume]) -> None:
        self.steps, self._margins = steps, size_function([step.margin for step in steps])

    def check(self, sizes: Sizes) -> None:
        for step, margin in zip(self.steps, self._margins(sizes), strict=True):
            if margin < 0:
                raise AssumptionError(located(step.message, [step.label]))


class Host(Protocol):
    """What runs an executable on one device. `Executable` describes the methods."""

    def bind(self, sizes: Sizes, arrays: Sequence[Any]) -> Runner: ...

    def prepare(self, spans: Sequence[Span], workspace: Workspace) -> Bound: ...


@dataclass(eq=False)
class Executable:
    target: Target
    arguments: int
    changed: frozenset[int]  # The arguments that it writes to.
    symbols: tuple[Atom, ...]  # The sizes that a call gives.
    steps: list[Step]
    results: list[Result]
    arena_bytes: Size
    _hosts: dict[Device, Host] = field(default_factory=dict)

    @property
    def calls(self) -> list[KernelCall]:
        return [step for step in walk_steps(self.steps) if isinstance(step, KernelCall)]

    @property
    def is_static(self) -> bool:
        """Whether every call runs the same kernels on the same sizes."""
        return not self.symbols and all(isinstance(step, KernelCall) for step in self.steps)

    def checks_early(self, step: Step) -> bool:
        """Whether `bind` checks one of `steps`. What depends on data must wait for the call."""
        return isinstance(step, Assume) and symbols_of([step.margin]).issubset(self.symbols)

    @cached_attribute
    def early_checks(self) -> EarlyChecks:
        steps = [x for x in self.steps if isinstance(x, Assume) and self.checks_early(x)]
        return EarlyChecks(steps)

    def bind(self, sizes: Sizes, arrays: Sequence[Any], device: Device = CPU) -> Runner:
        """A function for arrays that are laid out as these are."""
        self.early_checks.check(sizes)
        if device not in self._hosts:
            self._hosts[device] = device.host_for(self)
        return self._hosts[device].bind(sizes, arrays)

    def prepare(self, spans: Sequence[Span], workspace: Workspace, device: Device = CPU) -> Bound:
        """A function of the call's arrays that neither compiles nor allocates.

        Its temporaries and its kernels' scratch are in the workspace, whose lock the caller holds
        while it runs. On the CPU it gives a status from `runtime.entry` if the arrays, which cover
        these spans, overlap or are read-only. On a GPU the caller must check that.
        """
        if self.results or not self.is_static:
            raise ProgramError(
                "a prepared call must have fixed sizes and no control flow, "
                "and write its results to its arguments"
            )
        # Its kernels are linked to this workspace, so it cannot share the host of other calls.
        return device.host_for(self).prepare(spans, workspace)

    def describe(self, sizes: Sizes) -> str:
        """Each kernel that a call with these sizes may run, and what was fused into it."""
        lines = []
        for number, (call, launch) in enumerate(self.launches(sizes), 1):
            lines.append(f"kernel {number}, {call.title}: {launch.recipe.plan}")
            lines += [
                f"  {part}: {', '.join(names)}" for part, names in call.fused.items() if names
            ]
        size = evaluate(self.arena_bytes, sizes)
        return "\n".join([*lines, f"temporaries: {size:,} bytes" if size else "no temporaries"])

    def launches(self, sizes: Sizes) -> list[tuple[KernelCall, Launch]]:
        pairs = ((call, launch) for call in self.calls for launch in call.launches)
        return [(call, launch) for call, launch in pairs if may_run(launch, sizes)]


def may_run(launch: Launch, sizes: Sizes) -> bool:
    condition = launch.condition
    return not symbols_of([condition]) <= sizes.keys() or evaluate(condition, sizes) > 0


def walk_steps(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        if isinstance(step, Branch):
            yield from walk_steps([*step.then, *step.otherwise])
        elif isinstance(step, WhileLoop):
            yield from walk_steps(step.body)


def located(message: str, labels: Sequence[str]) -> str:
    names = [repr(label) for label in labels if label]
    return f"in node {', '.join(names)}: {message}" if names else message


def as_failure_of(call: KernelCall, kernels_failure: Failure) -> Failure:
    failure = call.failure or kernels_failure
    return failure._replace(message=located(failure.message, call.labels))


def failure_of(call: KernelCall, kernels_failure: Failure) -> Exception:
    return as_failure_of(call, kernels_failure).error()
