"""What can be done with an expression by reading its fields, without building another.

This lies beneath `expressions.py`, so that an expression can print itself.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from lanewise.ir.dtypes import DType
from lanewise.ir.operations import Lanes


class ExprFields(Protocol):
    """The fields of an `Expr`."""

    op: str
    dtype: DType
    lanes: int
    detail: Any  # What is not an operand: a constant's value, a load's buffer, a shuffle's picks.
    pure: bool

    @property
    def operands(self) -> tuple[Self, ...]: ...


_Node = TypeVar("_Node", bound=ExprFields)


def postorder(roots: Iterable[_Node], known: Container[_Node] = ()) -> Iterator[_Node]:
    """Each node once, operands first, stopping at the `known` ones."""
    seen: set[_Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            yield node
        elif node not in known and node not in seen:
            seen.add(node)
            stack.append((node, True))
            for operand in reversed(node.operands):
                stack.append((operand, False))


def constant_lanes(node: ExprFields) -> Lanes:
    """The values of a "constant", whose lanes are all alike, or of a "vector"."""
    if node.op == "vector":
        return np.frombuffer(node.detail, node.dtype.numpy)
    return np.full(node.lanes, node.detail, node.dtype.numpy)
