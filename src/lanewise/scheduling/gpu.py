"""Schedules for a GPU: a thread for each element, a block for each row, or shared tiles."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from lanewise.codegen.targets import Target
from lanewise.scheduling.analysis import TensorAccess, Work
from lanewise.scheduling.script import Script, tensor_of
from lanewise.scheduling.stages import Computation
from lanewise.te.axes import Axis
from lanewise.te.stages import Stage

_THREADS = 256  # In a block.
_SIDE = 16  # Threads along one side of a square block.
_LONG_ROW = 32
_LEAST_TILED_TERMS = 16
_MEASURED_TILINGS = 24


class _Tiling(NamedTuple):
    down: Axis
    across: Axis
    rows: int  # Each thread computes `rows` by `columns` elements.
    columns: int
    terms: int  # Steps of the first reduction axis that are staged at once.

    def __str__(self) -> str:
        rows, columns = f"{self.rows} of {self.down.name}", f"{self.columns} of {self.across.name}"
        return f"{rows} by {columns} by {self.terms}"


def schedule_for_gpu(script: Script, target: Target, unscheduled: dict[Stage, Computation]) -> None:
    assert target.group is not None
    for computation in unscheduled.values():
        if tiling := _tiling(computation, target.group.shared_bytes):
            _in_tiles(script, computation, tiling)
        else:
            _by_elements(script, computation)


def _by_elements(script: Script, computation: Computation) -> None:
    """A long reduction along rows gets a block for each, so that its threads read side by side."""
    stage, work = computation.stage, computation.work
    axes, terms = script.axes(stage)
    threads = computation.layer.choose("threads", _THREADS, lambda: (128, 64))
    # A read that is the same for every term, such as a row's maximum, says nothing of the layout.
    streams = [access for access in work.accesses if any(map(access.uses, work.reduce_axes))]
    is_along = work.axes and any(access.is_consecutive(work.axes[-1]) for access in streams)
    if work.terms >= _LONG_ROW and work.is_box and not is_along:
        script.bind(stage, script.fuse(stage, *axes), "blockIdx.x")
        _, thread = script.split(stage, script.fuse(stage, *terms), threads)
    else:
        block, thread = script.split(stage, script.fuse(stage, *axes), threads)
        script.bind(stage, block, "blockIdx.x")
    script.bind(stage, thread, "threadIdx.x")


def _tiling(computation: Computation, shared_bytes: int) -> _Tiling | None:
    fitting: list[_Tiling | None] = [*_tilings(computation, shared_bytes)[:_MEASURED_TILINGS]]
    return (
        computation.layer.choose("tile", fitting[0], lambda: [*fitting, None]) if fitting else None
    )


def _staged(computation: Computation) -> list[TensorAccess]:
    """The reads that are worth a copy in shared memory, since several elements share them."""
    work, direct = computation.work, computation.stage.op.input_tensors
    return [
        access
        for access in work.accesses
        if access.is_affine and access.indices and work.shares(access)
        if access.tensor in direct and len(work.reads_of(access.tensor.op)) == 1
    ]


def _tilings(computation: Computation, shared_bytes: int) -> list[_Tiling]:
    """The tilings that fit in shared memory, with the fewest loads from global memory first."""
    work, staged = computation.work, _staged(computation)
    is_long = work.terms >= _LEAST_TILED_TERMS and all(map(work.is_fixed, work.reduce_axes[1:]))
    if (
        len(staged) < 2
        or not is_long
        or not work.is_box
        or work.is_in_scan
        or work.op.num_outputs > 1
    ):
        return []
    loads = {}
    for down, across in itertools.combinations(work.axes, 2):
        for sizes in itertools.product((4, 2, 1), (4, 2, 1), (16, 8, 4, 1)):
            tiling = _Tiling(down, across, *sizes)
            spans = _spans(work, tiling)
            extents = {axis.variable: span for axis, span in spans.items()}
            elements = sum(access.footprint(extents) for access in staged)
            if elements * work.bytes <= shared_bytes // 2:
                steps = 1
                for axis, extent in work.extents.items():
                    steps *= -(-extent // spans.get(axis, 1))
                loads[tiling] = steps * (elements + _THREADS)
    return sorted(loads, key=loads.__getitem__)


def _spans(work: Work, tiling: _Tiling) -> dict[Axis, int]:
    """What a block covers between two barriers."""
    first, *others = work.reduce_axes
    spans = {tiling.down: _SIDE * tiling.rows, tiling.across: _SIDE * tiling.columns}
    return spans | {first: tiling.terms} | {axis: work.extents[axis] for axis in others}


def _in_tiles(script: Script, computation: Computation, tiling: _Tiling) -> None:
    stage, staged = computation.stage, _staged(computation)
    down, across = map(computation.work.axes.index, (tiling.down, tiling.across))
    totals = script.add_stage("cache_write", tensor_of(stage), "local")
    blocks, _ = script.axes(stage)
    threads, elements = [], []
    for number, count in ((down, tiling.rows), (across, tiling.columns)):
        blocks[number], within = script.split(stage, blocks[number], _SIDE * count)
        thread, element = script.split(stage, within, count)
        threads.append(thread)
        elements.append(element)
    script.reorder(stage, *blocks, *threads, *elements)
    script.bind(stage, script.fuse(stage, *blocks), "blockIdx.x")
    _bind_square(script, stage, threads)

    script.apply(totals, "compute_at", stage, threads[-1])
    axes, (first, *others) = script.axes(totals)
    step, term = script.split(totals, first, tiling.terms)
    rest = [axis for number, axis in enumerate(axes) if number not in (down, across)]
    script.reorder(totals, *rest, step, term, *others, axes[down], axes[across])
    script.apply(totals, "unroll", axes[down])
    script.apply(totals, "unroll", axes[across])
    for access in staged:
        cache = script.add_stage("cache_read", access.tensor, "shared", [tensor_of(totals)])
        script.apply(cache, "compute_at", totals, step)
        _, share = script.split(cache, script.fuse(cache, *script.axes(cache)[0]), _THREADS)
        _bind_square(script, cache, list(script.split(cache, share, _SIDE)))


def _bind_square(script: Script, stage: Stage, axes: list[Axis]) -> None:
    for axis, tag in zip(axes, ("threadIdx.y", "threadIdx.x"), strict=True):
        script.bind(stage, axis, tag)
