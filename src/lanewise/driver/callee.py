"""A built kernel, as users call it."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.driver.runners import Runner
from lanewise.driver.signature import Shape, Signature, check_dtype
from lanewise.driver.timing import Timings, time_calls
from lanewise.ir.errors import ArgumentError
from lanewise.ir.memory import Buffer
from lanewise.runtime import arrays
from lanewise.runtime.arrays import Host
from lanewise.runtime.devices import CPU, Device, existing
from lanewise.runtime.entry import Span
from lanewise.runtime.torch_tensors import breaks_graph


class Callee:
    """Takes arrays and scalars in the order that they were built with, and writes its results."""

    def __init__(self, name: str, signature: Signature, runner: Runner) -> None:
        self.entry_name, self.signature, self._runner = name, signature, runner
        self.imported_modules: list[Callee] = []  # Code for other devices.
        self._buffers = signature.buffers
        self._dtypes = [buffer.dtype.numpy for buffer in self._buffers]
        self._is_array = [isinstance(name, Buffer) for name in signature.parameters]
        self._is_scalar = [not is_array for is_array in self._is_array]
        self._written = [buffer in signature.written for buffer in self._buffers]
        self._bound_shapes = functools.lru_cache(64)(self._bind)

    @breaks_graph
    def __call__(self, *arguments: Any) -> None:
        """Every argument is checked before anything is written."""
        self.signature.check_count(self.entry_name, len(arguments))
        given = list(itertools.compress(arguments, self._is_array))
        scalars = tuple(itertools.compress(arguments, self._is_scalar))
        hosts = list(map(self._host, self._buffers, self._written, given))
        shapes = tuple([host.shape for host in hosts])
        native = self._bind(shapes, scalars) if scalars else self._bound_shapes(shapes)
        for host, dtype in zip(hosts, self._dtypes, strict=True):
            if host.dtype != dtype or not host.flags.c_contiguous:
                self._run_on_copies(native, hosts)
                break
        else:
            self._run(native, hosts)
        for array in itertools.compress(given, self._written):
            arrays.mark_written(array)

    def __getitem__(self, name: str) -> Callee:
        if name != self.entry_name:
            raise ArgumentError(f"name is {name!r}, but the function is {self.entry_name!r}")
        return self

    get_function = __getitem__

    def time_evaluator(
        self,
        func_name: str,
        dev: Device = CPU,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 0,
    ) -> Callable[..., Timings]:
        """A function of the same arguments that times this one, after one warm-up call."""
        function, device = self[func_name], existing(dev)
        if number < 1 or repeat < 1:
            raise ArgumentError(
                f"number and repeat are {number} and {repeat}, but must be at least 1"
            )
        return lambda *arguments: time_calls(
            functools.partial(function, *arguments),
            device.sync,
            number,
            repeat,
            min_repeat_ms / 1000,
        )

    @staticmethod
    def _host(buffer: Buffer, written: bool, value: Any) -> Host:
        if type(value) is np.ndarray:
            return value
        host = (arrays.writable if written else arrays.readable)(value, repr(buffer.name))
        if not isinstance(host, np.ndarray):
            raise ArgumentError(
                f"{buffer.name!r} is on {arrays.place_of(host)}, but must be on the CPU"
            )
        return host

    def _bind(self, shapes: tuple[Shape, ...], scalars: tuple[Any, ...] = ()) -> Callable[..., int]:
        values = self.signature.bind(shapes, scalars)
        spans = [
            Span(0, math.prod(shape) * buffer.dtype.bytes, written)
            for shape, buffer, written in zip(shapes, self._buffers, self._written, strict=True)
        ]
        return self._runner.bind(spans, list(values.values()))

    def _run(self, native: Callable[..., int], hosts: list[Host]) -> None:
        if native(*hosts):  # It found a read-only or overlapping array, and wrote nothing.
            self._check_memory(hosts)
            raise ArgumentError(f"the arguments of {self.entry_name} overlap")

    def _run_on_copies(self, native: Callable[..., int], hosts: list[Host]) -> None:
        """Copies what is not contiguous or in the machine's byte order, as kernels need both."""
        for buffer, host in zip(self._buffers, hosts, strict=True):
            check_dtype(buffer, host.dtype)
        self._check_memory(hosts)
        copies = [
            np.asarray(host, dtype, "C") for host, dtype in zip(hosts, self._dtypes, strict=True)
        ]
        self._run(native, copies)
        for host, copy in itertools.compress(zip(hosts, copies, strict=True), self._written):
            if copy is not host:
                np.copyto(host, copy)

    def _check_memory(self, hosts: list[Host]) -> None:
        named = list(zip(self._buffers, hosts, strict=True))
        for buffer, host in itertools.compress(named, self._written):
            if not host.flags.writeable:
                raise ArgumentError(
                    f"{buffer.name!r} is read-only, but the kernel writes to it: pass a copy"
                )
            steps = [step for size, step in zip(host.shape, host.strides, strict=True) if size > 1]
            if host.size and 0 in steps:
                raise ArgumentError(
                    f"{buffer.name!r} is broadcast, but the kernel writes to it: pass a copy"
                )
            for other, other_host in named:
                if other is not buffer and np.shares_memory(host, other_host):
                    raise ArgumentError(
                        f"{buffer.name!r} is written, but overlaps {other.name!r}: pass a copy"
                    )
