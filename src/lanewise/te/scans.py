"""Recurrences along a tensor's first axis."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from lanewise.ir.errors import ProgramError
from lanewise.ir.linear import Linear
from lanewise.ir.ranges import Ranges
from lanewise.te.axes import Axis, Domain
from lanewise.te.computes import ComputeOp
from lanewise.te.reads import reads_in
from lanewise.te.tensors import Operation, PlaceholderOp, Tensor, operations_behind


class ScanOp(Operation):
    """A recurrence. A result starts as its `init`, and its `update` adds each further step."""

    def __init__(
        self,
        name: str,
        init: list[Tensor],
        update: list[Tensor],
        states: list[Tensor],
        tag: str,
        attrs: Mapping[str, Any] | None,
    ) -> None:
        self.init, self.update, self.state_placeholder = init, update, states
        start, end = init[0].sizes[0], states[0].sizes[0]
        self.scan_axis = Axis(f"{name}.idx", "scan", Domain(start, Linear.of(end - start).expr))
        # What is computed anew at each step.
        self.cell = {tensor.op for tensor in update}
        for op in operations_behind(tensor.op for tensor in update):
            if any(tensor in states or tensor.op in self.cell for tensor in op.input_tensors):
                self.cell.add(op)
        super().__init__(
            name, [(state.sizes, state.dtype) for state in states], [*init, *update], tag, attrs
        )


def scan(
    init: Any,
    update: Any,
    state_placeholder: Any,
    inputs: Any = None,
    name: str = "scan",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """A recurrence, or several that advance together. `inputs` are found, and need not be given."""
    inits, updates, states = (
        [given] if isinstance(given, Tensor) else list(given)
        for given in (init, update, state_placeholder)
    )
    if not 0 < len(inits) == len(updates) == len(states):
        raise ProgramError(f"{name!r} needs as many inits and updates as states")
    for first, step, state in zip(inits, updates, states, strict=True):
        _check_shapes(name, first, step, state)
        if first.sizes[0] is not inits[0].sizes[0] or state.sizes[0] is not states[0].sizes[0]:
            raise ProgramError(f"the states of {name!r} must all have the same steps")
    # Each is computed in the result's own memory, so it must be a compute that nothing else is.
    taken: set[Tensor] = set()
    inits, updates = (
        [_exclusive_compute(tensor, taken) for tensor in tensors] for tensors in (inits, updates)
    )
    op = ScanOp(name, inits, updates, states, tag, attrs)
    _check_causality(op)
    return op.output(0) if len(states) == 1 else op.outputs


def _exclusive_compute(tensor: Tensor, taken: set[Tensor]) -> Tensor:
    """The tensor, or a copy of it if it is not a compute or is already `taken`."""
    if tensor in taken or not isinstance(tensor.op, ComputeOp):
        tensor = tensor.astype(tensor.dtype)
    taken.add(tensor)
    return tensor


def _check_shapes(name: str, first: Tensor, step: Tensor, state: Tensor) -> None:
    if not isinstance(state.op, PlaceholderOp) or not state.ndim:
        raise ProgramError(f"the state of {name!r} must be a placeholder with a first axis")
    for tensor, skipped in ((first, 1), (step, 0)):
        pairs = zip(tensor.sizes[skipped:], state.sizes[skipped:], strict=False)
        if (
            tensor.dtype is not state.dtype
            or tensor.ndim != state.ndim
            or any(a is not b for a, b in pairs)
        ):
            raise ProgramError(f"in {name!r}, {tensor} does not match its state, {state}")


def _check_causality(scan: ScanOp) -> None:
    """Refuses a scan in which a step reads a state that is not computed yet."""
    for op in operations_behind(tensor.op for tensor in scan.init):
        if op in scan.cell or any(op is state.op for state in scan.state_placeholder):
            raise ProgramError(f"the init of {scan.name!r} must not depend on its state or update")
    for op in operations_behind([scan])[:-1]:
        if op not in scan.cell:
            continue
        if not isinstance(op, ComputeOp) or not op.axis:
            raise ProgramError(
                f"{op.name!r} is in each step of {scan.name!r}, so must be a compute over its steps"
            )
        time = op.axis[0].variable
        domains = {
            axis.variable: (axis.domain.begin, axis.domain.last)
            for axis in (*op.axis, *op.reduce_axis)
        }
        for node in reads_in(op.expressions):
            tensor, (guard, *indices) = node.detail, node.operands
            if tensor not in scan.state_placeholder and tensor.op not in scan.cell:
                continue
            step = indices[0].operands[1] if indices[0].op == "checked" else indices[0]
            if tensor.op in scan.cell and step is not time:
                raise ProgramError(
                    f"{op.name!r} reads {tensor.name!r} at step {step}, but may only at {time}"
                )
            if tensor.op not in scan.cell and not Ranges(loops=domains).proves(step < time, guard):
                raise ProgramError(
                    f"{op.name!r} reads the state at step {step}, but may only before {time}"
                )
