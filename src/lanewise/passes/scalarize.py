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
        self.wide, self.names = wide, dict[Expr, list[Var]]()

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
                return [[each for own in operands for each in own][pick] for pick in node.detail]
            case "mask_bits":
                return [
                    reduce(or_, (bit.astype(INDEX) << at for at, bit in enumerate(operands[0])))
                ]
            case "view" if node.lanes == len(operands[0]):
                pass
            case "view" if node.lanes > len(operands[0]):
                bits, wide = node.dtype.bits, node.operands[0].dtype
                words = [each.view(wide.unsigned) for each in operands[0]]
                parts = (word >> at for word in words for at in range(0, wide.bits, bits))
                return [each.astype(node.dtype.unsigned).view(node.dtype) for each in parts]
            case "view":
                narrow, count = node.operands[0].dtype, len(operands[0]) // node.lanes
                parts = (
                    each.view(narrow.unsigned).astype(node.dtype.unsigned)
                    << at % count * narrow.bits
                    for at, each in enumerate(operands[0])
                )
                return [
                    reduce(or_, own).view(node.dtype) for own in zip(*[parts] * count, strict=True)
                ]
            case "partition":
                return _partition(*operands)
            case "dot_add":
                totals, count = operands[0], len(operands[1]) // node.lanes
                pairs = zip(operands[1], operands[2], strict=True)
                products = [a.astype(node.dtype) * b.astype(node.dtype) for a, b in pairs]
                return [sum(products[n * count :][:count], x) for n, x in enumerate(totals)]
            case "lookup" | "byte_sums":
                raise ProgramError(f"{node.op} across lanes needs a CPU's vectors")
        lanes = ([own[at % len(own)] for own in operands] for at in range(node.lanes))
        return [rebuild(node, each) for each in lanes]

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
            for number, place in access.each():
                results[number].set(load(access.buffer, place))
        return [result.get() for result in results]

    def store(self, access: _Access, values: Scalars) -> None:
        if is_wide := access.buffer in self.wide and access.fits_one_instruction:
            with when(access.is_whole_and_aligned):
                emit(s.Store(access.buffer, access.places[0], concatenate(values)))
        with otherwise() if is_wide else nullcontext():
            for number, place in access.each():
                emit(s.Store(access.buffer, place, values[number]))


def _partition(values: Scalars, masks: Scalars) -> Scalars:
    """A chosen lane goes after the chosen ones before it. The others fill in from the end."""
    results, count = list(values), constant(0, DType.int32)
    for number, (value, mask) in enumerate(zip(values, masks, strict=True)):
        place = where(mask, count, count + (len(values) - 1 - number))
        results = [where(place == slot, value, result) for slot, result in enumerate(results)]
        count += mask.astype(count.dtype)
    return results


class _Access:
    def __init__(self, buffer: Buffer, lanes: int, index: Scalars, active: Scalars | None) -> None:
        self.buffer, self.size, index = buffer, lanes * buffer.dtype.bytes, list(map(let, index))
        self.places = index if len(index) == lanes else [index[0] + at for at in range(lanes)]
        self.active = active and list(map(let, active))
        counts = not active or active[0].dtype is not DType.bool
        if self.active and counts:
            self.active = [at < self.active[0] for at in range(lanes)]
        self.fits_one_instruction = (
            len(index) < lanes
            and counts
            and self.size in (4, 8, 16)
            and buffer.dtype.kind != "bool"
        )

    @property
    def is_whole_and_aligned(self) -> Expr:
        start = address(self.buffer) + self.places[0] * self.buffer.dtype.bytes
        return (start & self.size - 1 == 0) & (self.active[-1] if self.active else True)

    def each(self) -> Iterator[tuple[int, Expr]]:
        """Each lane and its place, where that lane is active."""
        for number, place in enumerate(self.places):
            with when(self.active[number]) if self.active else nullcontext():
                yield number, place
