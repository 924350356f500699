"""Puts the bodies of inlined stages where they are read."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.ir.expressions import Expr
from lanewise.ir.ranges import Ranges
from lanewise.ir.simplify import simplifier
from lanewise.ir.traversal import rewriter, substitute
from lanewise.te.computes import ComputeOp, check_size
from lanewise.te.reads import guarded
from lanewise.te.reassociation import for_loops_of
from lanewise.te.schedules import Schedule
from lanewise.te.stages import Stage


def inlined_computes(schedule: Schedule, stages: Sequence[Stage]) -> dict[Stage, ComputeOp]:
    """Each compute stage, with nothing left to inline.

    A reduction's values become its next totals, in terms of its combiner's `left`. That is done
    first, so that inlining never decides whether a product is rounded before it is added.
    """
    ops: dict[Stage, ComputeOp] = {}
    for stage in stages:
        if isinstance(stage.op, ComputeOp):
            op = for_loops_of(stage, stage.op)
            if op.reduction is not None:
                totals = op.reduction.combiner.combine(op.reduction.combiner.left, op.values)
                op = ComputeOp(op.name, op.axis, totals, op.reduction)
            ops[stage] = _expanded(op, schedule, ops)
    return ops


def _expanded(op: ComputeOp, schedule: Schedule, ready: dict[Stage, ComputeOp]) -> ComputeOp:
    """`op` with each read of an inlined stage replaced by that stage's body, from `ready`."""
    if not any(schedule[tensor].is_inlined for tensor in op.input_tensors):
        return op
    simplify, seen = simplifier(Ranges()), set[Expr]()

    def rule(node: Expr) -> Expr:
        if node.op != "read" or not schedule[node.detail].is_inlined:
            return node
        guard, *indices = node.operands
        producer = ready[schedule[node.detail]]
        places = {axis.variable: index for axis, index in zip(producer.axis, indices, strict=True)}
        value = simplify(
            guarded(substitute(producer.values[node.detail.value_index], places), guard)
        )
        check_size(op.name, [value], seen)
        return value

    return op.map(rewriter(rule))
