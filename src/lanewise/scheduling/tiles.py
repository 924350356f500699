"""The ways to put a reduction into vectors, and a model of their time in cycles."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from lanewise.codegen.targets import Target
from lanewise.scheduling.analysis import TensorAccess, Work
from lanewise.te.axes import Axis

_MOST_ROWS, _MOST_VECTORS = 14, 8
_LATENCY = 4  # Cycles before a total can take its next term.
_EDGE_COST = 1.5  # A tile that reaches past the tensor is guarded.
_LEAST_REUSE = 32  # The reads of each element that repay packing a consecutive operand.
_LONG_ROW_VECTORS = 64


class RegisterTile(NamedTuple):
    """Totals that stay in registers: vector lanes `across` one axis, and rows `down` another."""

    across: Axis
    width: int
    down: Axis | None
    rows: int

    def __str__(self) -> str:
        rows = f"{self.rows} of {self.down.name} by " if self.down is not None else ""
        return f"{rows}{self.width} of {self.across.name}"

    @property
    def sizes(self) -> dict[Axis, int]:
        return {**({} if self.down is None else {self.down: self.rows}), self.across: self.width}


class PartialTotals(NamedTuple):
    """Lanes lie along the last reduction axis, and are combined at the end."""

    width: int

    def __str__(self) -> str:
        return f"{self.width} partial totals"


class Scalar(NamedTuple):
    """One element at a time."""


Sketch = RegisterTile | PartialTotals | Scalar


class TileCosts:
    def __init__(self, work: Work, target: Target, *, can_add_stages: bool) -> None:
        self.work, self.registers, self.can_add_stages = work, target.registers, can_add_stages
        self.lanes = max(target.vector_bytes // work.bytes, 1)
        self.operations = max(work.arithmetic - 1, 1)  # A product and its sum are one.
        self._packed = {axis: self._worth_packing(axis) for axis in work.axes}

    def ranked(self, *, can_factor: bool) -> list[Sketch]:
        """The ways to vectorize the reduction, quickest first."""
        work = self.work
        step = max(self.operations / 2, len(work.accesses) / 2, _LATENCY / 2)
        cycles: dict[Sketch, float] = {Scalar(): work.elements * work.terms * step}
        if work.is_box:
            cycles.update(self._register_tiles())
        if can_factor and self.can_add_stages:
            cycles.update(self._partial_totals())
        return sorted(cycles, key=cycles.__getitem__)

    def packed(self, across: Axis) -> list[TensorAccess]:
        """The operands that are first copied into panels, with this axis innermost."""
        return self._packed[across]

    def _worth_packing(self, across: Axis) -> list[TensorAccess]:
        work, result = self.work, []
        if not self.can_add_stages or work.is_in_scan:
            return []
        for access in work.accesses:
            reuse = math.prod(work.extents[axis] for axis in work.axes if not access.uses(axis))
            is_alone = len(work.reads_of(access.tensor.op)) == 1
            # Windows that overlap along the lanes are compact already.
            moving = (axis for axis in work.reduce_axes if work.extents[axis] > 1)
            if access.is_consecutive(across) and any(map(access.is_consecutive, moving)):
                continue
            least = _LEAST_REUSE if access.is_consecutive(across) else 2
            number = access.follows(across)
            is_plain = number is not None and access.indices[number].constant == 0
            if is_alone and is_plain and reuse >= least:
                result.append(access)
        return result

    def _register_tiles(self) -> Iterator[tuple[RegisterTile, float]]:
        work, lanes = self.work, self.lanes
        long_axes = [axis for axis in work.axes if work.extents[axis] > 1]
        for across in long_axes:
            for vectors in range(1, min(-(-work.extents[across] // lanes), _MOST_VECTORS) + 1):
                width = vectors * lanes
                if work.is_fixed(across):
                    width = min(width, work.extents[across])
                yield from self._with_rows(across, width, None, range(1, 2))
                # A step of several operations needs registers for what lies between them.
                spare = 2 + min(2 * (self.operations - 1), self.registers // 8)
                most = min(
                    (self.registers - vectors - spare) // vectors // work.op.num_outputs, _MOST_ROWS
                )
                for down in reversed(long_axes):
                    # Rows pay only if they share a load.
                    if down is not across and not all(
                        access.uses(down) for access in work.accesses
                    ):
                        tallest = min(most, work.extents[down])
                        rows = range(max(tallest // 2, 2), tallest + 1)
                        yield from self._with_rows(across, width, down, rows)

    def _with_rows(
        self, across: Axis, width: int, down: Axis | None, counts: range
    ) -> Iterator[tuple[RegisterTile, float]]:
        work, lanes, vectors = self.work, self.lanes, -(-width // self.lanes)
        shared = separate = packing = 0.0  # The first two count the loads of one step.
        for access in work.accesses:
            is_packed = any(access is other for other in self.packed(across))
            spread = 1 if access.is_consecutive(across) else 2 * lanes
            # A vector that was not packed may lie across two cache lines.
            loads = vectors * (1 if is_packed else spread + 1) if access.uses(across) else 1
            if down is not None and access.uses(down):
                separate += loads
            else:
                shared += loads
            if is_packed:
                extents = {axis.variable: extent for axis, extent in work.extents.items()}
                packing += access.footprint(extents) * spread / lanes
        store = 2 if across is work.axes[-1] else 3 * lanes
        for rows in counts:
            tile, traffic = RegisterTile(across, width, down, rows), shared + rows * separate
            step = max(rows * vectors * self.operations / 2, traffic / 2, _LATENCY) + traffic / 6
            tiles: float = work.elements
            for axis, size in tile.sizes.items():
                whole, rest = divmod(work.extents[axis], size)
                tiles *= (whole + _EDGE_COST * bool(rest)) / work.extents[axis]
            yield tile, tiles * (work.terms * step + rows * vectors * store) + packing

    def _partial_totals(self) -> Iterator[tuple[PartialTotals, float]]:
        work, lanes, along = self.work, self.lanes, self.work.reduce_axes[-1]
        loads = sum(
            2 * lanes if access.uses(along) and not access.is_consecutive(along) else 1
            for access in work.accesses
        )
        for vectors in (1, 4) if work.extents[along] >= _LONG_ROW_VECTORS * lanes // 4 else (1,):
            steps = work.terms // work.extents[along] * -(-work.extents[along] // (vectors * lanes))
            step = max(vectors * self.operations / 2, vectors * loads, _LATENCY)
            yield PartialTotals(vectors * lanes), work.elements * (steps * step + vectors * lanes)
