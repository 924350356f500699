"""What the schedulers ask about a stage: its extents, and how its reads move with its axes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from lanewise.ir.expressions import Expr, Var, constant
from lanewise.ir.linear import Linear
from lanewise.ir.nodes import postorder
from lanewise.ir.traversal import rewriter, substitute, variables_of
from lanewise.te.axes import Axis, AxisVar
from lanewise.te.computes import ComputeOp
from lanewise.te.reads import reads_in
from lanewise.te.scans import ScanOp
from lanewise.te.schedules import Schedule
from lanewise.te.tensors import Operation, Tensor

_TYPICAL_SIZE = 256  # Stands for an open size.


class TypicalSizes(NamedTuple):
    """Typical values for the open sizes, by name."""

    given: Mapping[str, int]

    def value(self, size: Expr) -> int:
        values = {
            var: constant(self.given.get(var.name, _TYPICAL_SIZE)) for var in variables_of(size)
        }
        result = substitute(size, values)
        return int(result.detail) if result.op == "constant" else _TYPICAL_SIZE


class TensorAccess(NamedTuple):
    tensor: Tensor
    indices: tuple[Linear, ...]

    @classmethod
    def of(cls, read: Expr) -> TensorAccess:
        unchecked = rewriter(lambda node: node.operands[1] if node.op == "checked" else node)
        return cls(read.detail, tuple(Linear.of(unchecked(index)) for index in read.operands[1:]))

    def dimensions(self, axis: Axis) -> list[int]:
        """The dimensions whose index moves with the axis."""
        moves = (axis.variable in set(variables_of(*index.terms)) for index in self.indices)
        return [number for number, does in enumerate(moves) if does]

    def uses(self, axis: Axis) -> bool:
        return bool(self.dimensions(axis))

    def follows(self, axis: Axis) -> int | None:
        """The one dimension that moves with the axis, if it does so step for step."""
        match self.dimensions(axis):
            case [number] if self.is_affine and self.indices[number].terms[axis.variable] == 1:
                return number
        return None

    def is_consecutive(self, axis: Axis) -> bool:
        return self.follows(axis) == len(self.indices) - 1

    @property
    def is_affine(self) -> bool:
        return all(isinstance(term, Var) for index in self.indices for term in index.terms)

    def footprint(self, extents: Mapping[Any, int]) -> int:
        """The elements of the box that it reads while these counters run."""
        return math.prod(
            1 + sum(abs(step) * (extents.get(var, 1) - 1) for var, step in index.terms.items())
            for index in self.indices
        )


class Work:
    """The size and the reads of one compute, with all that is inlined into it."""

    def __init__(self, op: ComputeOp, sizes: TypicalSizes, is_in_scan: bool = False) -> None:
        self.op, self.axes, self.reduce_axes = op, list(op.axis), list(op.reduce_axis)
        self.is_in_scan = is_in_scan
        self.accesses = list(map(TensorAccess.of, reads_in(op.expressions)))
        self.extents = {
            axis: max(sizes.value(axis.domain.size), 1) for axis in (*op.axis, *op.reduce_axis)
        }
        if is_in_scan:  # Its first axis is the scan's, of which it sees one step.
            self.extents[op.axis[0]] = 1
        self.elements = math.prod(self.extents[axis] for axis in self.axes)
        self.terms = math.prod(self.extents[axis] for axis in self.reduce_axes)
        nodes = list(postorder(op.values, set(reads_in(op.values))))
        self.arithmetic = sum(bool(node.operands) for node in nodes)
        self.has_condition = any(node.op == "where" for node in nodes)
        dtypes = [value.dtype for value in op.values] + [
            access.tensor.dtype for access in self.accesses
        ]
        self.bytes = max(dtype.bytes for dtype in dtypes)

    def is_fixed(self, axis: Axis) -> bool:
        return axis.domain.size.op == "constant" and axis.domain.size.detail > 0

    @property
    def is_box(self) -> bool:
        """Whether every element has the same range of terms."""
        ends = [end for axis in self.reduce_axes for end in axis.domain]
        return not reads_in(ends) and not any(
            isinstance(var, AxisVar) for var in variables_of(*ends)
        )

    def shares(self, access: TensorAccess) -> bool:
        """Whether several elements read the same terms."""
        return any(self.extents[axis] > 1 and not access.uses(axis) for axis in self.axes)

    def reads_of(self, op: Operation) -> list[TensorAccess]:
        return [access for access in self.accesses if access.tensor.op is op]

    def is_elementwise_in(self, op: Operation) -> bool:
        """Whether each element needs just that operation's element at the same place."""
        places = tuple(Linear.of(axis.variable) for axis in self.axes)
        shapes = zip(self.op.output(0).sizes, op.output(0).sizes, strict=True)
        is_in_place = all(access.indices == places for access in self.reads_of(op))
        return not self.reduce_axes and is_in_place and all(a is b for a, b in shapes)


def scan_cells(schedule: Schedule) -> set[Operation]:
    """The operations that are computed at each step of a scan."""
    scans = (stage.op for stage in schedule.stages if isinstance(stage.op, ScanOp))
    return {op for scan in scans for op in scan.cell}
