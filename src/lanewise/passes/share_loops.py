"""Gives each parallel loop to the pool, with an estimate of its work."""

from dataclasses import replace

from lanewise.ir.expressions import Expr, Var, constant, minimum
from lanewise.ir.nodes import postorder
from lanewise.ir.statements import Block, For, If, Parallel, Statement
from lanewise.ir.traversal import expressions_of, rewrite_statements, variables_of, walk
from lanewise.passes.lift_allocations import lift_allocations

_ACCESSES_A_NANOSECOND, _MOST_ACCESSES = 2, 1 << 24
_GUESSED_TRIPS = 16


def share_loops(block: Block, vector_bytes: int) -> Block:
    def rule(loop: Statement) -> list[Statement]:
        if not isinstance(loop, For) or loop.kind != "parallel":
            return [loop]
        counters = {inner.var for inner in walk((loop,)) if isinstance(inner, For)}
        begin, end = Var("begin"), Var("end")
        share = replace(loop, begin=loop.begin + begin, end=loop.begin + end, kind="serial")
        extent = loop.end - loop.begin
        work = extent * _work(loop.body, counters, vector_bytes // 4) // _ACCESSES_A_NANOSECOND
        return [Parallel(begin, end, extent, work, lift_allocations((share,)))]

    return rewrite_statements(block, rule)


def _work(block: Block, counters: set[Var], lanes: int) -> Expr:
    """An estimate of a block's memory accesses. `counters` are not known before the loop starts."""
    total = constant(0)
    for statement in block:
        match statement:
            case For(_, begin, end, _, body, kind):
                trips = _trips(end, counters) - (begin if begin.op == "constant" else 0)
                trips = (trips + lanes - 1) // lanes if kind == "vectorized" else trips
                total += trips * _work(body, counters, lanes)
            case If(_, then):
                total += _work(then, counters, lanes)
            case Parallel():
                total += _MOST_ACCESSES >> 8
            case _:
                total += sum(not node.pure for node in postorder(expressions_of(statement))) + 1
    return minimum(total, _MOST_ACCESSES)


def _trips(end: Expr, counters: set[Var]) -> Expr:
    """A loop's end, as far as it can be known before the parallel loop starts."""
    # A split loop ends at `minimum(factor, what is left)`, and the factor is a good guess.
    candidates = [end, end.operands[0]] if end.op == "minimum" else [end]
    for candidate in candidates:
        if candidate.pure and counters.isdisjoint(variables_of(candidate)):
            return candidate
    return constant(_GUESSED_TRIPS)
