"""From a schedule and its arguments to a function."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from lanewise.codegen.targets import Target
from lanewise.ir.copying import copy_block
from lanewise.ir.dtypes import INDEX
from lanewise.ir.errors import ProgramError
from lanewise.ir.expressions import Expr, Var
from lanewise.ir.memory import Buffer
from lanewise.ir.ranges import Ranges
from lanewise.ir.statements import Block, Check, Failure, Function, Statement
from lanewise.ir.traversal import rewrite_statements
from lanewise.passes.check_bounds import check_bounds
from lanewise.te.axes import Axis
from lanewise.te.computes import ComputeOp
from lanewise.te.emission import Emitter, Extern
from lanewise.te.placement import Placement, Storage
from lanewise.te.scans import ScanOp
from lanewise.te.schedules import Schedule
from lanewise.te.stages import Stage
from lanewise.te.tensors import PlaceholderOp, Tensor
from lanewise.te.values import Symbol


class LoweredSchedule(NamedTuple):
    """It no longer changes with the schedule, and is not yet for any one target."""

    function: Function
    checks_bounds: bool
    gpu_axes: dict[str, str]  # For each stage that binds one, by name.

    def for_target(self, target: Target) -> Function:
        def rule(statement: Statement) -> Block:
            if not isinstance(statement, Extern):
                return (statement,)
            inner = statement.op.trace(target)
            checked = self.checks_bounds and not statement.op.trusted
            body = check_bounds(inner.body) if checked else inner.body
            return copy_block(body, dict(zip(inner.parameters, statement.buffers, strict=True)))

        return replace(self.function, body=rewrite_statements(self.function.body, rule))


def lower_schedule(
    schedule: Schedule, arguments: Sequence[Any], checks_bounds: bool
) -> LoweredSchedule:
    given = [schedule.origin(each) if isinstance(each, Tensor) else each for each in arguments]
    tensors = {each: Storage.of(each) for each in given if isinstance(each, Tensor)}
    parameters = tuple(
        tensors[each].buffer if isinstance(each, Tensor) else _variable(each) for each in given
    )
    if len(set(parameters)) < len(parameters):
        raise ProgramError(f"the arguments name something twice: {list(arguments)}")
    results = [each.op for each in tensors if not isinstance(each.op, PlaceholderOp)]
    stages = schedule.behind(schedule[op] for op in (*schedule.outputs, *results))
    everything = [*tensors, *(tensor for stage in stages for tensor in stage.origin_op.outputs)]
    sizes = Ranges(size for tensor in everything for size in tensor.sizes)
    placement = Placement(schedule, stages, tensors, sizes)

    checks = _size_checks(
        given, everything, stages, Ranges(size for tensor in tensors for size in tensor.sizes)
    )
    demanded = _bounds_checks(stages, sizes)
    body = (
        *checks,
        *demanded * checks_bounds,
        *Emitter(placement, checks_bounds).nests(placement.roots),
    )
    axes = {
        stage.name: kind
        for stage in placement.nests
        for kind in stage.kinds.values()
        if "Idx" in kind
    }
    return LoweredSchedule(Function("main", parameters, body), checks_bounds, axes)


def _variable(argument: Any) -> Var | Buffer:
    if not isinstance(argument, Symbol) or isinstance(argument, Axis):
        raise ProgramError(f"an argument is {argument!r}, but must be a tensor or a te.var")
    return argument.variable


def _size_checks(
    arguments: list[Any], tensors: list[Tensor], stages: list[Stage], known: Ranges
) -> list[Check]:
    conditions: dict[Expr, str] = {}
    for each in arguments:
        if (
            isinstance(each, Symbol)
            and each.variable.dtype is INDEX is not each.dtype
            and each.variable not in known.sizes
        ):
            conditions[each.node.astype(INDEX) == each.variable] = (
                f"{each.name!r} is not a value of {each.dtype}"
            )
    for tensor in tensors:
        for size in tensor.sizes:
            conditions.setdefault(size >= 0, f"{tensor.name!r} would have a negative size, {size}")
    for stage in stages:
        if isinstance(stage.op, ScanOp):
            conditions[stage.op.scan_axis.domain.size >= 0] = (
                f"{stage.name!r} is shorter than its init"
            )
    return [
        Check(each, Failure("ValueError", message))
        for each, message in conditions.items()
        if not known.proves(each)
    ]


def _bounds_checks(stages: list[Stage], sizes: Ranges) -> list[Check]:
    """Raises for an index that must be out of bounds."""
    scans = [stage.op for stage in stages if isinstance(stage.op, ScanOp)]
    starts = {
        op.axis[0].variable: scan.scan_axis.domain.begin for scan in scans for op in scan.cell
    }
    demands = [
        each
        for stage in stages
        if isinstance(stage.origin_op, ComputeOp)
        for each in stage.origin_op.demands
    ]
    checks = {
        check.condition: check for demand in demands for check in demand.checks(sizes, starts)
    }
    return list(checks.values())
