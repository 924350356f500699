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
    allocations = (statement for statement in walk(block) if isinstance(statement, Allocate))
    local_sizes = {allocation.buffer: allocation.size.detail for allocation in allocations}

    def is_inside_local(buffer: Buffer, index: Expr, lanes: int) -> bool:
        """Whether the whole vector is inside a local buffer.

        A plain access will then do, which lets LLVM keep a small buffer in registers.
        """
        return (
            index.op == "constant"
            and index.lanes == 1
            and 0 <= index.detail <= local_sizes.get(buffer, 0) - lanes
        )

    def expand_load(node: Expr) -> Expr:
        if node.op != "load":
            return node
        index, active = access_of(node)
        buffer, lanes = node.detail, node.lanes
        if active is None:
            return node
        if is_inside_local(buffer, index, lanes):
            whole = load(buffer, index, lanes)
            return where(
                active_mask(active, lanes, buffer.dtype.bits), whole, constant(0, buffer.dtype)
            )
        if lanes > 1 and _stays_masked(buffer, index, active, capabilities.masked_load_bits):
            return load(buffer, index, lanes, active_mask(active, lanes, buffer.dtype.bits))
        return _load_in_pieces(buffer, let(index), lanes, let(active))

    def emit_partial_store(buffer: Buffer, index: Expr, value: Expr, active: Expr) -> None:
        lanes = value.lanes
        if is_inside_local(buffer, index, lanes):
            mask = active_mask(active, lanes, buffer.dtype.bits)
            emit(Store(buffer, index, where(mask, value, load(buffer, index, lanes))))
        elif lanes > 1 and _stays_masked(buffer, index, active, capabilities.masked_store_bits):
            emit(Store(buffer, index, value, active_mask(active, lanes, buffer.dtype.bits)))
        else:
            _store_in_pieces(buffer, let(index), let(value), let(active))

    def rule(statement: Statement) -> Block:
        expand = rewriter(expand_load)
        with tracing() as trace:
            match with_expressions(statement, lambda root: root if root.pure else expand(root)):
                case Store(buffer, index, value, active) if active is not None:
                    emit_partial_store(buffer, index, value, active)
                case other:
                    emit(other)
        return trace.body

    return rewrite_statements(block, rule)


def _stays_masked(buffer: Buffer, index: Expr, active: Expr, widths: tuple[int, ...]) -> bool:
    """Whether the access is left to LLVM: it has a mask, it gathers, or the target can mask it."""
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
