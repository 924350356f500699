"""What a workload's kernels do, as read from their code."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from lanewise.codegen.targets import Target
from lanewise.ir import statements
from lanewise.ir.expressions import Expr
from lanewise.ir.memory import Buffer
from lanewise.ir.nodes import postorder
from lanewise.ir.traversal import expressions_of, walk
from lanewise.runtime.executable import Executable, Home, KernelCall
from lanewise.runtime.launch import Launch

# These are the only ways in which the threads of a work-group can pass values to each other.
_COOPERATION = ("barrier", "exchange")


class KernelPlan(NamedTuple):
    """One of the kernels that a run launches."""

    name: str
    description: str  # Its algorithm, as `lw.explain` prints it.
    fused: tuple[str, ...]  # The elementwise functions that it computes on the way.
    source_width: int  # The most elements of the first source in one load. It is 0 if it has none.
    result_width: int  # The most elements of the first result in one store, or 0.
    threads_cooperate: bool  # Whether the threads of a GPU's work-group exchange values.


class Plan(NamedTuple):
    """The first three fields are those of the kernel that reads the first source."""

    vector_width: int  # The most elements of that source that are read at a time.
    shares_row: bool  # Whether the threads of a work-group work together on a row or a tile.
    description: str
    kernels: tuple[KernelPlan, ...] = ()  # In the order in which they run.


def plan_of(executable: Executable, first_result: int) -> Plan:
    """The executable's arguments are the sources, and from `first_result` on the results."""
    kernels = tuple(
        _kernel_plan(call, launch, executable.target, first_result)
        for call, launch in executable.launches({})
    )
    for kernel in kernels:
        if kernel.source_width:
            return Plan(kernel.source_width, kernel.threads_cooperate, kernel.description, kernels)
    return Plan(1, shares_row=False, description="no kernel reads the source", kernels=kernels)


def _kernel_plan(call: KernelCall, launch: Launch, target: Target, first_result: int) -> KernelPlan:
    function = launch.recipe.trace(target)
    body = list(walk(function.body))
    sources = _buffers_of_argument(function, call, launch, 0)
    results = _buffers_of_argument(function, call, launch, first_result)
    loads = [node for node in _expressions(body) if node.op == "load" and node.detail in sources]
    stores = [
        statement
        for statement in body
        if isinstance(statement, statements.Store) and statement.buffer in results
    ]
    callees = {statement.callee for statement in body if isinstance(statement, statements.Call)}
    return KernelPlan(
        name=call.title,
        description=str(launch.recipe.plan),
        fused=tuple(name for names in call.fused.values() for name in names),
        source_width=max((load.lanes for load in loads), default=0),
        result_width=max((store.value.lanes for store in stores), default=0),
        threads_cooperate=not callees.isdisjoint(_COOPERATION),
    )


def _buffers_of_argument(
    function: statements.Function, call: KernelCall, launch: Launch, number: int
) -> set[Buffer]:
    """A kernel's buffers are its tables, and then the call's operands."""
    buffers = [parameter for parameter in function.parameters if isinstance(parameter, Buffer)]
    return {
        buffer
        for buffer, operand in zip(buffers[len(launch.constants) :], call.operands, strict=True)
        if operand.memory.home is Home.argument and operand.memory.number == number
    }


def _expressions(body: list[statements.Statement]) -> Iterator[Expr]:
    return postorder(root for statement in body for root in expressions_of(statement))
