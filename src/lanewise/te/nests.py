"""A stage's loops, once its region is known: their extents, their kinds and their guards."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from lanewise.ir.expressions import Expr, Var, constant, is_constant, maximum
from lanewise.ir.linear import conjuncts, margins
from lanewise.ir.ranges import Ranges
from lanewise.ir.simplify import simplifier
from lanewise.ir.traversal import rewriter, variables_of
from lanewise.te.axes import Axis, Domain
from lanewise.te.computes import ComputeOp
from lanewise.te.reads import ALWAYS, reads_in
from lanewise.te.regions import AxisSpan
from lanewise.te.relations import Relation, Split, extents_of, toward_roots
from lanewise.te.scans import ScanOp
from lanewise.te.stages import Stage

MOST_LOOPS = 64  # One inside another.
_LONGEST_VECTOR = 64


class NestLoop(NamedTuple):
    """One of a stage's loops. Its variable counts from 0 up to `extent`."""

    var: Var
    extent: Expr
    kind: str
    reduces: bool
    is_trivial: bool  # It has one step, so needs no code.


class Guard(NamedTuple):
    condition: Expr
    reduces: bool  # It guards a step of the reduction, not an element.


class Nest:
    """A stage's loops over its region, inside the `outer` loops of the stages around it.

    `op` is the stage's compute in terms of `loops`, and `indices` is the element that it makes.
    """

    def __init__(
        self,
        stage: Stage,
        op: ComputeOp | None,
        region: Sequence[AxisSpan],
        outer: list[NestLoop],
        sizes: Ranges,
        attached_at: Sequence[Axis],
    ) -> None:
        self.stage, self.outer = stage, outer
        self.children: dict[int, list[Nest]] = defaultdict(list)  # By the position of their loop.
        domains, simplify = _domains(stage, op, region), simplifier(sizes)
        leaves, relations, kinds = _with_lanes_innermost(stage, attached_at)
        roots = {axis: simplify(maximum(domain.size, 0)) for axis, domain in domains.items()}
        extents = extents_of(relations, roots, simplify)
        counters = {leaf: Var(leaf.name) for leaf in leaves}
        single = {leaf: constant(0) for leaf in leaves if is_constant(extents[leaf], 1)}
        offsets, in_range = toward_roots(relations, extents, {**counters, **single})
        places = {axis.variable: domain.begin + offsets[axis] for axis, domain in domains.items()}
        # A reduction's range may depend on the element, so its axes are placed in two steps.
        place = rewriter(done=places)
        place = rewriter(done={var: place(index) for var, index in places.items()})

        self.loops = []
        for leaf, var in counters.items():
            kind, reduces = kinds.get(leaf, "serial"), leaf.role == "reduction"
            is_trivial = leaf in single and "Idx" not in kind
            self.loops.append(NestLoop(var, place(extents[leaf]), kind, reduces, is_trivial))
        around = (*outer, *self.loops)
        self.ranges = sizes.inside({loop.var: (constant(0), loop.extent - 1) for loop in around})
        self.simplify = simplifier(self.ranges)
        spatial = [axis for axis in domains if axis.role != "reduction"]
        self.indices = [self.simplify(place(axis.variable)) for axis in spatial]

        self.guards: list[Guard] = []
        for axis, condition in in_range.items():
            self._guard(place(condition), reduces=axis.role == "reduction")
        for index, window, axis in zip(self.indices, region, stage.op.axis, strict=False):
            if not is_constant(window.base, 0) or window.extent is not axis.domain.size:
                self._guard((index >= 0) & (index < axis.domain.size), reduces=False)
        self.op = op and self._guard_reduction(op.map(place))
        self._unroll_automatically()
        self._check()

    def inherit_guards(self, parent: Nest) -> None:
        """Drop the guards that the loops around this stage already apply."""
        applied = {guard.condition for guard in parent.guards if not guard.reduces}
        self.guards = [guard for guard in self.guards if guard.condition not in applied]

    def _guard(self, condition: Expr, *, reduces: bool) -> None:
        self.guards += [Guard(part, reduces) for part in conjuncts(self.simplify(condition))]

    def _guard_reduction(self, op: ComputeOp) -> ComputeOp:
        """Turns the limits in a reduction's `where` into guards, which can shorten its loops."""
        if op.reduction is None:
            return op
        rest = ALWAYS
        for part in conjuncts(op.reduction.condition):
            if margins(part) and not reads_in([part]):
                self._guard(part, reduces=True)
            else:
                rest &= part
        return ComputeOp(op.name, op.axis, op.values, op.reduction._replace(condition=rest))

    def _unroll_automatically(self) -> None:
        """Applies auto_unroll_max_step: unrolls from the innermost loop out, within the limit."""
        leaves = self.stage.leaf_iter_vars
        for axis, limit in self.stage.unroll_limits.items():
            for position in reversed(
                range(leaves.index(axis) if axis in leaves else 0, len(self.loops))
            ):
                loop = self.loops[position]
                if loop.kind == "vectorized":
                    continue
                short = loop.extent.op == "constant" and loop.extent.detail <= limit
                if not short or loop.kind not in ("serial", "unrolled"):
                    break
                self.loops[position] = loop._replace(kind="unrolled")
                limit //= max(loop.extent.detail, 1)

    def _check(self) -> None:
        stage, reduction = self.stage, self.op and self.op.reduction
        if len(self.outer) + len(self.loops) > MOST_LOOPS:
            stage.refuse(f"its loops are nested over {MOST_LOOPS} deep, which is the limit")
        ends = [end for domain in (reduction.domains if reduction else ()) for end in domain]
        needed, reducing = set(variables_of(*ends)), False
        for loop in self.loops:
            var, extent = loop.var, loop.extent
            reducing |= loop.reduces
            if reducing and var in needed:
                stage.refuse(
                    f"its reduction's range depends on {var.name!r}, "
                    "which must stay outside it, and not be vectorized"
                )
            if loop.kind == "unrolled" and extent.op != "constant":
                stage.refuse(f"{var.name!r} has {extent} steps, so cannot be unrolled: split it")
        for axis, thread in stage.threads.items():
            extent = self.loops[stage.position(axis)].extent
            if thread.dom is not None and (extent > thread.dom.size) is ALWAYS:
                stage.refuse(f"{axis.name!r} has {extent} steps, which is more than {thread.name}")


def _domains(stage: Stage, op: ComputeOp | None, region: Sequence[AxisSpan]) -> dict[Axis, Domain]:
    if isinstance(stage.op, ScanOp):
        return {stage.op.scan_axis: stage.op.scan_axis.domain}
    domains = {axis: Domain(*window) for axis, window in zip(stage.op.axis, region, strict=False)}
    if op is not None and op.reduction is not None:
        domains.update(zip(op.reduction.axes, op.reduction.domains, strict=True))
    return domains


def _with_lanes_innermost(
    stage: Stage, attached_at: Sequence[Axis]
) -> tuple[list[Axis], list[Relation], dict[Axis, str]]:
    """The stage's loops, relations and kinds, with its vector lanes as the innermost loop.

    A vectorized loop that has something inside it is split. The loop over its chunks stays in its
    place, and the loop over their lanes moves in.
    """
    leaves, relations, kinds = [*stage.leaf_iter_vars], [*stage.relations], {**stage.kinds}
    for position, leaf in enumerate(stage.leaf_iter_vars):
        if kinds.get(leaf) == "vectorized" and (leaf is not leaves[-1] or leaf in attached_at):
            chunks, lanes = Axis(f"{leaf.name}.chunk", "spatial"), Axis(leaf.name, "spatial")
            relations.append(Split(leaf, chunks, lanes, _LONGEST_VECTOR, counts_parts=False))
            leaves[position], kinds[lanes] = chunks, "vectorized"
            leaves.append(lanes)
    return leaves, relations, kinds
