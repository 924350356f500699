"""Fused elementwise arithmetic, as a value that can be part of a recipe."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from lanewise.ir.expressions import Expr, intern, splat
from lanewise.ir.nodes import postorder
from lanewise.ir.traversal import rewriter

Parts = Sequence[Expr]  # A real value, or a complex one's real and imaginary parts.

LEAVES = ("read", "coordinate", "bound")  # `ops.formulas` describes them.


class Arithmetic:
    """A formula's expressions, in which each leaf has a number in place of its window.

    Its text says all that it computes, so it keys the caches.
    """

    def __init__(self, parts: Parts, windows: Sequence[object]) -> None:
        """`windows` are all that the leaves use. A leaf's number is its window's place there."""
        numbers = {window: number for number, window in enumerate(windows)}

        def numbered(node: Expr) -> Expr:
            if node.op not in LEAVES:
                return node
            return intern(node.op, node.dtype, 1, node.operands, numbers[node.detail])

        self.parts = list(map(rewriter(numbered), parts))
        self.nodes = list(postorder(self.parts))
        places = {node: place for place, node in enumerate(self.nodes)}
        lines = [
            f"{node.op} {node.dtype} {node.detail} {[places[operand] for operand in node.operands]}"
            for node in self.nodes
        ]
        self._text = "; ".join([*lines, str([places[part] for part in self.parts])])

    def evaluate(self, operands: Mapping[int, Parts], lanes: int) -> list[Expr]:
        """For arithmetic whose leaves are all plain reads, given the parts of each."""
        known = {}
        for node in self.nodes:
            if node.op == "read":
                _, part, _ = node.operands
                known[node] = operands[node.detail][part.detail]
        return [splat(part, lanes) for part in map(rewriter(done=known), self.parts)]

    def __repr__(self) -> str:
        return self._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Arithmetic) and self._text == other._text
