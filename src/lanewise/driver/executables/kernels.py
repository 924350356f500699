"""One function for each distinct kernel, which takes its scratch memory from the workspace."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from lanewise.codegen.targets import Target
from lanewise.driver.executables.bounds import Bounds
from lanewise.ir.expressions import Expr, Var, conform, constant, maximum, where
from lanewise.ir.sizes import OpenSize
from lanewise.ir.statements import Function
from lanewise.ir.traversal import free_names, substitute, substituted
from lanewise.passes.place_scratch import place_scratch
from lanewise.passes.serialize import serialize
from lanewise.runtime.executable import Executable
from lanewise.runtime.launch import Launch

# A kernel's last parameters, if it needs them. The host keeps each in a slot that it names.
SCRATCH, THREADS, POOL = Var("scratch"), Var("threads"), Var("parallel_for")
# Kernels size their blocks by the cache. C may run where there is none, and little memory.
_PORTABLE_CACHE_BYTES = 8 << 10


class SharedKernel(NamedTuple):
    function: Function  # It takes buffers, then `scalars`, then `context`.
    scalars: tuple[Var, ...]
    context: tuple[Var, ...]
    scratch_bytes: Expr


class Kernels:
    def __init__(self, executable: Executable, bounds: Bounds) -> None:
        self._target, self._bounds = executable.target, bounds
        groups: dict[str, list[Launch]] = defaultdict(list)
        for call in executable.calls:
            for launch in filter(self._may_run, call.launches):
                groups[launch.identity].append(launch)
        self.all: list[SharedKernel] = []
        self._of_launch: dict[int, SharedKernel] = {}
        needs: dict[Expr, None] = {}
        for launches in groups.values():
            kernel = self._shared(launches)
            self.all.append(kernel)
            for launch in launches:
                self._of_launch[id(launch)] = kernel
                needs[self._scratch_bytes(kernel, launch)] = None
        # In terms of the given sizes and `THREADS`. Kernels run in turn, so they share it.
        self.scratch_bytes = functools.reduce(maximum, needs, constant(0))

    def of(self, launch: Launch) -> SharedKernel | None:
        """The function that a launch runs, or None for a variant that no call can choose."""
        return self._of_launch.get(id(launch))

    def scalar(self, launch: Launch, parameter: Var) -> Any:
        return _scalar(launch, parameter, self._target)

    def _may_run(self, launch: Launch) -> bool:
        high = self._bounds.interval(self._bounds.expression(launch.condition)).high
        return high is None or high.op != "constant" or high.detail > 0

    def _shared(self, launches: Sequence[Launch]) -> SharedKernel:
        function = launches[0].recipe.trace(self._target)
        threads: Expr = THREADS
        if self._target.is_source:
            function, threads = _specialised(function, launches, self._target), constant(1)
        body, scratch_bytes = place_scratch(function, SCRATCH, threads)
        used = {*free_names(body)} if self._target.is_source else {SCRATCH, THREADS, POOL}
        context = tuple(var for var in (SCRATCH, THREADS, POOL) if var in used)
        scalars = tuple(name for name in function.parameters if isinstance(name, Var))
        parameters = (*function.parameters, *context)
        shared = Function(f"lanewise_kernel{len(self.all)}", parameters, body, exported=False)
        return SharedKernel(shared, scalars, context, scratch_bytes)

    def _scratch_bytes(self, kernel: SharedKernel, launch: Launch) -> Expr:
        bounds = self._bounds
        if kernel.scratch_bytes is constant(0):
            return kernel.scratch_bytes
        values = {}
        for parameter in kernel.scalars:
            value = self.scalar(launch, parameter)
            given = bounds.expression(value) if isinstance(value, OpenSize) else value
            values[parameter] = conform(given, parameter.dtype, 1)
        nbytes = bounds.most_of(substitute(kernel.scratch_bytes, values))
        condition = bounds.interval(bounds.expression(launch.condition)).high
        return nbytes if condition is None else where(condition > 0, nbytes, 0)


def _scalar(launch: Launch, parameter: Var, target: Target) -> Any:
    if target.is_source and parameter.name == "cache_bytes":
        return _PORTABLE_CACHE_BYTES
    value = launch.scalars[parameter.name]
    if isinstance(value, OpenSize):
        return value
    return float(value) if parameter.dtype.is_float else int(value)


def _specialised(function: Function, launches: Sequence[Launch], target: Target) -> Function:
    """The kernel for one thread, with the integers that all its launches share as constants.

    That makes the code smaller, which matters in a microcontroller's flash.
    """
    fixed: dict[Var, Expr] = {}
    for parameter in function.parameters:
        if isinstance(parameter, Var) and not parameter.dtype.is_float:
            value, *others = {_scalar(launch, parameter, target) for launch in launches}
            if not others and not isinstance(value, OpenSize):
                fixed[parameter] = conform(value, parameter.dtype, 1)
    body = substituted(serialize(function.body, keeps_routines=True), fixed)
    remaining = tuple(name for name in function.parameters if name not in fixed)
    return Function(function.name, remaining, body)
