"""Chooses the algorithm. The thread count has no say, so it cannot change a result."""

from __future__ import annotations

from enum import StrEnum
from typing import NamedTuple

from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ops.launch import FEW_ROWS, described
from lanewise.ops.layout import Layout

MOST_VECTORS = 16
PIPELINED_BYTES = 256 << 10  # The longest row that is pipelined.
UNSHARED_BYTES = 32 << 10  # The same when rows are few. Threads share the blocks of a longer one.
SCRATCH_BYTES = 1 << 20  # The longest row whose exponentials may wait in scratch memory.
LONGEST_STRIP = 64  # Longer columns go in panels.
MOST_FOLDED_COLUMNS = 24
SHORTEST_TABLE, LONGEST_TABLE = 256, 2**15  # The lengths of row that the table kernel takes.


class SoftmaxAlgorithm(StrEnum):
    transposed = "rows are transposed in registers, one to a lane"
    registers = "several rows at a time stay in registers"
    pipelined = "one loop stores a row, exponentiates the next and loads the one after"
    blocks = "each block of a row has its own maximum and sum, which are merged"
    strips = "lanes lie across the columns, and consecutive strips overlap"
    panels = "lanes lie across the columns, in three passes down each panel"
    table = "exponentials and results are looked up by byte permutes"


class SoftmaxPlan(NamedTuple):
    algorithm: SoftmaxAlgorithm
    length: int = 0  # Set if the kernel is specialised to one length.
    vectors: int = 0  # How many the kernel handles at a time, of one problem or of neighbours.
    rows: int = 0  # How many stay in registers together.
    keeps_exponentials: bool = False  # Otherwise they are computed twice.
    folds: bool = False  # Several positions of a few columns share a vector.

    @property
    def streams(self) -> bool:
        """Whether it goes through memory in order, and so gains by prefetching."""
        return self.algorithm in (
            SoftmaxAlgorithm.registers,
            SoftmaxAlgorithm.pipelined,
            SoftmaxAlgorithm.blocks,
            SoftmaxAlgorithm.strips,
        )

    def __str__(self) -> str:
        return described(self)


class Needs(NamedTuple):
    """What the choice depends on, beside the layout and the target."""

    compute: DType
    uses_exponentials: bool  # The result is made from them, as softmax's is.
    exact_output: bool  # The output can hold them between passes, without rounding.
    bytewise: bool  # The source and the result have 8 bits, and beta is positive.
    integer_keys: bool  # There is then no key, such as -inf, to stand for a missing element.
    joins_rows: bool  # A chunk may run on into the next row, where that follows in memory.


def choose(layout: Layout, sizes: list[int], needs: Needs, target: Target) -> SoftmaxPlan:
    """`sizes` are the layout's, with typical values for any that are open."""
    if len(sizes) == 3:
        return _for_columns(layout, sizes, needs, target)
    rows, length = sizes
    lanes = target.vector_bytes // needs.compute.bytes
    vectors = max(-(-length // lanes), 1)
    row_bytes = length * needs.compute.bytes
    if needs.bytewise and target.has("avx512vbmi") and SHORTEST_TABLE <= length <= LONGEST_TABLE:
        return SoftmaxPlan(SoftmaxAlgorithm.table)
    if needs.joins_rows and layout.is_dense and 0 < length < max(2 * lanes, 16):
        return SoftmaxPlan(
            SoftmaxAlgorithm.transposed, length, vectors=2 if length * lanes <= 96 else 1
        )
    # Each access to a row with gaps is a loop, so a kernel for such rows has few.
    gapless = all(layout.structure.contiguous) and layout.structure.runs[1] == 1
    if vectors <= (MOST_VECTORS if gapless else 2):
        together = _power_of_two(min(2 * MOST_VECTORS // vectors, lanes, 8)) if gapless else 1
        return SoftmaxPlan(SoftmaxAlgorithm.registers, vectors=vectors, rows=together)
    if row_bytes <= (PIPELINED_BYTES if rows >= FEW_ROWS else UNSHARED_BYTES):
        return SoftmaxPlan(SoftmaxAlgorithm.pipelined, vectors=4)
    has_room = needs.exact_output or row_bytes <= SCRATCH_BYTES
    return SoftmaxPlan(
        SoftmaxAlgorithm.blocks, vectors=4, keeps_exponentials=needs.uses_exponentials and has_room
    )


def _for_columns(layout: Layout, sizes: list[int], needs: Needs, target: Target) -> SoftmaxPlan:
    _, length, columns = sizes
    vectors = _power_of_two(min(-(-columns * needs.compute.bytes // target.vector_bytes), 4))
    if length <= LONGEST_STRIP:
        return SoftmaxPlan(SoftmaxAlgorithm.strips, vectors=vectors)
    keeps_exponentials = needs.uses_exponentials and needs.exact_output
    if (
        needs.joins_rows
        and layout.is_dense
        and columns <= MOST_FOLDED_COLUMNS
        and not needs.integer_keys
    ):
        return SoftmaxPlan(
            SoftmaxAlgorithm.panels, vectors=2, keeps_exponentials=keeps_exponentials, folds=True
        )
    return SoftmaxPlan(
        SoftmaxAlgorithm.panels, vectors=vectors, keeps_exponentials=keeps_exponentials
    )


def _power_of_two(limit: int) -> int:
    """The largest power of two that is at most `limit`, or else 1."""
    return 1 << (max(limit, 1).bit_length() - 1)
