"""Runs a schedule on made-up inputs, for the search."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.codegen.choices import Knob
from lanewise.driver.build import build
from lanewise.driver.targets import any_target, device_kind
from lanewise.ir.errors import ArgumentError
from lanewise.ir.traversal import variables_of
from lanewise.runtime.arrays import to_device
from lanewise.scheduling.analysis import TypicalSizes
from lanewise.te.scans import ScanOp
from lanewise.te.schedules import Schedule
from lanewise.te.tensors import PlaceholderOp, Tensor


class Examples:
    """Random inputs, and arrays for the results. Integers are 0 or 1, since they may be indices."""

    def __init__(
        self,
        schedule: Schedule,
        sizes: Mapping[str, int],
        target: str,
        tensors: Sequence[Tensor] | None = None,
    ) -> None:
        self.tensors, self.target = list(tensors or arguments_of(schedule)), target
        for size in variables_of(*(size for tensor in self.tensors for size in tensor.sizes)):
            if size.name not in sizes:
                raise ArgumentError(f"measuring needs a value for {size.name!r}: give it in sizes=")
        machine, rng = any_target(target), np.random.default_rng(0)
        self.device = device_kind(machine) if machine.group else "cpu"
        self.hosts = []
        for tensor in self.tensors:
            shape = [TypicalSizes(sizes).value(size) for size in tensor.sizes]
            values = rng.random(shape) if tensor.dtype.is_float else rng.integers(0, 2, shape)
            self.hosts.append(np.asarray(values, tensor.dtype.numpy))
        self.arrays = self.fresh()

    def fresh(self) -> list[Any]:
        return [to_device(host.copy(), self.device) for host in self.hosts]


def arguments_of(schedule: Schedule) -> list[Tensor]:
    ops = [stage.origin_op for stage in schedule.stages]
    states = {state.op for op in ops if isinstance(op, ScanOp) for state in op.state_placeholder}
    inputs = [op for op in ops if isinstance(op, PlaceholderOp) and op not in states]
    return [tensor for op in dict.fromkeys([*inputs, *schedule.outputs]) for tensor in op.outputs]


class ScheduleTrial:
    times_layers = False

    def __init__(
        self,
        schedule: Schedule,
        examples: Examples,
        offered: Mapping[Knob, Sequence[str]],
        costs: Mapping[str, float],
    ) -> None:
        self.offered, self._costs, self._examples = offered, costs, examples
        self._function = build(schedule, examples.tensors, examples.target)

    def run(self) -> None:
        self._function(*self._examples.arrays)
        self._examples.arrays[-1].device.sync()

    def results(self) -> list[NDArray[Any]]:
        arrays = self._examples.fresh()
        self._function(*arrays)
        return [array.numpy() for array in arrays]

    def costs(self) -> Mapping[str, float]:
        return self._costs
