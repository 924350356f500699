"""A model's call on Dask arrays.

Nothing says that a model treats the rows of a batch separately, so the call is one task that takes
its inputs whole. A user who knows that it does can use `map_blocks`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lanewise.api.models.inputs import cast_input, check_shape, converted
from lanewise.frontends.models.planning import Plan
from lanewise.frontends.models.source import Port
from lanewise.ir.errors import ArgumentError
from lanewise.ir.sizes import Atom, evaluate, symbols_of
from lanewise.runtime.arrays import Host, as_numpy, checked_lazy, is_lazy
from lanewise.runtime.executable import Assume, located
from lanewise.runtime.threads import alone

if TYPE_CHECKING:
    from lanewise.api.models.base_model import BaseModel


class _Task:
    """Dask already has a task on each core, so this one keeps to its own thread."""

    def __init__(self, model: BaseModel) -> None:
        self.model = model

    def __call__(self, *arrays: Any) -> list[Host]:
        with alone():
            return list(map(as_numpy, self.model.results(arrays)))


def lazy_results(model: BaseModel, given: Sequence[Any]) -> list[Any]:
    """A size that depends on data is NaN, as Dask has it."""
    import dask.array

    arguments, stand_ins = [], []
    for value, port in zip(given, model.inputs, strict=True):
        if is_lazy(value):
            arguments.append(_checked(value, port))
            stand_ins.append(arguments[-1].astype(port.dtype))
        else:  # It is copied, since its owner may change it before the task runs.
            arguments.append(np.array(as_numpy(converted(value, port, model.device))))
            stand_ins.append(arguments[-1])
    types = model.plans.search(stand_ins, _result_types)
    task = dask.delayed(_Task(model), pure=False)(*arguments)
    from_delayed: Any = dask.array.from_delayed
    return [from_delayed(task[number], *type_) for number, type_ in enumerate(types)]


def _checked(array: Any, port: Port) -> Any:
    if math.isnan(array.size):
        raise ArgumentError(
            f"the input {port.name!r} has unknown sizes: call its compute_chunk_sizes()"
        )
    check_shape(array.shape, port)
    cast_input(np.empty(0, array.dtype), port, is_typed=True)
    return checked_lazy(array, f"the input {port.name!r}")


def _result_types(plan: Plan, sizes: dict[Atom, int]) -> list[tuple[tuple[float, ...], Any]]:
    def known(size: Any) -> float:
        return evaluate(size, sizes) if symbols_of([size]) <= sizes.keys() else math.nan

    for step in plan.executable.steps:
        if isinstance(step, Assume) and known(step.margin) < 0:
            raise ArgumentError(located(step.message, [step.label]))
    return [(tuple(map(known, result.shape)), result.dtype) for result in plan.executable.results]
