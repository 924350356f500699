"""The arrays that an intrinsic's kernels work on: tiles of larger tensors, in place."""

from __future__ import annotations

from lanewise.ir.expressions import Expr, Var, as_index
from lanewise.ir.memory import Buffer
from lanewise.ir.ranges import Ranges
from lanewise.ir.statements import Block, Check, Failure, For, Prefetch, Statement
from lanewise.ir.traversal import with_blocks
from lanewise.kernel.arrays import Array, Key
from lanewise.kernel.control import Chunk
from lanewise.kernel.trace import emit
from lanewise.passes.check_bounds import inside_bounds
from lanewise.te.tensors import Tensor


class IntrinsicTile(Array):
    """A tile, as an array whose rows are consecutive elements.

    Its `origin` in the buffer, and the `strides` of its other dimensions, are variables. Each use
    of the intrinsic gives them values.
    """

    def __init__(self, tensor: Tensor) -> None:
        super().__init__(Buffer(tensor.name, tensor.dtype))
        self.tensor, self.origin = tensor, Var(f"{tensor.name}.origin")
        self.strides = [Var(f"{tensor.name}.stride") for _ in tensor.sizes[:-1]]

    @property
    def shape(self) -> tuple[Expr, ...]:
        return self.tensor.sizes

    def prefetch(self, key: Key, *, write: bool = False, is_distant: bool = False) -> None:
        emit(Prefetch(self.buffer, self._access(self._chunks(key)).start, write, is_distant))

    def _locate(self, key: Key) -> Chunk:
        chunks = self._chunks(key)
        access = self._access(chunks)
        # Each dimension is checked, since past the end of a row lies the rest of the tensor.
        failure = Failure("IndexError", f"an index is outside {self.buffer.name!r}")
        for chunk, size in zip(chunks, self.shape, strict=True):
            if chunk.lanes == access.lanes:
                inside = inside_bounds(size, chunk.lanes, chunk.start, access.active)
            else:
                inside = inside_bounds(size, 1, chunk.start, None)
                if access.active is not None:
                    inside |= access.active <= 0
            emit(Check(inside, failure))
        return access

    def _chunks(self, key: Key) -> list[Chunk]:
        """The index in each dimension, as a chunk."""
        return [
            index if isinstance(index, Chunk) else Chunk(as_index(index), as_index(index).lanes)
            for index in self._indices(key)
        ]

    def _access(self, chunks: list[Chunk]) -> Chunk:
        """The elements that these indices reach, as a chunk of the flat buffer."""
        row: Expr = self.origin
        for chunk, stride in zip(chunks[:-1], self.strides, strict=True):
            row += chunk.start * stride
        if not chunks:
            return Chunk(row, 1)
        last = chunks[-1]
        start = row + (last.positions if row.lanes > 1 and last.lanes > 1 else last.start)
        return Chunk(start, max(last.lanes, start.lanes), last.active)


def without_bounds_checks(block: Block, ranges: Ranges | None) -> Block:
    """Drop the checks of indices that `ranges` proves, or all of them if it is None."""
    kept: list[Statement] = []
    for statement in block:
        if isinstance(statement, Check) and statement.failure.exception == "IndexError":
            if ranges is not None and not _always_holds(statement.condition, ranges):
                kept.append(statement)
            continue
        inner = ranges
        if ranges is not None and isinstance(statement, For):
            begin, step = statement.begin, statement.step
            last = begin + (statement.end - begin - 1) // step * step
            if last.pure:
                inner = ranges.inside({statement.var: (begin, last)})
        kept.append(_pruned(statement, inner))
    return tuple(kept)


def _pruned(statement: Statement, ranges: Ranges | None) -> Statement:
    pruned: Statement = with_blocks(statement, lambda body: without_bounds_checks(body, ranges))
    return pruned


def _always_holds(condition: Expr, ranges: Ranges) -> bool:
    cases = condition.operands if condition.op == "or" else (condition,)
    return condition.pure and any(map(ranges.proves, cases))
