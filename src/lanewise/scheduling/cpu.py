"""Schedules for a CPU.

A stage's loops are, from the outside: tasks for the threads, blocks of terms, tiles, and one tile's
elements. Operands are packed once for each task, and a stencil's source is computed there.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise.codegen.targets import Target
from lanewise.runtime.cores import cache_bytes
from lanewise.runtime.threads import get_num_threads
from lanewise.scheduling.analysis import TensorAccess, Work
from lanewise.scheduling.script import Script, tensor_of
from lanewise.scheduling.stages import Computation
from lanewise.scheduling.tiles import PartialTotals, RegisterTile, Scalar, Sketch, TileCosts
from lanewise.te.axes import Axis
from lanewise.te.stages import Stage

_TASK_BYTES = 128 << 10  # A task's share of a result: what feeds it then stays in the cache.
_LEAST_PARALLEL_WORK = 1 << 17
_TASKS_PER_THREAD = 4
_MOST_STENCIL_TERMS, _MOST_UNROLLED_TERMS = 64, 9
_TRANSPOSED_SIDE, _LONGEST_ROW = 32, 8192
_STENCIL_ROWS, _STENCIL_ROW_BYTES, _MOST_CACHED_BYTES = 32, 1024, 8 << 20
_MEASURED_SKETCHES = 24


class ScheduledLoop(NamedTuple):
    axis: Axis
    extent: int
    is_fixed: bool
    origin: Axis  # The computation's axis that it was split from.


class AttachPoint(NamedTuple):
    stage: Stage
    axis: Axis


def schedule_for_cpu(script: Script, target: Target, unscheduled: dict[Stage, Computation]) -> None:
    scheduler = _Scheduler(script, target, dict(unscheduled))
    while scheduler.unscheduled:
        scheduler.schedule(next(iter(scheduler.unscheduled.values())), None)


class _Scheduler:
    def __init__(
        self, script: Script, target: Target, unscheduled: dict[Stage, Computation]
    ) -> None:
        self.script, self.target, self.unscheduled = script, target, unscheduled

    def schedule(self, computation: Computation, place: AttachPoint | None) -> None:
        """Schedules one stage. With a `place`, it is computed there, in another stage's task."""
        del self.unscheduled[computation.stage]
        if place is not None:
            self.script.apply(computation.stage, "compute_at", *place)
        reduction = (
            computation
            if computation.work.reduce_axes
            else self._reduction_before(computation, place)
        )
        if reduction is None:
            task = self._map(computation, is_root=place is None)
        else:
            self.unscheduled.pop(reduction.stage, None)
            task = self._reduce(reduction, computation, is_root=place is None)
        place = place or task
        if place is None:
            return
        for source in self._sources(reduction or computation):
            if source.layer.choose("fusing", True, lambda: [False]):
                self.schedule(source, place)

    def _reduction_before(
        self, epilogue: Computation, place: AttachPoint | None
    ) -> Computation | None:
        """A reduction whose tiles this stage can take straight from registers, as its epilogue."""
        if place is not None:
            return None
        for source in self.unscheduled.values():
            if source.reader is epilogue.stage and source.work.reduce_axes:
                is_same_rank = len(source.work.axes) == len(epilogue.work.axes)
                if is_same_rank and epilogue.work.is_elementwise_in(source.stage.origin_op):
                    sketch, costs = self._sketch(source, is_root=True)
                    if isinstance(sketch, RegisterTile) and not self._block(source, sketch, costs):
                        return source
        return None

    def _sources(self, reader: Computation) -> list[Computation]:
        """The producers to fuse: each piece of the reader needs only a nearby piece of them."""
        result = []
        for source in self.unscheduled.values():
            reads = reader.work.reads_of(source.stage.origin_op)
            if source.reader is reader.stage and source.work.terms <= _MOST_STENCIL_TERMS:
                moves = [[index.terms for index in access.indices] for access in reads]
                is_local = reads[0].is_affine and not reader.work.shares(reads[0])
                if is_local and reader.work.is_box and moves.count(moves[0]) == len(moves):
                    result.append(source)
        return result

    def _map(self, computation: Computation, *, is_root: bool) -> AttachPoint | None:
        """Schedules a stage with no reduction, and gives the loop of its tasks if it has one."""
        script, stage, work = self.script, computation.stage, computation.work
        if not work.axes:
            return None
        script.axes(stage)
        last, sizes = work.axes[-1], dict[Axis, int]()
        crossing = [
            access
            for access in work.accesses
            if access.uses(last) and not access.is_consecutive(last)
        ]
        for axis in work.axes[:-1]:
            if not sizes and any(access.is_consecutive(axis) for access in crossing):
                side = computation.layer.choose("side", _TRANSPOSED_SIDE, lambda: (16, 64, 8))
                sizes = {axis: side, last: side}
        is_tiled_stencil = not sizes and is_root and self._tiles_stencil(computation)
        if is_tiled_stencil:
            sizes = {work.axes[-2]: _STENCIL_ROWS, last: _STENCIL_ROW_BYTES // work.bytes}
        if not sizes:
            is_short = work.is_fixed(last) and work.extents[last] <= _LONGEST_ROW
            sizes = {last: work.extents[last] if is_short else _LONGEST_ROW // 2}
        outer, tile = self._tiled(stage, work, work.axes, sizes)
        script.reorder(stage, *(loop.axis for loop in outer), *tile)
        script.apply(stage, "vectorize", tile[-1])
        if not is_root:
            return None
        tiles = 1 if is_tiled_stencil else self._task_tiles(computation, sizes)
        task, _ = self._tasks(computation, stage, outer, tiles)
        return task

    def _tiles_stencil(self, computation: Computation) -> bool:
        """Whether to cut a stencil into tiles, not into strips of whole rows.

        A tile's source fits the first cache, but only whole rows stream well from memory.
        """
        work = computation.work
        if len(work.axes) < 2 or not self._sources(computation):
            return False
        is_wide = work.extents[work.axes[-1]] * work.bytes > _STENCIL_ROW_BYTES
        is_cached = work.elements * work.bytes <= _MOST_CACHED_BYTES
        return is_wide and computation.layer.choose("tiles", is_cached, lambda: (True, False))

    def _sketch(self, computation: Computation, *, is_root: bool) -> tuple[Sketch, TileCosts]:
        costs = TileCosts(computation.work, self.target, can_add_stages=is_root)
        ranked = costs.ranked(can_factor=computation.can_factor)
        return computation.layer.choose(
            "tile", ranked[0], lambda: ranked[:_MEASURED_SKETCHES]
        ), costs

    def _reduce(
        self, computation: Computation, epilogue: Computation, *, is_root: bool
    ) -> AttachPoint | None:
        sketch, costs = self._sketch(computation, is_root=is_root)
        match sketch:
            case RegisterTile():
                return self._in_registers(computation, epilogue, sketch, costs, is_root=is_root)
            case PartialTotals(width):
                self._in_partial_totals(computation, width)
            case Scalar() if is_root and computation.work.axes:
                self.script.axes(computation.stage)
                loops, _ = self._tiled(
                    computation.stage, computation.work, computation.work.axes, {}
                )
                return self._tasks(
                    computation, computation.stage, loops, self._task_tiles(computation, {})
                )[0]
        return None

    def _in_registers(
        self,
        computation: Computation,
        epilogue: Computation,
        tile: RegisterTile,
        costs: TileCosts,
        *,
        is_root: bool,
    ) -> AttachPoint | None:
        """Schedules a reduction in register tiles, with packed operands where that pays.

        The `host` stage has the outer loops. The `inner` stage sums one tile, and may be the same.
        """
        script, work, host, inner = self.script, computation.work, epilogue.stage, computation.stage
        if block := self._block(computation, tile, costs):
            _, terms = script.axes(host)
            blocks, _ = script.split(host, terms[0], block)
            inner = script.add_stage("rfactor", tensor_of(host), blocks, factor_axis=0)
        packed = self._packed(computation, tile, costs)
        packs_in_tasks = bool(packed) and (block > 0 or not self._packs_once(computation, packed))

        axes, terms = script.axes(host)
        outer, elements = self._tiled(host, work, axes, tile.sizes)
        # The loops that reuse a panel go inside those that choose it.
        reusing = [loop for loop in outer if not any(access.uses(loop.origin) for access in packed)]
        if packs_in_tasks:
            outer = [loop for loop in outer if loop not in reusing] + reusing
        script.reorder(host, *(loop.axis for loop in outer), *([] if block else terms), *elements)
        if not is_root:
            self._sum_tile(computation, host, terms, elements, is_blocked=False)
            return None

        if packs_in_tasks:
            task, tiles = self._tasks(
                computation, host, outer, self._panel_tiles(computation, outer, reusing)
            )
        else:
            task, tiles = self._tasks(
                computation, host, outer, self._task_tiles(computation, tile.sizes)
            )
        if block:
            script.reorder(host, *terms, *tiles, *elements)
            task = AttachPoint(host, terms[0])
        if inner is not host:
            place = AttachPoint(host, [task.axis, *tiles][-1])
            terms, elements = self._hand_over(work, tile, elements, inner, place)
        self._sum_tile(computation, inner, terms, elements, is_blocked=block > 0)
        for access in packed:
            self._pack(access, tile, inner, task if packs_in_tasks else None)
        return None if packed else task

    def _hand_over(
        self, work: Work, tile: RegisterTile, elements: list[Axis], inner: Stage, place: AttachPoint
    ) -> tuple[list[Axis], list[Axis]]:
        """Makes `inner` sum each tile, and the host only store it.

        It gives the reduction loops and the element loops of `inner`.
        """
        script, host = self.script, place.stage
        loops = dict(zip(tile.sizes, elements, strict=True))
        in_memory_order = [loops[axis] for axis in work.axes if axis in loops]
        script.reorder(host, *in_memory_order)
        script.apply(host, "vectorize", in_memory_order[-1])
        script.apply(inner, "compute_at", *place)
        axes, terms = script.axes(inner)
        # A stage of partial results has one more axis, in front.
        matching = dict(zip(work.axes, axes[-len(work.axes) :], strict=True))
        elements = [matching[axis] for axis in tile.sizes]
        script.reorder(inner, *(axis for axis in axes if axis not in elements), *terms, *elements)
        return terms, elements

    def _sum_tile(
        self,
        computation: Computation,
        stage: Stage,
        terms: list[Axis],
        elements: list[Axis],
        *,
        is_blocked: bool,
    ) -> None:
        """Unrolls and vectorizes the loops over a tile's elements, so its totals are registers."""
        self._unroll_terms(computation, stage, terms, is_split=is_blocked)
        for axis in elements[:-1]:
            self.script.apply(stage, "unroll", axis)
        self.script.apply(stage, "vectorize", elements[-1])

    def _packed(
        self, computation: Computation, tile: RegisterTile, costs: TileCosts
    ) -> list[TensorAccess]:
        direct = [
            access
            for access in costs.packed(tile.across)
            if access.tensor in computation.stage.origin_op.input_tensors
        ]
        packs = bool(direct) and computation.layer.choose("packing", True, lambda: [False])
        return direct if packs else []

    def _block(self, computation: Computation, tile: RegisterTile, costs: TileCosts) -> int:
        """How many steps of the first reduction axis fit the cache, or 0 if all of them do."""
        work = computation.work
        if not computation.can_factor or not self._packed(computation, tile, costs):
            return 0
        share = computation.layer.choose("cache share", 0.5, lambda: (0.25, 0.125, 0.03, 1.0))
        first = work.extents[work.reduce_axes[0]]
        blocks = min(
            math.ceil(work.terms * tile.width * work.bytes / (share * cache_bytes())), first
        )
        return 0 if blocks == 1 else _even(first, -(-first // blocks))

    def _packs_once(self, computation: Computation, packed: list[TensorAccess]) -> bool:
        """Whether to pack all panels in advance.

        If they all stay in the cache, a larger result can then be written row by row.
        """
        work = computation.work
        extents = {axis.variable: extent for axis, extent in work.extents.items()}
        nbytes = sum(access.footprint(extents) for access in packed) * work.bytes
        repays = nbytes <= cache_bytes() // 2 < work.elements * work.bytes
        return computation.layer.choose("packing once", repays, lambda: (True, False))

    def _pack(
        self, access: TensorAccess, tile: RegisterTile, reader: Stage, place: AttachPoint | None
    ) -> None:
        """Copies an operand into panels at `place`, or with no place all of it in advance."""
        script = self.script
        scope = "local" if place else "global"
        panel = script.add_stage("cache_read", access.tensor, scope, [tensor_of(reader)])
        if place is None or not access.is_consecutive(tile.across):
            axes, _ = script.axes(panel)
            across = axes.pop(access.follows(tile.across) or 0)
            if place is None:
                panels, across = script.split(panel, across, tile.width)
                axes.insert(0, panels)
            # A write cache is laid out as its stage's loops are.
            script.reorder(panel, *axes, across)
            copy, panel = panel, script.add_stage("cache_write", tensor_of(panel), scope)
            script.apply(copy, "compute_inline")
        if place:
            script.apply(panel, "compute_at", *place)
        script.apply(panel, "vectorize", script.axes(panel)[0][-1])

    def _unroll_terms(
        self, computation: Computation, stage: Stage, terms: Sequence[Axis], *, is_split: bool
    ) -> None:
        work, steps = computation.work, 1
        most = computation.layer.choose("unrolling", _MOST_UNROLLED_TERMS, lambda: (1, 4))
        loops = list(zip(terms, work.reduce_axes, strict=True))
        if is_split:  # The first loop is then a block of terms, and stays a loop.
            loops = loops[1:]
        for axis, original in reversed(loops):
            steps *= work.extents[original]
            if not work.is_fixed(original) or steps > most:
                return
            self.script.apply(stage, "unroll", axis)

    def _in_partial_totals(self, computation: Computation, width: int) -> None:
        script, stage, work = self.script, computation.stage, computation.work
        axes, terms = script.axes(stage)
        rows = work.elements
        if rows < get_num_threads() and work.terms >= _LEAST_PARALLEL_WORK:
            # So few results cannot keep the threads busy, so runs of terms are the tasks.
            rows = min(get_num_threads() * _TASKS_PER_THREAD, work.extents[terms[0]])
            runs, _ = script.apply(stage, "split", terms[0], nparts=rows)
            stage = script.add_stage("rfactor", tensor_of(stage), runs, factor_axis=len(axes))
            axes, terms = script.axes(stage)
        _, lanes = script.split(stage, terms[-1], width)
        totals = script.add_stage("rfactor", tensor_of(stage), lanes, factor_axis=len(axes))
        if axes:
            row = script.fuse(stage, *script.axes(stage)[0])
            if work.elements * work.terms >= _LEAST_PARALLEL_WORK:
                script.apply(stage, "parallel", row)
            script.apply(totals, "compute_at", stage, row)
        axes, terms = script.axes(totals)
        script.reorder(totals, *terms, axes[-1])
        script.apply(totals, "vectorize", axes[-1])

    def _tiled(
        self, stage: Stage, work: Work, axes: Sequence[Axis], sizes: dict[Axis, int]
    ) -> tuple[list[ScheduledLoop], list[Axis]]:
        """The loops over the tiles, and those within one. `axes` stand for those of `work`."""
        outer, inner = [], {}
        for axis, original in zip(axes, work.axes, strict=True):
            loop, size = axis, sizes.get(original, 1)
            if _is_one_tile(work, original, sizes):
                inner[original] = axis
                continue
            if original in sizes:
                loop, inner[original] = self.script.split(stage, axis, size)
            steps = -(-work.extents[original] // size)
            outer.append(ScheduledLoop(loop, steps, work.is_fixed(original), original))
        return outer, [inner[axis] for axis in sizes]

    def _task_tiles(self, computation: Computation, sizes: dict[Axis, int]) -> int:
        work = computation.work
        nbytes = computation.layer.choose(
            "task bytes", _TASK_BYTES, lambda: (32 << 10, 256 << 10, 64 << 10)
        )
        elements = min(nbytes // work.bytes, work.elements // _tasks_for(work))
        return max(elements // math.prod(sizes.values()), 1)

    def _panel_tiles(
        self, computation: Computation, outer: list[ScheduledLoop], shared: list[ScheduledLoop]
    ) -> int:
        """The tiles in one task. Each task packs its panel anew, so tasks are kept few."""
        tiles, sharing = (math.prod(loop.extent for loop in loops) for loops in (outer, shared))
        threads = min(get_num_threads(), _tasks_for(computation.work))
        parts = computation.layer.choose("tasks for a panel", 1, lambda: (2, 4, 8))
        panels = tiles // sharing
        if panels < threads * _TASKS_PER_THREAD:
            parts *= threads // math.gcd(threads, panels)
        return -(-sharing // parts)

    def _tasks(
        self, computation: Computation, stage: Stage, loops: list[ScheduledLoop], steps: int
    ) -> tuple[AttachPoint, list[Axis]]:
        """Fuses the outer loops into one loop of tasks, each with about `steps` steps inside.

        It gives that loop, and the loops that are left inside it.
        """
        outer, inner = list(loops), list[Axis]()
        while outer and outer[-1].is_fixed and outer[-1].extent <= steps:
            steps //= outer[-1].extent
            inner.insert(0, outer.pop().axis)
        axes = [loop.axis for loop in outer]
        if outer and steps > 1:
            factor = _even(outer[-1].extent, steps) if outer[-1].is_fixed else steps
            axes[-1], within = self.script.split(stage, axes[-1], factor)
            inner.insert(0, within)
        task = self.script.fuse(stage, *axes)
        if axes and _tasks_for(computation.work) > 1:
            self.script.apply(stage, "parallel", task)
        return AttachPoint(stage, task), inner


def _is_one_tile(work: Work, axis: Axis, sizes: dict[Axis, int]) -> bool:
    return work.is_fixed(axis) and sizes.get(axis, 0) >= work.extents[axis]


def _tasks_for(work: Work) -> int:
    is_large = work.elements * work.terms >= _LEAST_PARALLEL_WORK
    return get_num_threads() * _TASKS_PER_THREAD if is_large else 1


def _even(total: int, most: int) -> int:
    """The size of as few equal parts as keep each within `most`."""
    return -(-total // -(-total // most))
