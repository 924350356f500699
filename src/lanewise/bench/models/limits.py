"""The least time that the machine allows a model: that of its arithmetic, or of its weights."""

from __future__ import annotations

import functools
import operator
from typing import Any, NamedTuple

import numpy as np

from lanewise import kernel as k
from lanewise.bench.models.inputs import Feed
from lanewise.bench.timing import timer
from lanewise.driver.build import build
from lanewise.runtime.executable import Home
from lanewise.runtime.host import host_target

_CHAINS, _STEPS, _TASKS = 12, 50_000, 64
_STREAMED_BYTES = 512 << 20  # Far more than any cache holds.
_STREAMS = 4  # A core reads several at once faster than one.


class Limits(NamedTuple):
    flops: float  # In a second, as is the other.
    bytes: float


@k.define(out=k.array("float32", "tasks"))
def _multiply(out: k.Array) -> None:
    lanes = k.lanes("float32")
    for task in k.parallel_loop(out.shape[0], cost=_STEPS):
        factor = k.let(k.splat(out[task] * 0 + 0.5, lanes))
        chains = [k.Variable(factor + number) for number in range(_CHAINS)]
        for _ in k.loop(_STEPS):
            for chain in chains:
                chain.set(k.multiply_add(chain.get(), factor, factor))
        total = k.tree(operator.add, [chain.get() for chain in chains])
        out[task] = k.across_lanes(operator.add, total)


@k.define(x=k.array("float32", "tasks", "length"), out=k.array("float32", "tasks"))
def _read(x: k.Array, out: k.Array) -> None:
    width, run = 4 * k.lanes("float32"), x.shape[1] // _STREAMS
    for task in k.parallel_loop(x.shape[0], cost=x.shape[1]):
        total = k.Variable(k.constant(0, "float32", width))
        for start in k.loop(0, run, width):
            parts = [x[task, k.chunk(stream * run + start, width)] for stream in range(_STREAMS)]
            total.set(total.get() + k.tree(operator.add, parts))
        out[task] = k.across_lanes(operator.add, total.get())


@functools.cache
def machine_limits(threads: int) -> Limits:
    """The caller has set the number of threads."""
    out = np.zeros(_TASKS, np.float32)
    x = np.ones((_TASKS, _STREAMED_BYTES // 4 // _TASKS), "f4")
    multiply, read = (build(kernel, check_bounds=False) for kernel in (_multiply, _read))
    timers = timer(lambda: multiply(out)), timer(lambda: read(x, out))
    multiplying, reading = (min(run() for _ in range(5)) for run in timers)
    flops = _TASKS * _STEPS * _CHAINS * 2 * host_target().vector_bytes // 4
    return Limits(flops / multiplying, x.nbytes / reading)


def least_seconds(model: Any, feed: Feed, flops: float, threads: int) -> float:
    """Arithmetic counts by its definition, and the products' weights as they are stored."""
    binding = model.binding_for(model.prepared([feed[port.name] for port in model.inputs]))
    calls = (call for call, _ in binding.plan.executable.launches(binding.sizes))
    products = (call for call in calls if call.title in ("matmul", "convolution"))
    weights = {call.operands[1].memory for call in products}
    stored = sum(int(memory.nbytes) for memory in weights if memory.home is Home.constant)
    limits = machine_limits(threads)
    return max(flops / limits.flops, stored / limits.bytes)
