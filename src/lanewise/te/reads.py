"""The two expression nodes that exist only until a schedule is lowered.

read(guard, *indices)         an element of the tensor in `detail`, or anything if not `guard`
checked(guard, index, size)   the index, which stops the function if it is outside [0, size)
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from lanewise.ir.dtypes import INDEX
from lanewise.ir.expressions import Expr, constant, intern
from lanewise.ir.nodes import postorder
from lanewise.ir.statements import Failure
from lanewise.ir.traversal import rewriter

ALWAYS = constant(True)


def read(tensor: Any, indices: Sequence[Expr], guard: Expr = ALWAYS) -> Expr:
    return intern("read", tensor.dtype, 1, (guard, *indices), tensor)


def checked(guard: Expr, index: Expr, size: Expr, failure: Failure) -> Expr:
    return intern("checked", INDEX, 1, (guard, index, size), failure)


def reads_in(roots: Iterable[Expr]) -> list[Expr]:
    return [node for node in postorder(roots) if node.op == "read"]


def guarded(root: Expr, condition: Expr) -> Expr:
    """An expression that touches memory only where the condition holds."""

    def rule(node: Expr) -> Expr:
        if node.op not in ("read", "checked"):
            return node
        guard, *rest = node.operands
        return intern(node.op, node.dtype, 1, (condition & guard, *rest), node.detail)

    return root if condition is ALWAYS else rewriter(rule)(root)
