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
from lanewise.te.sections import Extern, Gather, Indivisible, IntrinsicCall, Section
from lanewise.te.stages import Stage
from lanewise.te.storage import RegionBuffer
from lanewise.te.tensors import Operation, PlaceholderOp, Tensor
from lanewise.te.threads import as_grid
from lanewise.te.tiles import without_bounds_checks
from lanewise.te.values import Symbol


class LoweredSchedule(NamedTuple):
    """It no longer changes with the schedule, and is not yet for any one target."""

    function: Function
    checks_bounds: bool
    gpu_axes: dict[str, str]  # For each stage that binds one, by name.

    def for_target(self, target: Target) -> Function:
        def rule(statement: Statement) -> Block:
            if isinstance(statement, Section) and target.group:
                return (as_grid(statement, target.group),)
            if isinstance(statement, Section | Indivisible):
                return block(statement.body)
            if not isinstance(statement, Extern):
                return () if isinstance(statement, Gather) else (with_blocks(statement, block),)
            inner = statement.op.trace(target)
            checked = self.checks_bounds and not statement.op.trusted
            body = check_bounds(inner.body) if checked else inner.body
            body = copy_block(body, dict(zip(inner.parameters, statement.buffers, strict=True)))
            return (
                in_grids(body, target.group) if target.group and not statement.op.trusted else body
            )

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


def lower_schedule(
    schedule: Schedule, arguments: Sequence[Any], checks_bounds: bool
) -> LoweredSchedule:
    given = [schedule.origin(each) if isinstance(each, Tensor) else each for each in arguments]
    if len(set(given)) < len(given):
        raise ProgramError(f"the arguments name something twice: {list(arguments)}")
    schedule, given = _with_whole_arguments(schedule, given)
    tensors = {each: RegionBuffer.of(each) for each in given if isinstance(each, Tensor)}
    parameters = [tensors[each].buffer if each in tensors else _variable(each) for each in given]
    results = [each.op for each in tensors if not isinstance(each.op, PlaceholderOp)]
    stages = schedule.behind(schedule[op] for op in (*schedule.outputs, *results))

    everything = [*tensors, *(tensor for stage in stages for tensor in stage.origin_op.outputs)]
    sizes = _sizes(everything, stages)
    known = Ranges(size for tensor in tensors for size in tensor.sizes if isinstance(size, Var))
    conditions = {size >= 0: message for size, message in sizes.items()} | _int32_ranges(
        given, known
    )
    checks = [
        Check(each, Failure("ValueError", text))
        for each, text in conditions.items()
        if not known.proves(each)
    ]
    checks += _bounds_checks(stages, Ranges(sizes)) * checks_bounds

    placement = Placement(schedule, stages, tensors, Ranges(sizes))
    body = (*checks, *Emitter(placement, checks_bounds).nests(placement.roots))
    kinds = [(stage.name, kind) for stage in placement.nests for kind in stage.kinds.values()]
    gpu_axes = {name: kind for name, kind in kinds if "Idx" in kind}
    return LoweredSchedule(Function("main", tuple(parameters), body), checks_bounds, gpu_axes)


def _with_whole_arguments(schedule: Schedule, arguments: list[Any]) -> tuple[Schedule, list[Any]]:
    """An argument that is inlined or attached must still be written whole, so a twin does that."""
    schedule, twins = copy.copy(schedule), dict[Operation, Operation]()
    schedule.stage_map = dict(schedule.stage_map)

    def twin(tensor: Tensor) -> Tensor:
        return twins.get(tensor.op, tensor.op).output(tensor.value_index)

    def redirect(node: Expr) -> Expr:
        return (
            read(twin(node.detail), node.operands[1:], node.operands[0])
            if node.op == "read"
            else node
        )

    def moved(tensors: list[Any]) -> list[Stage]:
        found = (
            schedule.stage_map.get(tensor.op) for tensor in tensors if isinstance(tensor, Tensor)
        )
        return [stage for stage in found if stage and (stage.is_inlined or stage.attachment)]

    for stage in producers_first(moved(arguments), lambda reader: moved(reader.op.input_tensors)):
        assert isinstance(stage.op, ComputeOp) and isinstance(stage.origin_op, ComputeOp)
        op = twins[stage.origin_op] = stage.op.map(rewriter(redirect))
        op.demands, schedule.stage_map[op] = stage.origin_op.demands, Stage(op)
    return schedule, [
        twin(argument) if isinstance(argument, Tensor) else argument for argument in arguments
    ]


def _variable(argument: Any) -> Var | Buffer:
    if not isinstance(argument, Symbol) or isinstance(argument, Axis):
        raise ProgramError(f"an argument is {argument!r}, but must be a tensor or a te.var")
    return argument.variable


def _sizes(tensors: list[Tensor], stages: list[Stage]) -> dict[Expr, str]:
    """All that must not be negative, each with what to say if it is."""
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
    """Raises for an index that must be out of bounds."""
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
