"""Decides where each stage is computed, over what region, and in what memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lanewise.ir.expressions import Expr, constant
from lanewise.ir.memory import Buffer
from lanewise.ir.ranges import Ranges
from lanewise.ir.traversal import variables_of
from lanewise.te.axes import Axis
from lanewise.te.computes import ComputeOp
from lanewise.te.externs import ExternOp
from lanewise.te.inlining import inlined_computes
from lanewise.te.nests import Nest, NestLoop
from lanewise.te.reads import ALWAYS, reads_in
from lanewise.te.regions import AxisSpan, fitted, union, window_of
from lanewise.te.scans import ScanOp
from lanewise.te.schedules import Schedule
from lanewise.te.stages import Stage
from lanewise.te.storage import RegionBuffer
from lanewise.te.tensors import PlaceholderOp, Tensor


class StageRead(NamedTuple):
    """One read of a stage's result."""

    nest: Nest
    indices: Sequence[Expr] | None  # None if it takes the whole tensor, as an extern stage does.


class Placement:
    """The nest and the memory of every stage.

    Consumers are placed before their producers, since what they read gives a producer's region.
    """

    def __init__(
        self,
        schedule: Schedule,
        stages: list[Stage],
        arguments: Mapping[Tensor, RegionBuffer],
        sizes: Ranges,
    ) -> None:
        self.schedule, self.arguments, self.sizes = schedule, arguments, sizes
        self.storage = dict(arguments)
        self.extra_results: dict[Stage, list[RegionBuffer]] = {}
        self.nests: dict[Stage, Nest] = {}
        self.roots: list[Nest] = []
        self.ops = inlined_computes(schedule, stages)
        self.readers: dict[Stage, list[StageRead]] = defaultdict(list)
        self.cells: dict[Stage, Stage] = {}  # The scan that computes a stage at each step.
        self.attached: dict[Stage, list[Axis]] = defaultdict(list)
        for stage in stages:
            if stage.attachment is not None:
                owner, axis = stage.attachment
                self.attached[owner].append(owner.successor(axis))
        for stage in reversed(stages):
            if stage.is_inlined:
                self._check_not_needed_whole(stage, "inlined")
            elif not isinstance(stage.op, PlaceholderOp):
                self._place(stage)
            else:
                self._check_input(stage)
        for nest in self.nests.values():
            _check_store_predicate(nest)

    def _place(self, stage: Stage) -> None:
        parent, position = self._enclosing_loop(stage)
        outer = [] if parent is None else [*parent.outer, *parent.loops[: position + 1]]
        region = self._region(stage, parent, outer)
        nest = Nest(stage, self.ops.get(stage), region, outer, self.sizes, self.attached[stage])
        self.nests[stage] = nest
        if parent is not None:
            nest.inherit_guards(parent)
        (self.roots if parent is None else parent.children[position]).insert(0, nest)
        if stage.alignments:
            self._check_can_pad(stage)
        for tensor in stage.origin_op.outputs:
            if tensor not in self.storage:
                held = region if nest.op else None
                self.storage[tensor] = RegionBuffer.of(tensor, held, stage.alignments)
        if nest.op is not None:
            self._add_extra_results(stage, nest.op)
        if isinstance(stage.op, ScanOp):
            self._enter_scan(stage, stage.op)
        elif isinstance(stage.op, ExternOp):
            for tensor in stage.op.input_tensors:
                self.readers[self.schedule[tensor]].append(StageRead(nest, None))
        elif nest.op is not None:
            for node in reads_in(nest.op.expressions):
                indices = list(map(nest.simplify, node.operands[1:]))
                self.readers[self.schedule[node.detail]].append(StageRead(nest, indices))

    def _add_extra_results(self, stage: Stage, op: ComputeOp) -> None:
        """A rearranged reduction may keep a result that nothing reads. It needs memory too."""
        first = self.storage[stage.origin_op.output(0)]
        self.extra_results[stage] = [
            first._replace(buffer=Buffer(f"{stage.name}.position", value.dtype, first.buffer.shape))
            for value in op.values[stage.origin_op.num_outputs :]
        ]

    def _enter_scan(self, scan: Stage, op: ScanOp) -> None:
        """Stores a scan's init, update and state in its result, and finds the stages of a step."""
        for parts in (op.init, op.update, op.state_placeholder):
            for tensor, result in zip(parts, op.outputs, strict=True):
                if tensor in self.storage:
                    scan.refuse(
                        f"{tensor.name!r} is part of its result, so cannot also be an argument, "
                        "or part of another scan"
                    )
                self.storage[tensor] = self.storage[result]
        for tensor in op.init:
            self.readers[self.schedule[tensor]].append(StageRead(self.nests[scan], None))
        updates = [self.schedule[tensor] for tensor in op.update]
        seeds = {tensor.op for tensor in (*op.update, *op.state_placeholder)}
        for stage in self.schedule.behind(updates):
            sources = (self.cells.get(self.schedule[source]) for source in stage.op.input_tensors)
            if stage.origin_op in seeds or scan in sources:
                self.cells[stage] = scan
        for stage in updates:
            if stage.is_inlined or stage.attachment is not None:
                stage.refuse(f"it is the update of {scan.name!r}, so cannot be inlined or attached")

    def _enclosing_loop(self, stage: Stage) -> tuple[Nest | None, int]:
        """The nest that a stage is inside, and the position of that loop."""
        if stage.attachment is not None:
            owner, axis = stage.attachment
            if owner not in self.nests:
                stage.refuse(
                    f"it is attached to {owner.name!r}, which is inlined or has no use for it"
                )
            axis = owner.successor(axis)
            if axis not in owner.leaf_iter_vars:
                stage.refuse(
                    f"it is attached at {axis.name!r}, which cache_write or rfactor has since "
                    f"taken from {owner.name!r}"
                )
            parent, position = self.nests[owner], owner.position(axis)
        elif stage in self.cells:
            parent = self.nests[self.cells[stage]]
            position = len(parent.loops) - 1
        else:
            return None, -1
        self._check_not_needed_whole(stage, f"computed inside {parent.stage.name!r}")
        self._check_readers(stage, parent, position)
        scan, around = self.cells.get(stage), [*parent.outer, *parent.loops[: position + 1]]
        if scan and not is_inside(self.nests[scan].loops[-1], around):
            stage.refuse(f"it depends on the state of {scan.name!r}, so must stay inside each step")
        return parent, position

    def _check_readers(self, stage: Stage, parent: Nest, position: int) -> None:
        """Refuses a stage that is read outside the loop that it is computed in."""
        loop = parent.loops[position]
        for reader, _ in self.readers[stage]:
            if not is_inside(loop, [*reader.outer, *reader.loops]):
                stage.refuse(
                    f"it is computed inside {loop.var.name!r} of {parent.stage.name!r}, "
                    f"but {reader.stage.name!r} reads it outside that loop"
                )
        reduction = parent.op and parent.op.reduction
        if reduction and any(outer.reduces for outer in parent.loops[: position + 1]):
            early = [*reduction.initial, *(end for domain in reduction.domains for end in domain)]
            if any(self.schedule[node.detail] is stage for node in reads_in(early)):
                stage.refuse(f"{parent.stage.name!r} needs it before its reduction begins")

    def _check_not_needed_whole(self, stage: Stage, action: str) -> None:
        if any(tensor in self.arguments for tensor in stage.origin_op.outputs):
            stage.refuse(f"it is an argument, which must be written whole, so cannot be {action}")
        for reader, indices in self.readers[stage]:
            if indices is None:
                stage.refuse(f"{reader.stage.name!r} needs it whole, so it cannot be {action}")

    def _check_can_pad(self, stage: Stage) -> None:
        if any(tensor in self.storage for tensor in stage.origin_op.outputs):
            stage.refuse("it is an argument or part of a scan, so storage_align cannot pad it")
        for reader, indices in self.readers[stage]:
            if indices is None:
                stage.refuse(
                    f"{reader.stage.name!r} needs it dense, so storage_align cannot pad it"
                )

    def _check_input(self, stage: Stage) -> None:
        if stage in self.cells:
            scan = self.nests[self.cells[stage]]
            self._check_readers(stage, scan, len(scan.loops) - 1)
        elif stage.op.output(0) not in self.storage:
            stage.refuse("it is a placeholder, so must be among the arguments")

    def _region(self, stage: Stage, parent: Nest | None, outer: list[NestLoop]) -> list[AxisSpan]:
        """The part of a tensor that a stage computes at each step of the `outer` loops."""
        outputs, readers = stage.origin_op.outputs, self.readers[stage]
        whole = list(map(AxisSpan.whole, outputs[0].sizes))
        if stage in self.cells and any(tensor in self.storage for tensor in outputs):
            return [AxisSpan(self.nests[self.cells[stage]].indices[0], constant(1)), *whole[1:]]
        needed = not readers or any(indices is None for _, indices in readers)
        if needed or stage not in self.ops or any(tensor in self.storage for tensor in outputs):
            return whole
        # A block's threads share one buffer, which must hold what any of them needs.
        shared = stage.scope.startswith(("shared", "warp"))
        fixed = {loop.var for loop in outer if not (shared and "thread" in loop.kind)}
        ranges = self.sizes if parent is None else parent.ranges
        boxes = []
        for nest, indices in readers:
            loops = (*nest.outer, *nest.loops)
            sweeping = {loop.var: loop.extent for loop in loops if loop.var not in fixed}
            boxes.append([window_of(index, sweeping, nest.ranges) for index in indices or ()])
        dimensions = zip(outputs[0].sizes, *boxes, strict=True)
        return [fitted(union(windows, ranges), size, ranges) for size, *windows in dimensions]


def _check_store_predicate(nest: Nest) -> None:
    """Refuses a predicate unless it only chooses among threads that hold the same result.

    Such a predicate needs no code, since one of those threads stores anyway.
    """
    stage, predicate = nest.stage, nest.stage.store_predicate
    if predicate is ALWAYS:
        return
    spatial = {loop.kind for loop in (*nest.outer, *nest.loops) if not loop.reduces}
    sharing, inside = set(), [nest]
    while inside:
        inner = inside.pop()
        inside += [child for children in inner.children.values() for child in children]
        for axis, thread in inner.stage.threads.items():
            if axis.role == "reduction" and thread.thread_tag not in spatial:
                sharing.add(thread.variable)
    named = variables_of(predicate)
    if not named or not sharing.issuperset(named) or reads_in([predicate]):
        stage.refuse(
            "a store predicate may name only threads that share its reduction, or one that is "
            "attached to it: any other would leave results unwritten"
        )


def is_inside(loop: NestLoop, loops: Sequence[NestLoop]) -> bool:
    return any(other.var is loop.var for other in loops)
