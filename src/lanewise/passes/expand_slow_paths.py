"""Expands the operations that branch to a slow path for rare operands.

It takes and gives a block whose values are placed. So each such operation is already a statement,
outside the loops that it ignores, and its branch goes there.
"""

from lanewise import kernel as k
from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Expr
from lanewise.ir.statements import Block, Let, Statement
from lanewise.ir.traversal import walk, with_blocks
from lanewise.kernel import powers, remainders, trigonometric
from lanewise.kernel.angles import ReducedAngle, reduce_angle
from lanewise.kernel.trace import emit, let, tracing
from lanewise.passes.capabilities import Capabilities
from lanewise.passes.place_values import place_values

_CIRCULAR = {"sin": trigonometric.sin, "cos": trigonometric.cos, "tan": trigonometric.tan}
_BINARY = {"pow": powers.power, "fmod": remainders.fmod}


def expand_slow_paths(block: Block, capabilities: Capabilities) -> Block:
    if not any(map(_has_slow_path, walk(block))):
        return block
    return place_values(_expand(block, {}, capabilities.fused_multiply_add))


def _has_slow_path(statement: Statement) -> bool:
    return isinstance(statement, Let) and statement.value.op in (*_CIRCULAR, *_BINARY, "seldom")


def _expand(block: Block, outer_angles: dict[Expr, ReducedAngle], is_fused: bool) -> Block:
    angles = dict(outer_angles)  # The sine and cosine of one angle share its reduction.
    casts: dict[Expr, Expr] = {
        statement.var: statement.value.operands[0]
        for statement in block
        if isinstance(statement, Let) and statement.value.op == "cast"
    }
    with tracing() as trace:
        for statement in block:
            if not (isinstance(statement, Let) and _has_slow_path(statement)):
                emit(with_blocks(statement, lambda inner: _expand(inner, angles, is_fused)))
                continue
            name, operands = statement.value.op, [*map(let, statement.value.operands)]
            if name == "seldom":
                flag, rare, usual = operands
                # A flag that was made from a mask is tested as that mask, which saves two steps.
                is_mask = flag in casts and casts[flag].dtype is DType.bool
                emit(
                    Let(statement.var, _seldom(casts[flag] if is_mask else flag != 0, rare, usual))
                )
                continue
            if name in _BINARY:
                emit(Let(statement.var, _BINARY[name](operands[0], operands[1], is_fused)))
                continue
            (x,) = operands
            if x not in angles:
                angles[x] = reduce_angle(x, is_fused)
            emit(Let(statement.var, _CIRCULAR[name](x, angles[x])))
    return trace.body


def _seldom(is_rare: Expr, rare: Expr, usual: Expr) -> Expr:
    """The back end's compiler moves whatever only `rare` needs into the branch."""
    result = k.Variable(usual, "result")
    with k.when(k.any_lane(is_rare) if is_rare.lanes > 1 else is_rare):
        result.set(k.where(is_rare, rare, usual))
    return result.get()
