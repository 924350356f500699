"""Writes out the statements of placed stages."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from lanewise.ir import statements as s
from lanewise.ir.expressions import Expr, Var, constant, maximum, minimum, where
from lanewise.ir.linear import Linear, margins
from lanewise.ir.memory import Buffer, load
from lanewise.ir.traversal import free_names, rewriter, variables_of
from lanewise.te.computes import ComputeOp
from lanewise.te.externs import ExternOp
from lanewise.te.intrinsic_trials import Role
from lanewise.te.nests import Guard, Nest, NestLoop
from lanewise.te.placement import Placement
from lanewise.te.prefetching import prefetches
from lanewise.te.reads import ALWAYS, guarded, reads_in
from lanewise.te.reducers import Reduction
from lanewise.te.sections import AllReduce, Extern, Indivisible, IntrinsicCall, Section
from lanewise.te.storage import RegionBuffer
from lanewise.te.tensorization import Match, match_intrinsic

_MOST_TOTALS = 1024  # A larger tile accumulates in its result's memory, not in registers.

Statements: TypeAlias = list[s.Statement]

_LoopOrGuard = TypeVar("_LoopOrGuard", NestLoop, Guard)


class Element(NamedTuple):
    """Where one result is stored."""

    buffer: Buffer
    position: Expr


class Emitter:
    """Writes nests in order, and allocates each stage's memory just before its first use."""

    def __init__(self, placement: Placement, checks_bounds: bool) -> None:
        self.storage, self.checks_bounds = placement.storage, checks_bounds
        self.placement, self.extra_results = placement, placement.extra_results
        kinds = (loop.kind for nest in placement.nests.values() for loop in nest.loops)
        # Loops then keep their bounds, which are the same on every thread.
        self.has_threads = any("Idx" in kind for kind in kinds)
        self.allocated = {storage.buffer for storage in placement.arguments.values()}

    def nests(self, nests: Iterable[Nest]) -> Statements:
        statements: Statements = []
        for nest in nests:
            stage = nest.stage
            outputs = [self.storage[tensor] for tensor in stage.origin_op.outputs]
            outputs += self.extra_results.get(stage, [])
            for buffer in (output.buffer for output in outputs):
                if buffer not in self.allocated:
                    self.allocated.add(buffer)
                    statements.append(s.Allocate(buffer, buffer.size, stage.scope))
            if isinstance(stage.op, ExternOp):
                arrays = [*(self.storage[tensor] for tensor in stage.op.arguments), *outputs]
                statements.append(Extern(stage.op, [array.buffer for array in arrays]))
            elif nest.op is None:
                statements += _StageWriter(self, nest).statements(outputs)
            else:
                body = tuple(_StageWriter(self, nest).statements(outputs))
                statements.append(Section([output.buffer for output in outputs], stage.scope, body))
        return statements


class _StageWriter:
    """Writes the loops of one stage, with the stages that are attached to them."""

    def __init__(self, emitter: Emitter, nest: Nest) -> None:
        self.emitter, self.nest = emitter, nest
        self.attached = {
            loop.var: emitter.nests(nest.children[position])
            for position, loop in enumerate(nest.loops)
        }
        self.prefetches = prefetches(emitter.placement, nest)

    def statements(self, outputs: list[RegionBuffer]) -> Statements:
        nest, op = self.nest, self.nest.op
        if op is None:  # A scan, whose work is all in the stages inside it.
            return self.loops(nest.loops, nest.guards, [])
        results = [
            Element(output.buffer, nest.simplify(output.offset(nest.indices))) for output in outputs
        ]
        if nest.stage.tensorized is not None:
            return self.tensorized(op, results, match_intrinsic(nest, self.emitter.storage))
        if op.reduction is None:
            return self.loops(nest.loops, nest.guards, self.stores(results, op.values))
        first = _first_position(loop.reduces or loop.kind == "vectorized" for loop in nest.loops)
        outer, inner = nest.loops[:first], nest.loops[first:]
        early, late = _divide_guards(nest.guards, inner)
        return self.loops(outer, early, self.reduce(op.reduction, op.values, results, inner, late))

    def reduce(
        self,
        reduction: Reduction,
        values: Sequence[Expr],
        results: list[Element],
        loops: list[NestLoop],
        guards: list[Guard],
    ) -> Statements:
        """Initialises, accumulates and stores the results of a reduction over these `loops`.

        The spatial loops among them are its *tile*, which has a total for each of their steps.
        """
        tile = [loop for loop in loops if not loop.reduces and not loop.is_trivial]
        accumulators = _places_in_registers(tile, results)
        totals = accumulators or results
        so_far = [load(*total) for total in totals]
        steps = _steps(reduction, values, so_far)

        counters = tuple(loop.var for loop in loops if loop.kind.startswith("threadIdx"))
        if counters and not tile and reduction.takes_any_order:
            # Each thread starts from the identity, and `init` counts once.
            combiner, initial = reduction.combiner, reduction.initial
            is_plain = all(a is b for a, b in zip(initial, combiner.identity, strict=True))
            final = so_far if is_plain else combiner.combine(initial, so_far)
            return [
                *(s.Allocate(buffer, buffer.size, "local") for buffer, _ in accumulators),
                *self.stores(totals, combiner.identity),
                *self.loops(loops, guards, self.stores(totals, steps, reducing=True)),
                AllReduce(tuple(so_far), combiner, counters),
                *self.stores(results, final),
            ]

        def version(kept: list[Guard]) -> s.Block:
            exists = [guard for guard in kept if not guard.reduces]
            block = [
                *self.loops(tile, exists, self.stores(totals, reduction.initial), is_bare=True),
                *self.loops(loops, kept, self.stores(totals, steps, reducing=True)),
            ]
            if accumulators:
                block += self.loops(tile, exists, self.stores(results, so_far), is_bare=True)
            return tuple(block)

        statements: Statements = [
            s.Allocate(buffer, buffer.size, "local") for buffer, _ in accumulators
        ]
        # A tile that lies wholly inside the tensor gets a version with no guards on its elements.
        interior = _holds_throughout(
            tile, [guard.condition for guard in guards if not guard.reduces]
        )
        if (
            accumulators
            and interior.op != "constant"
            and not self.emitter.has_threads
            and not any(self.attached[loop.var] for loop in loops)
        ):
            unguarded = version([guard for guard in guards if guard.reduces])
            return [*statements, s.If(interior, unguarded, version(guards))]
        return [*statements, *version(guards)]

    def tensorized(self, op: ComputeOp, results: list[Element], match: Match) -> Statements:
        """The stage's loops with an intrinsic inside: its body kernel, or its reset and update."""
        nest, reduction, kernels = self.nest, op.reduction, match.intrinsic.kernels
        outer, replaced = nest.loops[: match.position], nest.loops[match.position :]
        spans_tiles = any(loop.reduces and not loop.is_trivial for loop in outer)
        if Role.body in kernels and match.starts_alike and not spans_tiles:
            early, late = _divide_guards(nest.guards, replaced)
            if reduction is None:
                plain = self.loops(replaced, late, self.stores(results, op.values))
            else:
                plain = self.reduce(reduction, op.values, results, replaced, late)
            return self.loops(outer, early, self.call(match, Role.body, late, plain))

        assert reduction is not None
        if Role.update not in kernels:
            reason = "goes on outside the tile" if spans_tiles else "has another initial value"
            nest.stage.refuse(
                f"its reduction {reason}, so {match.intrinsic.name!r} needs an update kernel: "
                "declare it with (body, reset, update)"
            )
        first = _first_position(loop.reduces for loop in outer)
        outer, between = outer[:first], outer[first:]
        early, late = _divide_guards(nest.guards, [*between, *replaced])
        on_tile = [guard for guard in late if _last_used(replaced, guard) >= 0]
        on_between = [guard for guard in late if _last_used(replaced, guard) < 0]

        stores = self.stores(results, reduction.initial)
        reset = self.loops(_spatial(replaced), _spatial(on_tile), stores, is_bare=True)
        if Role.reset in kernels and match.starts_alike and _resets_alone(match, between):
            reset = self.call(match, Role.reset, _spatial(on_tile), reset)
        steps = _steps(reduction, op.values, [load(*result) for result in results])
        plain = self.loops(replaced, on_tile, self.stores(results, steps, reducing=True))
        body = [
            *self.loops(_spatial(between), _spatial(on_between), reset, is_bare=True),
            *self.loops(between, on_between, self.call(match, Role.update, on_tile, plain)),
        ]
        return self.loops(outer, early, body)

    def call(self, match: Match, role: Role, guards: list[Guard], plain: Statements) -> Statements:
        """A kernel takes each whole tile, and the `plain` loops take those at a tensor's edge."""
        nest, kernel = self.nest, match.intrinsic.kernels[role]
        tile = nest.loops[match.position :]
        is_whole = ALWAYS
        for guard in guards:
            varies = _last_used(tile, guard) >= 0
            is_whole &= _holds_throughout(tile, [guard.condition]) if varies else guard.condition
        for loop in tile:
            is_whole &= loop.extent > 0
        is_whole = nest.simplify(is_whole)
        given = match.values
        if role is Role.reset:
            used = {name for trace in kernel.values() for name in free_names(trace)}
            given = {var: value for var, value in given.items() if var in used}
        else:
            is_whole &= guarded(match.fits, is_whole)
        if is_whole is constant(False):
            nest.stage.refuse(
                f"it cannot be tensorized with {match.intrinsic.name!r}: "
                "no tile is known to lie wholly inside its tensors"
            )

        setup, values = self.lowered(list(given.values()))
        arguments: dict[Var | Buffer, Expr | Buffer] = dict(match.buffers)
        for var, value in zip(given, values, strict=True):
            arguments[var] = value
            if not value.pure:
                arguments[var] = name = Var(var.name, var.dtype)
                setup.append(s.Let(name, value))
        call = Indivisible((*setup, IntrinsicCall(kernel, arguments)))
        if is_whole is ALWAYS:
            return [call]
        checks, (condition,) = self.lowered([is_whole])
        return [*checks, s.If(condition, (call,), tuple(plain))]

    def loops(
        self, loops: list[NestLoop], guards: list[Guard], body: Statements, *, is_bare: bool = False
    ) -> Statements:
        """Nests `body` in the loops, with each guard as far out as it can go.

        With `is_bare`, the loops leave out their attached stages and prefetches.
        """
        conditions: dict[int, list[Expr]] = {position: [] for position in range(-1, len(loops))}
        for guard in guards:
            conditions[_last_used(loops, guard)].append(guard.condition)
        for position, loop in reversed(list(enumerate(loops))):
            begin, end, rest = constant(0), loop.extent, conditions[position]
            if not self.emitter.has_threads:
                begin, end, rest = _tightened(loop, rest)
            if not is_bare:
                body = [*self.prefetches[loop.var], *self.attached[loop.var], *body]
            body = self.under(rest, body)
            if not loop.is_trivial:
                checks, (begin, end) = self.lowered([begin, end])
                bounds = begin, end, constant(1)
                body = [*checks, s.For(loop.var, *bounds, tuple(body), loop.kind, loop.reduces)]
        return self.under(conditions[-1], body)

    def under(self, conditions: list[Expr], body: Statements) -> Statements:
        for test in reversed(conditions):
            checks, (condition,) = self.lowered([test])
            body = [*checks, s.If(condition, tuple(body))]
        return body

    def stores(
        self, places: list[Element], values: Sequence[Expr], *, reducing: bool = False
    ) -> Statements:
        """Stores the values, simplified by the guards that are known to hold around them."""
        statements, lowered = self.lowered(values)
        holding = [guard.condition for guard in self.nest.guards if reducing or not guard.reduces]
        assume = rewriter(done=dict.fromkeys(holding, ALWAYS))
        lowered = [assume(self.nest.simplify(value)) for value in lowered]
        if len(lowered) > 1:  # Each may depend on the old values of the others.
            names = [Var("next", value.dtype) for value in lowered]
            statements += map(s.Let, names, lowered)
            lowered = list(names)
        pairs = zip(places, lowered, strict=True)
        return [*statements, *(s.Store(*place, value) for place, value in pairs)]

    def lowered(self, values: Sequence[Expr]) -> tuple[Statements, list[Expr]]:
        """Reads become loads, and checked indices become statements to run first."""
        checks: Statements = []

        def rule(node: Expr) -> Expr:
            if node.op not in ("read", "checked"):
                return node
            guard, *indices = node.operands
            if node.op == "read":
                storage = self.emitter.storage[node.detail]
                return load(storage.buffer, storage.offset(indices), 1, guard)
            index, size = indices
            condition = self.nest.simplify(~guard | (index >= 0) & (index < size))
            if self.emitter.checks_bounds and condition is not ALWAYS:
                checks.append(s.Check(condition, node.detail))
            return index

        return checks, list(map(rewriter(rule), values))


def _first_position(flags: Iterable[bool]) -> int:
    """The position of the first flag that is true, or their number if none is."""
    return [*flags, True].index(True)


def _steps(reduction: Reduction, values: Sequence[Expr], so_far: list[Expr]) -> list[Expr]:
    """A reduction's next totals."""
    known = rewriter(done=dict(zip(reduction.combiner.left, so_far, strict=True)))
    pairs = zip(values, so_far, strict=True)
    return [where(reduction.condition, known(value), old) for value, old in pairs]


def _resets_alone(match: Match, between: list[NestLoop]) -> bool:
    """Whether a reset kernel can run outside the reduction's loops, where its inputs are not."""
    inside = {loop.var for loop in between if loop.reduces}
    inputs = {tile.buffer for tile in match.intrinsic.declaration.inputs}
    for trace in match.intrinsic.kernels[Role.reset].values():
        for name in free_names(trace):
            value = match.values.get(name) if isinstance(name, Var) else None
            if name in inputs:
                return False
            if value is not None and (reads_in([value]) or inside & set(variables_of(value))):
                return False
    return True


def _spatial(parts: list[_LoopOrGuard]) -> list[_LoopOrGuard]:
    return [part for part in parts if not part.reduces]


def _divide_guards(guards: list[Guard], inner: list[NestLoop]) -> tuple[list[Guard], list[Guard]]:
    """The guards that can be applied outside the `inner` loops, and the rest."""
    early, late = list[Guard](), list[Guard]()
    for guard in guards:
        (late if guard.reduces or _last_used(inner, guard) >= 0 else early).append(guard)
    return early, late


def _last_used(loops: list[NestLoop], guard: Guard) -> int:
    """The position of the innermost loop that a guard depends on, or -1 if there is none."""
    used = set(variables_of(guard.condition))
    return max((position for position, loop in enumerate(loops) if loop.var in used), default=-1)


def _places_in_registers(tile: list[NestLoop], results: list[Element]) -> list[Element]:
    """Small buffers for a tile's totals, which become registers.

    There are none if the tile is large, or has a loop that is neither unrolled nor vectorized.
    """
    index, sizes = constant(0), []
    for loop in tile:
        if loop.kind not in ("unrolled", "vectorized") or loop.extent.op != "constant":
            return []
        steps = loop.extent.detail
        # The last vector is whole in memory, even if only some of its lanes are used.
        sizes.append(1 << (steps - 1).bit_length() if loop.kind == "vectorized" else steps)
        index = index * sizes[-1] + loop.var
    size = math.prod(sizes)
    if size > _MOST_TOTALS:
        return []
    return [
        Element(Buffer(f"{buffer.name}.total", buffer.dtype, [size]), index)
        for buffer, _ in results
    ]


def _holds_throughout(tile: list[NestLoop], conditions: list[Expr]) -> Expr:
    """True only if the conditions hold at every step of a tile."""
    result = ALWAYS
    for condition in conditions:
        amounts = margins(condition)
        if len(amounts) != 1:
            return constant(False)
        least = amounts[0]
        for loop in tile:
            factor = min(least.terms.get(loop.var, 0), 0)
            least = least.without(loop.var).plus(Linear.of(loop.extent - 1), factor)
        if not {loop.var for loop in tile}.isdisjoint(variables_of(least.expr)):
            return constant(False)
        result &= least.expr >= 0
    return result


def _tightened(loop: NestLoop, conditions: list[Expr]) -> tuple[Expr, Expr, list[Expr]]:
    """A loop's bounds, narrowed by the conditions that allow it, and the other conditions."""
    begin, end, rest = constant(0), loop.extent, []
    for condition in conditions:
        amounts = margins(condition) if loop.kind in ("serial", "parallel") else []
        if len(amounts) != 1:
            rest.append(condition)
            continue
        # The condition is `factor * var + others >= 0`.
        factor, others = amounts[0].terms.get(loop.var, 0), amounts[0].without(loop.var).expr
        if not factor or loop.var in set(variables_of(others)):
            rest.append(condition)
        elif factor > 0:
            begin = maximum(begin, Linear.of(-(others // factor)).expr)
        else:
            end = minimum(end, Linear.of(others // -factor + 1).expr)
    return begin, end, rest
