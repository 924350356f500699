"""A schedule: a stage for each operation behind some outputs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from lanewise.ir.errors import ProgramError
from lanewise.ir.traversal import producers_first
from lanewise.te import caches
from lanewise.te.axes import Axis
from lanewise.te.computes import ComputeOp
from lanewise.te.stages import Stage
from lanewise.te.tensors import Operation, Tensor, operations_behind


def operations_of(given: Any) -> list[Operation]:
    """The operations of a tensor, an operation or a stage, or of a list of them."""
    several = given if isinstance(given, Iterable) and not isinstance(given, Tensor) else [given]
    ops = [source.op if isinstance(source, Tensor | Stage) else source for source in several]
    if not all(isinstance(op, Operation) for op in ops):
        raise ProgramError(f"expected tensors or their operations, not {given!r}")
    return list(dict.fromkeys(ops))


class Schedule:
    """`s[tensor]` is the stage that computes a tensor."""

    def __init__(self, ops: Any) -> None:
        self.outputs = operations_of(ops)
        self.stage_map = {op: Stage(op) for op in operations_behind(self.outputs)}
        for op in self.outputs:
            self.stage_map[op].is_output = True

    def __getitem__(self, key: Tensor | Operation) -> Stage:
        op = key.op if isinstance(key, Tensor) else key
        if not isinstance(op, Operation) or op not in self.stage_map:
            raise ProgramError(
                f"{key!r} is not in this schedule, which has only what its outputs depend on: "
                "add it to the outputs of te.create_schedule"
            )
        return self.stage_map[op]

    @property
    def stages(self) -> list[Stage]:
        return self.behind(self[op] for op in self.outputs)

    def behind(self, stages: Iterable[Stage]) -> list[Stage]:
        """These stages and all that they now need, producers first."""
        return producers_first(stages, lambda stage: map(self.__getitem__, stage.op.input_tensors))

    def origin(self, tensor: Tensor) -> Tensor:
        """A tensor as its readers know it, however its stage has been redefined."""
        if tensor.op not in self.stage_map:
            return tensor
        return self[tensor].origin_op.output(tensor.value_index)

    def normalize(self) -> Schedule:
        """Lowering needs no preparation, so this is the schedule itself."""
        return self

    def redefine(self, stage: Stage, op: Operation) -> None:
        self.stage_map[op] = stage
        stage.redefine(op)

    def _add(self, op: ComputeOp, scope: str) -> None:
        stage = Stage(op)
        stage.set_scope(scope)
        self.stage_map[op] = stage

    def cache_read(self, tensor: Tensor, scope: str, readers: Any) -> Tensor:
        """A copy of `tensor` in `scope`, which the `readers` read in its place."""
        source = self[tensor]
        stages = list(dict.fromkeys(self[op] for op in operations_of(readers)))
        tensor = self.origin(tensor)
        cache = caches.copy_of(tensor, f"{tensor.name}.{scope}")
        changed = {}
        for stage in stages:
            if not isinstance(stage.op, ComputeOp):
                stage.refuse("only a compute can read through a cache")
            if tensor not in stage.op.input_tensors:
                stage.refuse(f"it does not read {source.name!r}")
            changed[stage] = caches.redirected(stage.op, tensor, cache.output(0))
        self._add(cache, scope)
        for stage, op in changed.items():
            self.stage_map[op], stage.op = stage, op
        return cache.output(0)

    def cache_write(self, tensor: Any, scope: str) -> Any:
        """A new stage in `scope` does the work, and the old one copies its result.

        A list of an operation's tensors gives a list.
        """
        stages = {self[op] for op in operations_of(tensor)}
        if len(stages) != 1:
            raise ProgramError(f"cache_write takes the tensors of one operation, not {tensor}")
        (stage,) = stages
        cache, copy = caches.write_cache(stage, _compute_of(stage), f"{stage.name}.{scope}")
        self._add(cache, scope)
        self.redefine(stage, copy)
        if isinstance(tensor, Tensor):
            return cache.output(tensor.value_index)
        return [cache.output(output.value_index) for output in tensor]

    def rfactor(self, tensor: Tensor, axis: Axis, factor_axis: int = 0) -> Any:
        """Make a reduction axis spatial, at `factor_axis` of a new stage of partial results."""
        stage = self[tensor]
        op = _compute_of(stage)
        stage.position(axis)
        if not -len(op.axis) - 1 <= factor_axis <= len(op.axis):
            stage.refuse(
                f"factor_axis is {factor_axis}, but the new stage has {len(op.axis) + 1} axes"
            )
        parts, whole = caches.factored(stage, op, axis, factor_axis % (len(op.axis) + 1))
        self._add(parts, "global")
        self.redefine(stage, whole)
        # The reduction may have gained a result that is only for its own use.
        count = stage.origin_op.num_outputs
        return parts.output(0) if count == 1 else parts.outputs[:count]


def _compute_of(stage: Stage) -> ComputeOp:
    if not isinstance(stage.op, ComputeOp):
        stage.refuse("only a compute can be cached or factored")
    return stage.op
