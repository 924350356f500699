"""Names every intermediate value, computes it once, and lifts it out of the loops it ignores.

Afterwards each expression is one operation on variables and constants.
"""

from __future__ import annotations

from typing import NamedTuple

from lanewise.ir.expressions import Expr, Var, intern
from lanewise.ir.memory import Buffer
from lanewise.ir.nodes import postorder
from lanewise.ir.statements import Block, For, Let, Statement, While
from lanewise.ir.traversal import definitions_of, rebuild, with_blocks, with_expressions


class _Scope(NamedTuple):
    """A block that is being rebuilt."""

    repeats: bool  # It is a loop's body.
    statements: list[Statement]
    computed: list[Expr]  # The nodes whose names are lost when it ends.


def place_values(block: Block) -> Block:
    return _ValuePlacer().block(block, repeats=False)


class _ValuePlacer:
    def __init__(self) -> None:
        self.scopes: list[_Scope] = []
        self.names: dict[Expr, Expr] = {}
        self.depths: dict[Expr | Buffer, int] = {}  # The depth of each name's scope.

    def block(self, block: Block, repeats: bool) -> Block:
        scope = _Scope(repeats, [], [])
        self.scopes.append(scope)
        for statement in block:
            self.statement(statement, scope)
        self.scopes.pop()
        for node in scope.computed:
            del self.names[node]
        return tuple(scope.statements)

    def statement(self, statement: Statement, scope: _Scope) -> None:
        statement = with_expressions(statement, self.value)
        if isinstance(statement, Let) and statement.var.pure and statement.value.pure:
            self.names[statement.var] = statement.value
            scope.computed.append(statement.var)
            return
        for name in definitions_of(statement):
            # A loop's variable belongs to its body, which is one scope further in.
            self.depths[name] = len(self.scopes) if statement.blocks else len(self.scopes) - 1
        repeats = isinstance(statement, For | While)
        scope.statements.append(with_blocks(statement, lambda inner: self.block(inner, repeats)))

    def value(self, root: Expr) -> Expr:
        """The variable or constant that holds an expression. It emits what is not yet computed."""
        reads: dict[Expr, Expr] = {}  # Good for this statement alone.

        def named(node: Expr) -> Expr:
            return (self.names if node.pure else reads).get(node, node)

        for node in postorder([root], self.names):
            if node.op in ("variable", "constant", "vector"):
                continue
            operands = tuple(map(named, node.operands))
            if (
                node.pure
                and node.lanes == 1
                and {operand.op for operand in operands} == {"constant"}
            ):
                self.names[node] = rebuild(node, operands)
                self.scopes[-1].computed.append(node)
                continue
            depth = self.hoisted_depth(node, operands)
            var = Var("t", node.dtype, node.lanes)
            flat = intern(node.op, node.dtype, node.lanes, operands, node.detail)
            self.scopes[depth].statements.append(Let(var, flat))
            self.depths[var] = depth
            if node.pure:
                self.names[node] = var
                self.scopes[depth].computed.append(node)
            else:
                reads[node] = var
        return named(root)

    def hoisted_depth(self, node: Expr, operands: tuple[Expr, ...]) -> int:
        """The scope just outside the outermost loop that a node does not depend on, or this one."""
        here = len(self.scopes) - 1
        if not node.pure or node.op == "address":
            return here
        earliest = max((self.depths.get(operand, 0) for operand in operands), default=0)
        loops = (depth for depth in range(earliest, here) if self.scopes[depth + 1].repeats)
        return next(loops, here)
