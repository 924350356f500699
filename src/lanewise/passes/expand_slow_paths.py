"""Expands the operations that branch to a slow path for rare operands.

It takes and gives a block whose values are placed. So each such operation is already a statement,
outside the loops that it ignores, and its branch goes there.
"""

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
    return isinstance(statement, Let) and statement.value.op in (*_CIRCULAR, *_BINARY)


def _expand(block: Block, outer_angles: dict[Expr, ReducedAngle], is_fused: bool) -> Block:
    angles = dict(outer_angles)  # The sine and cosine of one angle share its reduction.
    with tracing() as trace:
        for statement in block:
            if not (isinstance(statement, Let) and _has_slow_path(statement)):
                emit(with_blocks(statement, lambda inner: _expand(inner, angles, is_fused)))
                continue
            name, operands = statement.value.op, [*map(let, statement.value.operands)]
            if name in _BINARY:
                emit(Let(statement.var, _BINARY[name](operands[0], operands[1], is_fused)))
                continue
            (x,) = operands
            if x not in angles:
                angles[x] = reduce_angle(x, is_fused)
            emit(Let(statement.var, _CIRCULAR[name](x, angles[x])))
    return trace.body
