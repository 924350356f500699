"""From a schedule and its arguments to a function."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from lanewise.codegen.targets import Target
from lanewise.ir.copying import copy_block
from lanewise.ir.dtypes import INDEX, DType
from lanewise.ir.errors import ProgramError
from lanewise.ir.expressions import Expr, Var
from lanewise.ir.memory import Buffer
from lanewise.ir.ranges import Ranges
from lanewise.ir.statements import Block, Check, Failure, Function, Statement
from lanewise.ir.traversal import producers_first, rewrite_statements, rewriter, with_blocks
from lanewise.passes.check_bounds import check_bounds
from lanewise.passes.in_grids import in_grids
from lanewise.te.axes import Axis
from lanewise.te.computes import ComputeOp
from lanewise.te.emission import Emitter
from lanewise.te.placement import Placement
from lanewise.te.reads import read
from lanewise.te.scans import ScanOp
from lanewise.te.schedules import Schedule
from lanewise.te.sections import AllReduce, Extern, Indivisible, IntrinsicCall, Section
from lanewise.te.stages import Stage
from lanewise.te.storage import RegionBuffer
from lanewise.te.tensors import Operation, PlaceholderOp, Tensor
from lanewise.te.threads import as_grid
from lanewise.te.tiles import without_bounds_checks
from lanewise.te.values import Symbol


class LoweredSchedule(NamedTuple):
    """A snapshot of a schedule's loops, before a target is chosen."""

    function: Function
    checks_bounds: bool
    gpu_axes: dict[str, str]  # A GPU axis of each stage that is bound to any, by the stage's name.

    def for_target(self, target: Target) -> Function:
        """The function with the statements of `sections.py` lowered for this target."""

        def rule(statement: Statement) -> Block:
            if isinstance(statement, Section) and target.group:
                return (as_grid(statement, target.group),)
            if isinstance(statement, Section | Indivisible):
                return block(statement.body)
            if isinstance(statement, Extern):
                return self._extern_body(statement, target)
            if isinstance(statement, AllReduce):  # On a CPU, no threads share a reduction.
                return ()
            return (with_blocks(statement, block),)

        def block(statements: Block) -> Block:
            return tuple(new for statement in statements for new in rule(statement))

        def inline_intrinsic(statement: Statement) -> Block:
            if not isinstance(statement, IntrinsicCall):
                return (statement,)
            traces = statement.traces
            kernel = traces.get(target.vector_bytes, traces[min(traces)])
            body = copy_block(kernel, statement.arguments)
            ranges = Ranges() if self.checks_bounds else None
            return (Indivisible(without_bounds_checks(body, ranges)),)

        body = rewrite_statements(self.function.body, inline_intrinsic)
        return replace(self.function, body=block(body))

    def _extern_body(self, extern: Extern, target: Target) -> Block:
        function, is_users = extern.op.trace(target), not extern.op.trusted
        body = check_bounds(function.body) if self.checks_bounds and is_users else function.body
        body = copy_block(body, dict(zip(function.parameters, extern.buffers, strict=True)))
        return in_grids(body, target.group) if target.group and is_users else body


def lower_schedule(
    schedule: Schedule, arguments: Sequence[Any], checks_bounds: bool
) -> LoweredSchedule:
    """The loops of a schedule, as a function of these tensors and variables."""
    given = [schedule.origin(value) if isinstance(value, Tensor) else value for value in arguments]
    if len(set(given)) < len(given):
        raise ProgramError(f"the arguments name something twice: {list(arguments)}")
    schedule, given = _with_whole_arguments(schedule, given)
    tensors = {value: RegionBuffer.of(value) for value in given if isinstance(value, Tensor)}
    parameters = [
        tensors[value].buffer if value in tensors else _variable(value) for value in given
    ]
    results = [tensor.op for tensor in tensors if not isinstance(tensor.op, PlaceholderOp)]
    stages = schedule.behind(schedule[op] for op in (*schedule.outputs, *results))

    everything = [*tensors, *(tensor for stage in stages for tensor in stage.origin_op.outputs)]
    sizes = _sizes(everything, stages)
    known = Ranges(size for tensor in tensors for size in tensor.sizes if isinstance(size, Var))
    conditions = {size >= 0: message for size, message in sizes.items()}
    conditions |= _int32_ranges(given, known)
    checks = [
        Check(condition, Failure("ValueError", message))
        for condition, message in conditions.items()
        if not known.proves(condition)
    ]
    # An index that is sure to be out of bounds is an error, even where checks are turned off.
    index_checks = _bounds_checks(stages, Ranges(sizes))
    if checks_bounds:
        checks += index_checks

    placement = Placement(schedule, stages, tensors, Ranges(sizes))
    body = (*checks, *Emitter(placement, checks_bounds).nests(placement.roots))
    kinds = [(stage.name, kind) for stage in placement.nests for kind in stage.kinds.values()]
    gpu_axes = {name: kind for name, kind in kinds if "Idx" in kind}
    return LoweredSchedule(Function("main", tuple(parameters), body), checks_bounds, gpu_axes)


def _with_whole_arguments(schedule: Schedule, arguments: list[Any]) -> tuple[Schedule, list[Any]]:
    """Gives each argument that is inlined or attached a second stage, which writes it whole.

    The result is a copy of the schedule, and the arguments with those stages' tensors in place.
    """
    schedule = copy.copy(schedule)
    schedule.stage_map = dict(schedule.stage_map)
    duplicates: dict[Operation, Operation] = {}

    def duplicate_of(tensor: Tensor) -> Tensor:
        return duplicates.get(tensor.op, tensor.op).output(tensor.value_index)

    def redirect(node: Expr) -> Expr:
        if node.op != "read":
            return node
        guard, *indices = node.operands
        return read(duplicate_of(node.detail), indices, guard)

    def moved(tensors: list[Any]) -> list[Stage]:
        found = (
            schedule.stage_map.get(tensor.op) for tensor in tensors if isinstance(tensor, Tensor)
        )
        return [stage for stage in found if stage and (stage.is_inlined or stage.attachment)]

    for stage in producers_first(moved(arguments), lambda reader: moved(reader.op.input_tensors)):
        assert isinstance(stage.op, ComputeOp) and isinstance(stage.origin_op, ComputeOp)
        op = duplicates[stage.origin_op] = stage.op.map(rewriter(redirect))
        op.demands = stage.origin_op.demands
        schedule.stage_map[op] = Stage(op)
    return schedule, [
        duplicate_of(argument) if isinstance(argument, Tensor) else argument
        for argument in arguments
    ]


def _variable(argument: Any) -> Var | Buffer:
    if not isinstance(argument, Symbol) or isinstance(argument, Axis):
        raise ProgramError(f"an argument is {argument!r}, but must be a tensor or a te.var")
    return argument.variable


def _sizes(tensors: list[Tensor], stages: list[Stage]) -> dict[Expr, str]:
    """Each size that must not be negative, with the message for when it is."""
    sizes = {
        size: f"{tensor.name!r} would have a negative size, {size}"
        for tensor in reversed(tensors)
        for size in tensor.sizes
    }
    for stage in stages:
        if isinstance(stage.op, ScanOp):
            sizes[stage.op.scan_axis.domain.size] = f"{stage.name!r} is shorter than its init"
    return sizes


def _int32_ranges(arguments: list[Any], known: Ranges) -> dict[Expr, str]:
    """An int32 scalar is passed in 64 bits, like a size, but unlike a size it must fit."""
    return {
        argument.node.astype(INDEX)
        == argument.variable: f"{argument.name!r} is not a value of int32"
        for argument in arguments
        if isinstance(argument, Symbol)
        and argument.dtype is DType.int32
        and argument.variable not in known.sizes
    }


def _bounds_checks(stages: list[Stage], sizes: Ranges) -> list[Check]:
    """The checks of indices that are made once a call. It raises for one that is sure to fail."""
    scans = [stage.op for stage in stages if isinstance(stage.op, ScanOp)]
    starts = {
        op.axis[0].variable: scan.scan_axis.domain.begin for scan in scans for op in scan.cell
    }
    demands = [
        demand
        for stage in stages
        if isinstance(stage.origin_op, ComputeOp)
        for demand in stage.origin_op.demands
    ]
    checks = {
        check.condition: check for demand in demands for check in demand.checks(sizes, starts)
    }
    return list(checks.values())
