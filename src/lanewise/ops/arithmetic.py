"""A user's elementwise arithmetic, as a value that can be part of a recipe."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from lanewise.ir.expressions import Expr, splat
from lanewise.ir.traversal import postorder, rewriter

Parts = Sequence[Expr]  # A real value, or a complex one's real and imaginary parts.


class Arithmetic:
    """Scalar tensor expressions, in which the tensors that are read have become numbered operands.

    Its text says all that it computes, so it keys the caches.
    """

    def __init__(self, parts: Parts, operands: Sequence[object]) -> None:
        self.parts, numbers = parts, {each: at for at, each in enumerate(operands)}
        self.reads: dict[Expr, tuple[int, int]] = {}  # To an operand, and a part of it.
        lines: dict[Expr, str] = {}
        places: dict[Expr, int] = {}
        for node in postorder(parts):
            if node.op == "read":
                self.reads[node] = numbers[node.detail], node.operands[1].detail
            detail, inputs = self.reads.get(node, node.detail), map(places.get, node.operands)
            lines[node], places[node] = f"{node.op} {node.dtype} {detail} {[*inputs]}", len(places)
        self._text = "; ".join([*lines.values(), str([places[each] for each in parts])])

    def evaluate(self, operands: Mapping[int, Parts], lanes: int) -> list[Expr]:
        known = {node: operands[number][part] for node, (number, part) in self.reads.items()}
        return [splat(part, lanes) for part in map(rewriter(done=known), self.parts)]

    def __repr__(self) -> str:
        return self._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Arithmetic) and self._text == other._text
