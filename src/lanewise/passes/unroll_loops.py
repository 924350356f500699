"""Repeats the body of each unrolled loop, whose bounds are constants."""

from lanewise.ir.copying import copy_block
from lanewise.ir.errors import ProgramError
from lanewise.ir.expressions import constant
from lanewise.ir.nodes import postorder
from lanewise.ir.statements import Block, For, If, Statement
from lanewise.ir.traversal import blocks_of, expressions_of, rewrite_statements

MOST_OPERATIONS = 200_000


def unroll_loops(block: Block) -> Block:
    _checked_size(block)

    def rule(statement: Statement) -> Block:
        match statement:
            case For(var, kind="unrolled", body=body):
                copies = (
                    copy_block(body, {var: constant(position)})
                    for position in _positions(statement)
                )
                return rewrite_statements(tuple(copied for copy in copies for copied in copy), rule)
            case If(condition, then, otherwise) if condition.op == "constant":
                return then if condition.detail else otherwise
        return (statement,)

    return rewrite_statements(block, rule)


def _positions(loop: For) -> range:
    return range(loop.begin.detail, loop.end.detail, loop.step.detail)


def _checked_size(block: Block) -> int:
    """How many operations there will be. Too many are refused before any is made."""
    total = 0
    for statement in block:
        size = 1 + sum(bool(node.operands) for node in postorder(expressions_of(statement)))
        size += sum(map(_checked_size, blocks_of(statement)))
        if isinstance(statement, For) and statement.kind == "unrolled":
            size *= len(_positions(statement))
            if size > MOST_OPERATIONS:
                raise ProgramError(
                    f"unrolling {statement.var.name!r} would make {size:,} operations, but the "
                    f"limit is {MOST_OPERATIONS:,}: split it, and unroll the inner part"
                )
        total += size
    return total
