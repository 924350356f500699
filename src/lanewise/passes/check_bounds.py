"""Puts a check before every access to a buffer of known size, and before every loop's step."""

from operator import and_

from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Expr, as_index, is_constant, minimum
from lanewise.ir.memory import Buffer, access_of, active_mask
from lanewise.ir.nodes import postorder
from lanewise.ir.statements import Block, Check, Failure, For, Statement, Store
from lanewise.ir.traversal import expressions_of, rewrite_statements
from lanewise.ir.vectors import iota
from lanewise.kernel.reductions import across_lanes


def check_bounds(block: Block) -> Block:
    def rule(statement: Statement) -> list[Statement]:
        # Operands come first, so an index that is itself loaded is checked before it is used.
        loads = [node for node in postorder(expressions_of(statement)) if node.op == "load"]
        checks = [_check(node.detail, node.lanes, *access_of(node)) for node in loads]
        if isinstance(statement, Store):
            lanes = statement.value.lanes
            checks.append(_check(statement.buffer, lanes, statement.index, statement.active))
        if isinstance(statement, For):
            checks.append(
                Check(statement.step > 0, Failure("ValueError", "a step must be positive"))
            )
        needed = [check for check in checks if check and not is_constant(check.condition, 1)]
        return [*needed, statement]

    return rewrite_statements(block, rule)


def _check(buffer: Buffer, lanes: int, index: Expr, active: Expr | None) -> Check | None:
    if buffer.shape is None:
        return None
    condition = inside_bounds(buffer.size, lanes, index, active)
    return Check(condition, Failure("IndexError", f"an index is outside {buffer.name!r}"))


def inside_bounds(size: Expr, lanes: int, index: Expr, active: Expr | None) -> Expr:
    """Whether each active lane of an access is in [0, size)."""
    if index.lanes > 1 or (active is not None and active.dtype is DType.bool):
        positions = index if index.lanes == lanes else index + iota(lanes)
        inside = (positions >= 0) & (positions < size)
        return across_lanes(and_, inside | ~active_mask(active, lanes, 64))
    count = as_index(lanes) if active is None else minimum(active, lanes)
    return (count <= 0) | (index >= 0) & (index <= size - count)
