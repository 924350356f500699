"""Takes vectors apart, for targets whose threads compute on scalars.

Afterwards no access has an `active` operand. The only vectors left are whole accesses to `wide`
buffers, which are aligned to their size, and the shuffles that take them apart and build them.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from contextlib import nullcontext
from functools import reduce
from operator import or_

from lanewise.ir import statements as s
from lanewise.ir.dtypes import INDEX, DType
from lanewise.ir.errors import ProgramError
from lanewise.ir.expressions import Expr, Var, constant, from_lanes, where
from lanewise.ir.memory import Buffer, access_of, address, load
from lanewise.ir.nodes import constant_lanes, postorder
from lanewise.ir.traversal import rebuild, with_blocks, with_expressions
from lanewise.ir.vectors import concatenate, lane
from lanewise.kernel.control import otherwise, when
from lanewise.kernel.trace import Variable, emit, let, tracing

Scalars = list[Expr]


def scalarize(block: s.Block, wide: Container[Buffer]) -> s.Block:
    return _Scalarizer(wide).block(block)


class _Scalarizer:
    def __init__(self, wide: Container[Buffer]) -> None:
        self.wide = wide
        self.names: dict[Expr, list[Var]] = {}  # The scalars that replace each vector variable.

    def block(self, block: s.Block) -> s.Block:
        with tracing() as trace:
            for statement in block:
                self.statement(statement)
        return trace.body

    def statement(self, statement: s.Statement) -> None:
        done: dict[Expr, Scalars] = {}
        match statement:
            case s.Let(var, value) if var.lanes > 1:
                values = self.scalars(value, done)
                self.names[var] = [Var(var.name, var.dtype, mutable=not var.pure) for _ in values]
                emit(*map(s.Let, self.names[var], values))
            case s.Assign(var, value) if var.lanes > 1:
                emit(*map(s.Assign, self.names[var], [*map(let, self.scalars(value, done))]))
            case s.Store(buffer, index, value, active):
                values = list(map(let, self.scalars(value, done)))
                limit = None if active is None else self.scalars(active, done)
                self.store(_Access(buffer, len(values), self.scalars(index, done), limit), values)
            case s.Prefetch():
                pass
            case _:
                scalar = with_expressions(statement, lambda node: self.scalars(node, done)[0])
                emit(with_blocks(scalar, self.block))

    def scalars(self, root: Expr, done: dict[Expr, Scalars]) -> Scalars:
        for node in postorder([root], done):
            done[node] = self.split(node, [done[operand] for operand in node.operands])
        return done[root]

    def split(self, node: Expr, operands: list[Scalars]) -> Scalars:
        """The lanes of one node, from the lanes of its operands."""
        match node.op:
            case "variable":
                return list(self.names.get(node, [node]))
            case "constant" | "vector" if node.lanes > 1:
                return [from_lanes(value) for value in constant_lanes(node)[:, None]]
            case "load":
                active = None if access_of(node)[1] is None else operands[1]
                return self.load(_Access(node.detail, node.lanes, operands[0], active))
            case "splat":
                return operands[0] * node.lanes
            case "shuffle":
                sources = [scalar for operand in operands for scalar in operand]
                return [sources[pick] for pick in node.detail]
            case "mask_bits":
                bits = (bit.astype(INDEX) << number for number, bit in enumerate(operands[0]))
                return [reduce(or_, bits)]
            case "view" if node.lanes > len(operands[0]):
                return _view_as_narrower(operands[0], node.dtype)
            case "view" if node.lanes < len(operands[0]):
                return _view_as_wider(operands[0], node.dtype)
            case "partition":
                return _partition(*operands)
            case "dot_add":
                return _dot_add(*operands)
            case "lookup" | "byte_sums":
                raise ProgramError(
                    f"this kernel uses {node.op}(), which needs a CPU's vectors: "
                    "build it for a CPU, or compute the result lane by lane"
                )
        # Any other operation is elementwise. A scalar operand serves every lane.
        return [
            rebuild(node, [operand[number % len(operand)] for operand in operands])
            for number in range(node.lanes)
        ]

    def load(self, access: _Access) -> Scalars:
        is_wide = access.buffer in self.wide and access.fits_one_instruction
        if access.active is None and not is_wide:
            return [load(access.buffer, place) for place in access.places]
        results = [Variable(constant(0, access.buffer.dtype), "loaded") for _ in access.places]
        if is_wide:
            with when(access.is_whole_and_aligned):
                vector = let(load(access.buffer, access.places[0], len(results)), "wide")
                for number, result in enumerate(results):
                    result.set(lane(vector, number))
        with otherwise() if is_wide else nullcontext():
            for number, place in access.active_lanes():
                results[number].set(load(access.buffer, place))
        return [result.get() for result in results]

    def store(self, access: _Access, values: Scalars) -> None:
        is_wide = access.buffer in self.wide and access.fits_one_instruction
        if is_wide:
            with when(access.is_whole_and_aligned):
                emit(s.Store(access.buffer, access.places[0], concatenate(values)))
        with otherwise() if is_wide else nullcontext():
            for number, place in access.active_lanes():
                emit(s.Store(access.buffer, place, values[number]))


def _view_as_narrower(values: Scalars, dtype: DType) -> Scalars:
    """Cuts each value into parts, lowest bits first."""
    wide = values[0].dtype
    words = [value.view(wide.unsigned) for value in values]
    parts = (word >> shift for word in words for shift in range(0, wide.bits, dtype.bits))
    return [part.astype(dtype.unsigned).view(dtype) for part in parts]


def _view_as_wider(values: Scalars, dtype: DType) -> Scalars:
    """Joins neighbouring values, the first in the lowest bits."""
    narrow = values[0].dtype
    count = dtype.bits // narrow.bits
    results = []
    for start in range(0, len(values), count):
        parts = [
            value.view(narrow.unsigned).astype(dtype.unsigned) << (number * narrow.bits)
            for number, value in enumerate(values[start : start + count])
        ]
        results.append(reduce(or_, parts).view(dtype))
    return results


def _dot_add(totals: Scalars, first: Scalars, second: Scalars) -> Scalars:
    dtype, count = totals[0].dtype, len(first) // len(totals)
    products = [a.astype(dtype) * b.astype(dtype) for a, b in zip(first, second, strict=True)]
    return [
        sum(products[number * count : (number + 1) * count], total)
        for number, total in enumerate(totals)
    ]


def _partition(values: Scalars, masks: Scalars) -> Scalars:
    """A chosen lane goes after the chosen ones before it. The others fill in from the end."""
    results, count = list(values), constant(0, DType.int32)
    for number, (value, mask) in enumerate(zip(values, masks, strict=True)):
        place = where(mask, count, count + (len(values) - 1 - number))
        results = [where(place == slot, value, result) for slot, result in enumerate(results)]
        count += mask.astype(count.dtype)
    return results


class _Access:
    """A vector load or store, with the index of each lane and whether it is active."""

    def __init__(self, buffer: Buffer, lanes: int, index: Scalars, active: Scalars | None) -> None:
        self.buffer, self.size = buffer, lanes * buffer.dtype.bytes
        index = list(map(let, index))
        is_consecutive = len(index) < lanes
        self.places = [index[0] + number for number in range(lanes)] if is_consecutive else index
        self.active = active and list(map(let, active))
        has_mask = active is not None and active[0].dtype is DType.bool
        if self.active and not has_mask:  # It is a count of lanes.
            self.active = [number < self.active[0] for number in range(lanes)]
        self.fits_one_instruction = (
            is_consecutive
            and not has_mask
            and self.size in (4, 8, 16)
            and buffer.dtype is not DType.bool
        )

    @property
    def is_whole_and_aligned(self) -> Expr:
        start = address(self.buffer) + self.places[0] * self.buffer.dtype.bytes
        return (start & (self.size - 1) == 0) & (self.active[-1] if self.active else True)

    def active_lanes(self) -> Iterator[tuple[int, Expr]]:
        """Each lane and its place, where that lane is active."""
        for number, place in enumerate(self.places):
            with when(self.active[number]) if self.active else nullcontext():
                yield number, place
