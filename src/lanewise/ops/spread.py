"""How a GPU's threads share many problems that each reduce along one axis."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.ir.dtypes import DType
from lanewise.kernel.reductions import Combine
from lanewise.kernel.trace import Group
from lanewise.kernel.views import Indices

_HELD_BYTES = 128  # In a thread's registers.
_THREAD_ELEMENTS = 16  # Of a long row.
_COALESCED = 32  # Neighbouring threads that should read neighbouring memory.
_STEPS = 16  # A part is long enough to give each of its threads this many loads.
_ENOUGH_BLOCKS = 4096  # With this many the GPU is full, and more parts gain nothing.
_MOST_PARTS = 1024


def power_of_two_above(value: int) -> int:
    """The smallest power of two that is at least `value`."""
    return 1 << (max(value, 1) - 1).bit_length()


class Spread(NamedTuple):
    """The shape of a grid whose threads reduce rows, or columns."""

    threads: int  # In a block.
    width: int  # Threads for one problem, or for one part of it.
    lanes: int  # Elements that a thread loads at once.
    held: int  # Chunks in a thread's registers. It is 0 if a problem is so long that it has parts.
    by_columns: bool

    @classmethod
    def of(cls, sizes: Sequence[int], source: DType, compute: DType, group: Group) -> Spread:
        """`sizes` are a layout's: (rows, length), or (outer, length, columns)."""
        by_columns, usual = len(sizes) == 3, group.usual
        lanes = 1 if by_columns else min(16 // source.bytes, 8, power_of_two_above(sizes[1]))
        chunks = power_of_two_above(-(-sizes[1] // lanes))
        if by_columns:
            problems_per_block = min(power_of_two_above(sizes[0] * sizes[2]), _COALESCED)
            width = max(min(chunks // 16, usual // problems_per_block), 1)
        else:
            most = 1 << (group.threads.bit_length() - 1)
            width = min(max(min(chunks, _COALESCED), chunks * lanes // _THREAD_ELEMENTS), most)
        if chunks // width * lanes * compute.bytes > _HELD_BYTES:
            return cls(usual, min(width, usual), lanes, 0, by_columns)
        return cls(max(usual, width), width, lanes, chunks // width, by_columns)

    @classmethod
    def for_passes(cls, length: int, group: Group) -> Spread:
        """For a kernel that goes along each row several times, and holds nothing."""
        lanes = min(power_of_two_above(length), 4)
        width = min(power_of_two_above(-(-length // lanes)), group.usual)
        return cls(max(width, group.usual // 2), width, lanes, 0, False)

    def resized(self, length: int, lanes: int, is_shared: bool, compute: DType) -> Spread:
        """With these lanes, and with one thread to a row unless rows are shared."""
        width = max(self.width, 2) if is_shared else 1
        held = power_of_two_above(-(-length // (lanes * width)))
        fits = held * lanes * compute.bytes <= _HELD_BYTES
        return self._replace(width=width, lanes=lanes, held=held if fits else 0)

    def __str__(self) -> str:
        how = (
            f"{self.held} chunks in the registers of each" if self.held else "in parts, then merged"
        )
        kind = "column" if self.by_columns else "row"
        return f"{'registers' if self.held else 'parts'}: {self.width} threads to a {kind}, {how}"

    def parts(self, problems: k.Expr, length: k.Expr) -> k.Expr:
        """How many parts to cut each problem into."""
        wanted = k.minimum(length // (self.width * self.lanes * _STEPS), _MOST_PARTS)
        needed = _ENOUGH_BLOCKS * self.threads // (problems * self.width)
        return k.let(k.maximum(k.minimum(wanted, needed), 1), "parts")

    def shares(
        self, outer: k.Expr, length: k.Expr, columns: k.Expr, parts: k.Expr | int = 1
    ) -> Iterator[Share]:
        """Start a grid, and yield the share of the thread that runs its body."""
        problems_per_block = self.threads // self.width
        blocks = (outer * columns + problems_per_block - 1) // problems_per_block * parts
        for block, thread in k.grid(blocks, self.threads):
            yield Share(self, block, thread, (outer, length, columns), parts)


class Share:
    """The row or column that one GPU thread works on, and its `rank` among that problem's threads.

    Surplus threads get the last problem, with `exists` false, so that they reach every barrier.
    """

    def __init__(
        self,
        plan: Spread,
        block: k.Expr,
        thread: k.Expr,
        sizes: Sequence[k.Expr],
        parts: k.Expr | int,
    ) -> None:
        outer, self.length, columns = sizes
        problems_per_block = plan.threads // plan.width
        self.plan, self.thread, self.part = plan, thread, block % parts
        # Neighbouring threads read neighbouring memory.
        if plan.by_columns:
            self.rank = thread // problems_per_block
            problem_in_block = thread % problems_per_block
        else:
            self.rank, problem_in_block = thread % plan.width, thread // plan.width
        number = block // parts * problems_per_block + problem_in_block
        self.exists = number < outer * columns
        self.problem = k.minimum(number, outer * columns - 1)
        self.outer, self.column = self.problem // columns, self.problem % columns
        self.step = plan.width * plan.lanes  # From one of this thread's chunks to the next.
        self.size = (self.length + parts * self.step - 1) // (parts * self.step) * self.step

    @property
    def leads(self) -> k.Expr:
        """Whether this is the thread that writes its problem's single result."""
        return self.exists & (self.rank == 0)

    def place(self, position: k.Expr) -> tuple[Indices, k.Chunk]:
        remaining = self.length - position
        if self.plan.by_columns:
            return (self.outer, position), k.chunk(self.column, 1, remaining)
        return (self.outer,), k.chunk(position, self.plan.lanes, remaining)

    def held(self) -> list[tuple[Indices, k.Chunk]]:
        """The chunks that this thread keeps in registers."""
        return [
            self.place(number * self.step + self.rank * self.plan.lanes)
            for number in range(self.plan.held)
        ]

    def places(self) -> Iterator[tuple[Indices, k.Chunk]]:
        """Loop over this thread's chunks of its part."""
        begin = self.part * self.size
        end = k.minimum((self.part + 1) * self.size, self.length)
        yield from map(self.place, k.loop(begin + self.rank * self.plan.lanes, end, self.step))

    def across(self, combine: Combine, value: k.Expr) -> k.Expr:
        """Reduce over the lanes of `value`, and then over the threads of this problem."""
        threads, width = self.plan.threads, self.plan.width
        stride = threads // width if self.plan.by_columns else 1
        partial = [k.across_lanes(combine, value)]
        (total,) = k.across_threads(
            lambda a, b: [combine(a[0], b[0])], partial, self.thread, threads, width, stride
        )
        return k.let(total)
