"""Lowers `prefetch`: asks for the cache lines that a later step of a loop will touch."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.ir import statements as s
from lanewise.ir.expressions import Expr, Var, constant, is_constant
from lanewise.ir.traversal import substitute
from lanewise.te.nests import Nest, NestLoop
from lanewise.te.placement import Placement, StageRead, is_inside
from lanewise.te.reads import reads_in
from lanewise.te.regions import AxisSpan, fitted, union, window_of
from lanewise.te.stages import PrefetchRequest
from lanewise.te.storage import RegionBuffer

_LINE_BYTES = 64


def prefetches(placement: Placement, nest: Nest) -> dict[Var, list[s.Statement]]:
    """The statements that open each step of a stage's loops, by the loop's variable."""
    found: dict[Var, list[s.Statement]] = {loop.var: [] for loop in nest.loops}
    stage = nest.stage
    for request in stage.prefetches:
        axis = stage.successor(request.axis)
        if stage.kinds.get(axis) == "vectorized":
            stage.refuse(f"{axis.name!r} is vectorized, so cannot prefetch: use a loop outside it")
        position = stage.position(axis)
        found[nest.loops[position].var] += _lower_request(placement, nest, position, request)
    return found


def _lower_request(
    placement: Placement, nest: Nest, position: int, request: PrefetchRequest
) -> list[s.Statement]:
    stage, loop = nest.stage, nest.loops[position]
    tensor = placement.schedule.origin(request.tensor)
    source = placement.schedule.stage_map.get(tensor.op)
    accesses = [] if source is None else placement.readers[source]
    if source is stage and nest.op is not None:
        accesses = [StageRead(nest, nest.indices)]
    fixed = {outer.var for outer in (*nest.outer, *nest.loops[: position + 1])}

    boxes: list[list[AxisSpan]] = []
    for reader, indices in accesses:
        loops = (*reader.outer, *reader.loops)
        if indices is None or not is_inside(loop, loops):
            continue
        if reads_in(indices):
            stage.refuse(f"it cannot prefetch {tensor.name!r}, whose indices depend on data")
        sweeping = {inner.var: inner.extent for inner in loops if inner.var not in fixed}
        box = [
            fitted(window_of(index, sweeping, reader.ranges), size, nest.ranges)
            for index, size in zip(indices, tensor.sizes, strict=True)
        ]
        _add_box(boxes, box, nest)
    if not boxes:
        stage.refuse(f"it cannot prefetch {tensor.name!r}, which {loop.var.name!r} does not read")
    if source in placement.nests and is_inside(loop, placement.nests[source].outer):
        stage.refuse(
            f"it cannot prefetch {tensor.name!r}, which is computed inside {loop.var.name!r}"
        )
    if loop.is_trivial:
        return []
    storage = placement.storage[tensor]
    return [
        _touch_lines(storage, _ahead(box, loop, request.offset), nest, write=source is stage)
        for box in boxes
    ]


def _add_box(boxes: list[list[AxisSpan]], box: list[AxisSpan], nest: Nest) -> None:
    """Adds a box, merged with one that it overlaps or touches, so that no line is fetched twice."""
    for number, other in enumerate(boxes):
        merged = []
        for first, second in zip(box, other, strict=True):
            both = union([first, second], nest.ranges)
            if both is not None and nest.ranges.proves(both.extent <= first.extent + second.extent):
                merged.append(both)
        if len(merged) == len(box):
            boxes[number] = merged
            return
    boxes.append(box)


def _ahead(box: Sequence[AxisSpan], loop: NestLoop, steps: int) -> list[AxisSpan]:
    later = {loop.var: loop.var + steps}
    return [AxisSpan(substitute(window.base, later), window.extent) for window in box]


def _touch_lines(
    storage: RegionBuffer, box: list[AxisSpan], nest: Nest, *, write: bool
) -> s.Statement:
    """Loops that prefetch each cache line of a box."""
    indices: list[Expr] = []
    counts: dict[Var, Expr] = {}
    for dimension, window in enumerate(box):
        is_last = dimension == len(box) - 1
        step = _LINE_BYTES // storage.buffer.dtype.bytes if is_last else 1
        count = (window.extent + (step - 1)) // step
        if is_constant(count, 1):
            indices.append(window.base)
        else:
            counter = Var("line" if is_last else "row")
            counts[counter] = count
            indices.append(window.base + counter * step)
    offset = nest.simplify(storage.offset(indices))
    statement: s.Statement = s.Prefetch(storage.buffer, offset, write)
    for counter, count in reversed(counts.items()):
        statement = s.For(counter, constant(0), count, constant(1), (statement,))
    return statement
