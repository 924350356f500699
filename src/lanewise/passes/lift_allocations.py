"""Moves an allocation out of the loops that would repeat it, unless threads share the loop."""

from dataclasses import replace

from lanewise.ir.statements import Allocate, Block, For, If, Statement
from lanewise.ir.traversal import definitions_of, rewrite_statements, variables_of


def lift_allocations(block: Block) -> Block:
    def rule(statement: Statement) -> list[Statement]:
        match statement:
            case For(body=body, kind=kind) if kind != "parallel":
                lifted, rest = _separate(statement, body)
                return [*lifted, replace(statement, body=rest)]
            case If(then=then):
                lifted, rest = _separate(statement, then)
                return [*lifted, replace(statement, then=rest)]
        return [statement]

    return rewrite_statements(block, rule)


def _separate(owner: Statement, block: Block) -> tuple[Block, Block]:
    """The allocations that can move out of `owner`, and the rest of its block.

    Only a schedule's buffers move. A kernel's may have a size that is valid only in their branch.
    """
    defined = {name for statement in (owner, *block) for name in definitions_of(statement)}
    lifted = tuple(
        statement
        for statement in block
        if isinstance(statement, Allocate)
        and statement.scope
        and defined.isdisjoint(variables_of(statement.size))
    )
    return lifted, tuple(statement for statement in block if statement not in lifted)
