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
from lanewise.te.regions import Window
from lanewise.te.relations import Split, extents_of, toward_roots
from lanewise.te.scans import ScanOp
from lanewise.te.stages import Stage

MOST_LOOPS = 64  # One inside another.
_LONGEST_VECTOR = 64


class Loop(NamedTuple):
    """It counts from 0."""

    var: Var
    extent: Expr
    kind: str
    reduces: bool

    @property
    def is_trivial(self) -> bool:
        """It has one step, so needs no code."""
        return is_constant(self.extent, 1) and "Idx" not in self.kind


class Guard(NamedTuple):
    condition: Expr
    reduces: bool  # It guards a step of the reduction, not an element.


def ranges_inside(outer: Ranges, loops: Sequence[Loop]) -> Ranges:
    return outer.inside({loop.var: (constant(0), loop.extent - 1) for loop in loops})


class Nest:
    """`op` is the stage's compute in terms of `loops`, and `indices` the element that it makes."""

    def __init__(
        self,
        stage: Stage,
        op: ComputeOp | None,
        region: Sequence[Window],
        outer: list[Loop],
        sizes: Ranges,
        attached_at: Sequence[Axis],
    ) -> None:
        self.stage, self.outer = stage, outer
        self.children: dict[int, list[Nest]] = defaultdict(list)
        domains = dict(zip(stage.op.axis, (Domain(*window) for window in region), strict=False))
        if isinstance(stage.op, ScanOp):
            domains = {stage.op.scan_axis: stage.op.scan_axis.domain}
        elif op is not None and op.reduction is not None:
            domains |= zip(op.reduction.axes, op.reduction.domains, strict=True)
        leaves, relations, kinds = (
            list(stage.leaf_iter_vars),
            list(stage.relations),
            dict(stage.kinds),
        )
        simplify = simplifier(sizes)
        roots = {axis: simplify(maximum(domain.size, 0)) for axis, domain in domains.items()}
        extents = extents_of(relations, roots, simplify)

        # Lanes go innermost. In the vectorized loop's own place stays a loop over its chunks.
        for at, leaf in enumerate(stage.leaf_iter_vars):
            if kinds.get(leaf) == "vectorized" and (leaf is not leaves[-1] or leaf in attached_at):
                leaves[at], lanes = (
                    Axis(f"{leaf.name}.chunk", "spatial"),
                    Axis(leaf.name, "spatial"),
                )
                relations.append(
                    Split(leaf, leaves[at], lanes, _LONGEST_VECTOR, counts_parts=False)
                )
                leaves.append(lanes)
                kinds[lanes], extents = "vectorized", extents_of(relations, roots, simplify)

        counters = {leaf: Var(leaf.name) for leaf in leaves}
        known = {
            leaf: constant(0) if is_constant(extents[leaf], 1) else counters[leaf]
            for leaf in leaves
        }
        offsets, in_range = toward_roots(relations, extents, known)
        spatial = [axis for axis in domains if axis.role != "reduction"]
        # A reduction's range may depend on the element, so the spatial axes are placed first.
        element = rewriter(
            done={axis.variable: domains[axis].begin + offsets[axis] for axis in spatial}
        )
        places = {
            axis.variable: element(domain.begin + offsets[axis]) for axis, domain in domains.items()
        }
        self.loops = [
            Loop(
                counters[leaf],
                element(extents[leaf]),
                kinds.get(leaf, "serial"),
                leaf.role == "reduction",
            )
            for leaf in leaves
        ]
        self.ranges = ranges_inside(sizes, [*outer, *self.loops])
        self.simplify = simplifier(self.ranges)
        self.indices = [self.simplify(places[axis.variable]) for axis in spatial]
        self.guards = [
            Guard(element(condition), axis.role == "reduction")
            for axis, condition in in_range.items()
        ]
        for index, window, axis in zip(self.indices, region, stage.op.axis, strict=False):
            if not is_constant(window.base, 0) or window.extent is not axis.domain.size:
                self.guards += [Guard(index >= 0, False), Guard(index < axis.domain.size, False)]
        self.op = op and self._guard_reduction(op.map(rewriter(done=places)))
        simplified = (
            guard._replace(condition=self.simplify(guard.condition)) for guard in self.guards
        )
        self.guards = [guard for guard in simplified if guard.condition is not ALWAYS]
        self._unroll_automatically()
        self._check(
            [
                element(end)
                for axis, domain in domains.items()
                if axis not in spatial
                for end in domain
            ]
        )

    def _guard_reduction(self, op: ComputeOp) -> ComputeOp:
        """The part of a reduction's condition that limits its axes can shorten its loops."""
        if op.reduction is None:
            return op
        rest = ALWAYS
        for part in conjuncts(op.reduction.condition):
            if margins(part) and not reads_in([part]):
                self.guards.append(Guard(part, True))
            else:
                rest &= part
        return ComputeOp(op.name, op.axis, op.values, op.reduction._replace(condition=rest))

    def _unroll_automatically(self) -> None:
        for axis, limit in self.stage.unroll_limits.items():
            leaves = self.stage.leaf_iter_vars
            for at in reversed(range(leaves.index(axis) if axis in leaves else 0, len(self.loops))):
                loop = self.loops[at]
                if (
                    loop.kind == "serial"
                    and loop.extent.op == "constant"
                    and loop.extent.detail <= limit
                ):
                    self.loops[at], limit = (
                        loop._replace(kind="unrolled"),
                        limit // max(loop.extent.detail, 1),
                    )
                elif loop.kind not in ("vectorized", "unrolled"):
                    break

    def _check(self, reduction_bounds: list[Expr]) -> None:
        refuse = self.stage.refuse
        if len(self.outer) + len(self.loops) > MOST_LOOPS:
            refuse(f"its loops are nested over {MOST_LOOPS} deep, which is the limit")
        needed = set(variables_of(*reduction_bounds))
        reducing = False
        for loop in self.loops:
            reducing |= loop.reduces
            if reducing and loop.var in needed:
                refuse(
                    f"its reduction's range depends on {loop.var.name!r}, which must stay outside it, and not be vectorized"
                )
            if loop.kind == "unrolled" and loop.extent.op != "constant":
                refuse(
                    f"{loop.var.name!r} has the extent {loop.extent}, so cannot be unrolled: split it"
                )
        for axis, thread in self.stage.threads.items():
            extent = self.loops[self.stage.position(axis)].extent
            if thread.dom is not None and (extent > thread.dom.size) is ALWAYS:
                refuse(
                    f"{axis.name!r} has {extent} steps, but {thread.name} has only {thread.dom.size}"
                )
