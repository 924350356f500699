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
_COALESCED = 32  # Neighbouring threads that should read neighbouring memory.
_STEPS, _ENOUGH_BLOCKS, _MOST_PARTS = 16, 4096, 1024


def power_of_two_above(value: int) -> int:
    return 1 << (max(value, 1) - 1).bit_length()


class Spread(NamedTuple):
    threads: int  # In a block.
    width: int  # Threads for one problem, or for one part of it.
    lanes: int  # Elements that a thread loads at once.
    held: int  # Chunks that it holds. With 0 the problem is longer, and is cut into parts.
    by_columns: bool

    @classmethod
    def of(cls, sizes: Sequence[int], source: DType, compute: DType, group: Group) -> Spread:
        """`sizes` are a layout's."""
        by_columns, usual = len(sizes) == 3, group.usual
        lanes = 1 if by_columns else min(16 // source.bytes, 8, power_of_two_above(sizes[1]))
        chunks = power_of_two_above(-(-sizes[1] // lanes))
        if by_columns:
            abreast = min(power_of_two_above(sizes[0] * sizes[2]), _COALESCED)
            width = max(min(chunks // 16, usual // abreast), 1)
        else:
            most = 1 << group.threads.bit_length() - 1
            width = min(max(min(chunks, _COALESCED), chunks * lanes // 16), most)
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
        return self._replace(width=width, lanes=lanes, held=held * fits)

    def __str__(self) -> str:
        how = (
            f"{self.held} chunks in the registers of each" if self.held else "in parts, then merged"
        )
        kind = "column" if self.by_columns else "row"
        return f"{'registers' if self.held else 'parts'}: {self.width} threads to a {kind}, {how}"

    def parts(self, problems: k.Expr, length: k.Expr) -> k.Expr:
        wanted = k.minimum(length // (self.width * self.lanes * _STEPS), _MOST_PARTS)
        needed = _ENOUGH_BLOCKS * self.threads // (problems * self.width)
        return k.let(k.maximum(k.minimum(wanted, needed), 1), "parts")

    def shares(
        self, outer: k.Expr, length: k.Expr, columns: k.Expr, parts: k.Expr | int = 1
    ) -> Iterator[Share]:
        """A grid."""
        abreast = self.threads // self.width
        for block, thread in k.grid(
            (outer * columns + abreast - 1) // abreast * parts, self.threads
        ):
            yield Share(self, block, thread, (outer, length, columns), parts)


class Share:
    """One thread's. Past the last problem it repeats that one, and does not `exist`."""

    def __init__(
        self,
        plan: Spread,
        block: k.Expr,
        thread: k.Expr,
        sizes: Sequence[k.Expr],
        parts: k.Expr | int,
    ) -> None:
        (outer, self.length, columns), abreast = sizes, plan.threads // plan.width
        self.plan, self.thread, self.part = plan, thread, block % parts
        self.rank = thread // abreast if plan.by_columns else thread % plan.width
        number = block // parts * abreast + (
            thread % abreast if plan.by_columns else thread // plan.width
        )
        self.exists, self.problem = number < outer * columns, k.minimum(number, outer * columns - 1)
        self.outer, self.column = self.problem // columns, self.problem % columns
        self.step = plan.width * plan.lanes
        self.size = (self.length + parts * self.step - 1) // (parts * self.step) * self.step

    @property
    def leads(self) -> k.Expr:
        return self.exists & (self.rank == 0)

    def place(self, position: k.Expr) -> tuple[Indices, k.Chunk]:
        left = self.length - position
        if self.plan.by_columns:
            return (self.outer, position), k.chunk(self.column, 1, left)
        return (self.outer,), k.chunk(position, self.plan.lanes, left)

    def held(self) -> list[tuple[Indices, k.Chunk]]:
        return [
            self.place(at * self.step + self.rank * self.plan.lanes) for at in range(self.plan.held)
        ]

    def places(self) -> Iterator[tuple[Indices, k.Chunk]]:
        """A loop over its chunks of its part."""
        begin, end = self.part * self.size, k.minimum((self.part + 1) * self.size, self.length)
        yield from map(self.place, k.loop(begin + self.rank * self.plan.lanes, end, self.step))

    def across(self, combine: Combine, value: k.Expr) -> k.Expr:
        """Over the lanes, and over the threads of its problem."""
        threads, width, *_ = self.plan
        stride = threads // width if self.plan.by_columns else 1
        own = [k.across_lanes(combine, value)]
        (total,) = k.across_threads(
            lambda a, b: [combine(a[0], b[0])], own, self.thread, threads, width, stride
        )
        return k.let(total)
