"""Times each kernel of a model, inside the one native call that runs them all."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lanewise.frontends.models.planning import ModelPlan
from lanewise.frontends.models.routes import Binding
from lanewise.frontends.models.source import UnsupportedError
from lanewise.ir.sizes import Size, evaluate, symbols_of
from lanewise.runtime.devices import CPU, Device
from lanewise.runtime.stopwatch import with_stopwatch

_LEAST_RUNS, _MOST_RUNS, _LEAST_SECONDS = 3, 200, 0.3
_WIDEST_NODES = 60


class KernelTime(NamedTuple):
    title: str
    nodes: list[str]
    seconds: float  # The median over several calls. In a loop, that of all its turns.
    flops: int  # 0 where data decides the sizes.
    bytes: int  # What it must read and write at least.
    plan: str


@dataclass
class Profile:
    kernels: list[KernelTime]

    @property
    def seconds(self) -> float:
        return sum(kernel.seconds for kernel in self.kernels)

    @property
    def flops(self) -> int:
        return sum(kernel.flops for kernel in self.kernels)

    @property
    def bytes(self) -> int:
        return sum(kernel.bytes for kernel in self.kernels)

    def __str__(self) -> str:
        total = KernelTime("total", [], self.seconds, self.flops, self.bytes, "")
        lines = [f"{'kernel':<14}{'µs':>10}{'share':>7}{'GFLOP/s':>9}{'GB/s':>7}  nodes"]
        for kernel in [*self.kernels, total]:
            nodes = ", ".join(kernel.nodes)
            if len(nodes) > _WIDEST_NODES:
                nodes = f"{nodes[: _WIDEST_NODES - 3]}..."
            share = kernel.seconds / max(total.seconds, 1e-9)
            nanoseconds = max(kernel.seconds * 1e9, 1)
            lines.append(
                f"{kernel.title:<14}{kernel.seconds * 1e6:>10.1f}{share:>7.1%}"
                f"{kernel.flops / nanoseconds:>9.1f}{kernel.bytes / nanoseconds:>7.1f}  {nodes}"
            )
        return "\n".join(lines)


def profile(binding: Binding[ModelPlan], arrays: Sequence[Any], device: Device) -> Profile:
    if device != CPU:
        raise UnsupportedError(
            f"only a model on the CPU can be profiled, and this is on {device}: "
            "compile it with device='cpu' for a profile"
        )
    executable, sizes = binding.plan.executable, binding.sizes
    calls = executable.calls
    # After a row for the stopwatch itself, each kernel has its nanoseconds and its number of runs.
    counters = np.zeros((len(calls) + 1, 2), np.int64)
    run = with_stopwatch(executable, len(arrays)).bind(sizes, [*arrays, counters])
    samples: list[Any] = []
    while len(samples) < _LEAST_RUNS or (
        len(samples) < _MOST_RUNS and np.sum(samples) < _LEAST_SECONDS
    ):
        counters[:] = 0
        run([*arrays, counters])
        samples.append(counters[1:, 0] / 1e9)

    def amount(size: Size) -> int:
        return evaluate(size, sizes) if symbols_of([size]) <= sizes.keys() else 0

    plans = defaultdict(list)  # Where data decides the sizes, any of several may have run.
    for call, launch in executable.launches(sizes):
        plans[call].append(str(launch.recipe.plan))
    rows = zip(calls, np.median(samples, 0).tolist(), counters[1:, 1].tolist(), strict=True)
    kernels = []
    for call, seconds, runs in rows:
        if runs and call in plans:
            flops, moved = (runs * amount(size) for size in call.cost())
            kernels.append(
                KernelTime(
                    call.title, call.labels, seconds, flops, moved, "; or ".join(plans[call])
                )
            )
    return Profile(kernels)
