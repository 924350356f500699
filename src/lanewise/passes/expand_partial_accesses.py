"""Lowers accesses with an `active` operand.

Afterwards every `active` is a vector mask. Where the target has no masked instruction, "the
first n lanes" becomes one plain access for each bit of n, rather than a branch for each lane.
"""

from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Expr, constant, where
from lanewise.ir.memory import Buffer, access_of, active_mask, load
from lanewise.ir.statements import Allocate, Block, Statement, Store
from lanewise.ir.traversal import rewrite_statements, rewriter, walk, with_expressions
from lanewise.ir.vectors import shuffle
from lanewise.kernel.control import otherwise, when
from lanewise.kernel.trace import Variable, emit, let, tracing
from lanewise.passes.capabilities import Capabilities


def expand_partial_accesses(block: Block, capabilities: Capabilities) -> Block:
    own = {each.buffer: each.size.detail for each in walk(block) if isinstance(each, Allocate)}

    def has_room(buffer: Buffer, index: Expr, lanes: int) -> bool:
        """Then a whole access will do, which lets a small buffer become registers."""
        return (
            index.op == "constant"
            and index.lanes == 1
            and 0 <= index.detail <= own.get(buffer, 0) - lanes
        )

    def expand_load(node: Expr) -> Expr:
        if node.op != "load":
            return node
        (index, active), buffer, lanes = access_of(node), node.detail, node.lanes
        if active is None:
            return node
        if has_room(buffer, index, lanes):
            whole = load(buffer, index, lanes)
            return where(
                active_mask(active, lanes, buffer.dtype.bits), whole, constant(0, buffer.dtype)
            )
        if lanes > 1 and _stays_masked(buffer, index, active, capabilities.masked_load_bits):
            return load(buffer, index, lanes, active_mask(active, lanes, buffer.dtype.bits))
        return _load_in_pieces(buffer, let(index), lanes, let(active))

    def rule(statement: Statement) -> Block:
        expand = rewriter(expand_load)
        with tracing() as trace:
            match with_expressions(statement, lambda root: root if root.pure else expand(root)):
                case Store(buffer, index, value, active) if active is not None and has_room(
                    buffer, index, value.lanes
                ):
                    mask = active_mask(active, value.lanes, buffer.dtype.bits)
                    emit(Store(buffer, index, where(mask, value, load(buffer, index, value.lanes))))
                case Store(buffer, index, value, active) if active is not None:
                    widths = capabilities.masked_store_bits
                    if value.lanes > 1 and _stays_masked(buffer, index, active, widths):
                        mask = active_mask(active, value.lanes, buffer.dtype.bits)
                        emit(Store(buffer, index, value, mask))
                    else:
                        _store_in_pieces(buffer, let(index), let(value), let(active))
                case other:
                    emit(other)
        return trace.body

    return rewrite_statements(block, rule)


def _stays_masked(buffer: Buffer, index: Expr, active: Expr, widths: tuple[int, ...]) -> bool:
    return active.dtype is DType.bool or index.lanes > 1 or buffer.dtype.bits in widths


def _is_whole(active: Expr, lanes: int) -> Expr:
    return active if active.dtype is DType.bool else active >= lanes


def _piece_sizes(lanes: int) -> list[int]:
    return [1 << bit for bit in range((lanes - 1).bit_length())]


def _load_in_pieces(buffer: Buffer, index: Expr, lanes: int, active: Expr) -> Expr:
    """Start at the last piece, and push each earlier one in from below."""
    result = Variable(constant(0, buffer.dtype, lanes), "partial")
    with when(_is_whole(active, lanes)):
        result.set(load(buffer, index, lanes))
    if lanes > 1:
        with otherwise(), when(active > 0):
            for size in _piece_sizes(lanes):
                with when(active & size != 0):
                    piece = load(buffer, index + (active & -2 * size), size)
                    result.set(shuffle([piece, result.get()], range(lanes)))
    return result.get()


def _store_in_pieces(buffer: Buffer, index: Expr, value: Expr, active: Expr) -> None:
    lanes = value.lanes
    with when(_is_whole(active, lanes)):
        emit(Store(buffer, index, value))
    if lanes > 1:
        with otherwise(), when(active > 0):
            remaining = Variable(value, "remaining")
            for size in reversed(_piece_sizes(lanes)):
                with when(active & size != 0):
                    rest = remaining.get()
                    emit(Store(buffer, index + (active & -2 * size), shuffle([rest], range(size))))
                    remaining.set(shuffle([rest], [(lane + size) % lanes for lane in range(lanes)]))
