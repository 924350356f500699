"""Writes out the statements of placed stages."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from lanewise.ir import statements as s
from lanewise.ir.expressions import Expr, Var, constant, maximum, minimum, where
from lanewise.ir.linear import Linear, margins
from lanewise.ir.memory import Buffer, load
from lanewise.ir.traversal import rewriter, variables_of
from lanewise.te.computes import ComputeOp
from lanewise.te.externs import ExternOp
from lanewise.te.nests import Guard, Loop, Nest
from lanewise.te.placement import Placement, Storage
from lanewise.te.reads import ALWAYS
from lanewise.te.reducers import Reduction

_MOST_ACCUMULATORS = 1024

Body = Callable[[], list[s.Statement]]


@dataclass(eq=False)
class Extern(s.Statement):
    """Stands for an extern stage until the target is known."""

    op: ExternOp
    buffers: list[Buffer]


class Emitter:
    def __init__(self, placement: Placement, checks_bounds: bool) -> None:
        self.placement, self.checks_bounds = placement, checks_bounds
        self.allocated = {storage.buffer for storage in placement.arguments.values()}

    def nests(self, nests: Iterable[Nest]) -> list[s.Statement]:
        statements: list[s.Statement] = []
        for nest in nests:
            stage, storage = nest.stage, self.placement.storage
            outputs = [storage[tensor] for tensor in stage.origin_op.outputs]
            for buffer, _ in outputs:
                if buffer not in self.allocated:
                    self.allocated.add(buffer)
                    scope = stage.scope + ", double-buffered" * stage.double_buffers
                    statements.append(s.Allocate(buffer, buffer.size, scope))
            if isinstance(stage.op, ExternOp):
                arrays = [*(storage[tensor] for tensor in stage.op.arguments), *outputs]
                statements.append(Extern(stage.op, [each.buffer for each in arrays]))
            else:
                statements += _StageWriter(self, nest, outputs).statements()
        return statements


class _StageWriter:
    def __init__(self, emitter: Emitter, nest: Nest, outputs: list[Storage]) -> None:
        self.emitter, self.nest = emitter, nest
        self.results = [
            (each.buffer, nest.simplify(each.offset(nest.indices))) for each in outputs if nest.op
        ]

    def statements(self) -> list[s.Statement]:
        nest, op = self.nest, self.nest.op
        if op is None:  # A scan, whose work is all in the stages inside it.
            return self.loops(nest.loops, nest.guards, list, children=0)
        if op.reduction is None:
            return self.loops(
                nest.loops, nest.guards, lambda: self.stores(self.results, op.values), children=0
            )
        first = next((at for at, loop in enumerate(nest.loops) if loop.reduces), len(nest.loops))
        inside = {loop.var for loop in nest.loops[first:]}
        outer = [
            each
            for each in nest.guards
            if not each.reduces and inside.isdisjoint(variables_of(each.condition))
        ]
        inner = [each for each in nest.guards if not any(each is other for other in outer)]
        reduction = op.reduction
        return self.loops(
            nest.loops[:first],
            outer,
            lambda: self.reduction(op, reduction, first, inner),
            children=0,
        )

    def reduction(
        self, op: ComputeOp, reduction: Reduction, first: int, guards: list[Guard]
    ) -> list[s.Statement]:
        """A small tile of totals is kept apart, where it can stay in registers."""
        loops = self.nest.loops[first:]
        tile = [loop for loop in loops if not loop.reduces and not loop.is_trivial]
        in_registers = (
            all(
                loop.kind in ("unrolled", "vectorized") and loop.extent.op == "constant"
                for loop in tile
            )
            and math.prod(loop.extent.detail for loop in tile) <= _MOST_ACCUMULATORS
        )
        totals, allocations = self.results, []
        if in_registers:
            index, size = constant(0), 1
            for loop in tile:
                # The last vector is whole in memory, even if only some of its lanes are used.
                padded = (
                    1 << (loop.extent.detail - 1).bit_length()
                    if loop.kind == "vectorized"
                    else loop.extent.detail
                )
                index, size = index * padded + loop.var, size * padded
            totals = [
                (Buffer(f"{buffer.name}.total", buffer.dtype, [size]), index)
                for buffer, _ in self.results
            ]
            allocations = [s.Allocate(buffer, buffer.size, "local") for buffer, _ in totals]
        so_far = [load(*total) for total in totals]
        known = rewriter(done=dict(zip(reduction.combiner.left, so_far, strict=True)))
        steps = [
            where(reduction.condition, known(value), old)
            for value, old in zip(op.values, so_far, strict=True)
        ]

        def version(kept: list[Guard]) -> s.Block:
            of_elements = [guard for guard in kept if not guard.reduces]
            statements = self.loops(
                tile, of_elements, lambda: self.stores(totals, reduction.initial)
            )
            statements += self.loops(
                loops, kept, lambda: self.stores(totals, steps), children=first
            )
            if in_registers:
                statements += self.loops(
                    tile, of_elements, lambda: self.stores(self.results, so_far)
                )
            return tuple(statements)

        interior = self.interior(tile, [guard.condition for guard in guards if not guard.reduces])
        if (
            in_registers
            and interior.op != "constant"
            and all(at < first or not inner for at, inner in self.nest.children.items())
        ):
            whole = version([guard for guard in guards if guard.reduces])
            return [*allocations, s.If(interior, whole, version(guards))]
        return [*allocations, *version(guards)]

    def interior(self, tile: list[Loop], conditions: list[Expr]) -> Expr:
        """True only if the conditions hold throughout a tile."""
        result = ALWAYS
        for condition in conditions:
            if len(amounts := margins(condition)) != 1:
                return constant(False)
            least = amounts[0]
            for loop in tile:
                factor = min(least.terms.get(loop.var, 0), 0)
                least = least.without(loop.var).plus(Linear.of(loop.extent - 1), factor)
            if any(loop.var in set(variables_of(least.expr)) for loop in tile):
                return constant(False)
            result &= least.expr >= 0
        return result

    def loops(
        self,
        loops: Sequence[Loop],
        guards: Sequence[Guard],
        body: Body,
        children: int | None = None,
    ) -> list[s.Statement]:
        """Each guard goes as far out as it can. `children` is the position of the first loop."""
        conditions: dict[int, list[Expr]] = {at: [] for at in range(-1, len(loops))}
        for condition, _ in guards:
            used = set(variables_of(condition))
            conditions[
                max((at for at, loop in enumerate(loops) if loop.var in used), default=-1)
            ].append(condition)
        attached = [
            [] if children is None else self.emitter.nests(self.nest.children[children + at])
            for at in range(len(loops))
        ]
        inner = body()
        for at, loop in reversed(list(enumerate(loops))):
            begin, end, rest = _tightened(loop, conditions[at])
            inner = self.under(rest, attached[at] + inner)
            if not loop.is_trivial:
                checks, (begin, end) = self.lowered([begin, end])
                inner = [*checks, s.For(loop.var, begin, end, constant(1), tuple(inner), loop.kind)]
        return self.under(conditions[-1], inner)

    def under(self, conditions: list[Expr], body: list[s.Statement]) -> list[s.Statement]:
        for each in reversed(conditions):
            checks, (condition,) = self.lowered([each])
            body = [*checks, s.If(condition, tuple(body))]
        return body

    def stores(
        self, places: list[tuple[Buffer, Expr]], values: Sequence[Expr]
    ) -> list[s.Statement]:
        statements, lowered = self.lowered(values)
        lowered = list(map(self.nest.simplify, lowered))
        if len(lowered) > 1:  # Each may depend on the old values of the others.
            names = [Var("next", value.dtype) for value in lowered]
            statements += map(s.Let, names, lowered)
            lowered = list(names)
        return [
            *statements,
            *(s.Store(*place, value) for place, value in zip(places, lowered, strict=True)),
        ]

    def lowered(self, values: Sequence[Expr]) -> tuple[list[s.Statement], list[Expr]]:
        """Reads become loads, and checked indices become statements to run first."""
        checks: list[s.Statement] = []

        def rule(node: Expr) -> Expr:
            if node.op not in ("read", "checked"):
                return node
            guard, *indices = node.operands
            if node.op == "read":
                storage = self.emitter.placement.storage[node.detail]
                return load(storage.buffer, storage.offset(indices), 1, guard)
            index, size = indices
            condition = self.nest.simplify(~guard | (index >= 0) & (index < size))
            if self.emitter.checks_bounds and condition is not ALWAYS:
                checks.append(s.Check(condition, node.detail))
            return index

        return checks, list(map(rewriter(rule), values))


def _tightened(loop: Loop, conditions: list[Expr]) -> tuple[Expr, Expr, list[Expr]]:
    """A loop's bounds, narrowed by the conditions that allow it, and the other conditions."""
    begin, end, rest = constant(0), loop.extent, []
    for condition in conditions:
        amounts = margins(condition) if loop.kind in ("serial", "parallel") else []
        others = amounts[0].without(loop.var).expr if len(amounts) == 1 else loop.var
        if loop.var in set(variables_of(others)) or loop.var not in amounts[0].terms:
            rest.append(condition)
        elif (factor := amounts[0].terms[loop.var]) > 0:
            begin = maximum(begin, Linear.of(-(others // factor)).expr)
        else:
            end = minimum(end, Linear.of(others // -factor + 1).expr)
    return begin, end, rest
