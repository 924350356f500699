"""A function of grids, compiled for a device. Its host part runs once for each set of scalars."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lanewise.codegen.kernels import gpu_source
from lanewise.codegen.llvm.machine import llvm
from lanewise.codegen.targets import Target
from lanewise.ir import statements as s
from lanewise.ir.errors import ArgumentError
from lanewise.ir.expressions import Var
from lanewise.ir.interpreter import Machine
from lanewise.ir.memory import Buffer
from lanewise.ir.traversal import walk
from lanewise.runtime.artifacts import Artifact
from lanewise.runtime.gpu.backend import Backend, DeviceArray, Queue
from lanewise.runtime.kernels import counted


class _Launch(NamedTuple):
    kernel: Any
    blocks: int
    threads: int
    buffers: list[Buffer]
    scalars: list[Any]


class DeviceFunction:
    def __init__(self, function: s.Function, backend: Backend, target: Target) -> None:
        backend.check_process()
        self.backend, (self.program, source) = backend, gpu_source(function, target)
        sizes = {each.function.name: each.shared_bytes for each in self.program.kernels.values()}
        for kernel in self.program.kernels.values():
            count = sum(isinstance(each, Buffer) for each in kernel.function.parameters)
            if count > backend.most_arrays:
                raise ArgumentError(
                    f"a kernel uses {count} arrays, but {backend} allows {backend.most_arrays}"
                )
        identity = f"{backend.compiler_version(target)}\n{source}"
        with llvm():  # Threads that want one kernel compile it once.
            code = counted(
                identity, target, lambda: Artifact(backend.compile(source, target), ())
            ).code
            self.kernels = dict(zip(self.program.kernels, backend.load(code, sizes), strict=True))
        tables = [each for each in walk(self.program.host.body) if isinstance(each, s.Constants)]
        self.tables = {
            table.buffer: backend.upload_table(np.frombuffer(table.data, np.uint8))
            for table in tables
        }

    def bind(self, scalars: Sequence[int | float], tables: Sequence[Any] = ()) -> Run:
        """The function takes the `tables`' memory, then a call's arrays, then the scalars."""
        parameters, host = self.program.host.parameters, _Host(self)
        for var, value in zip(parameters[len(parameters) - len(scalars) :], scalars, strict=True):
            assert isinstance(var, Var)
            host.values[var] = np.array([value], var.dtype.numpy)
        with np.errstate(all="ignore"):
            host.run(self.program.host.body)
        if self.program.failures:
            host.sizes[self.program.status] = 4
        return Run(self, host.launches, host.sizes, tables)


@dataclass
class Run:
    function: DeviceFunction
    launches: list[_Launch]
    sizes: dict[Buffer, int]  # Of its scratch, in bytes.
    tables: Sequence[Any]

    def __call__(self, queue: Queue, arrays: Sequence[DeviceArray]) -> None:
        scratch = [queue.allocate(size) for size in self.sizes.values()]
        self.enqueue(queue.stream, [array.memory for array in arrays], scratch)

    def enqueue(self, stream: int, operands: Sequence[Any], scratch: Sequence[Any]) -> None:
        """Takes the driver's memory for each array, and for each of `sizes` in order."""
        program, backend = self.function.program, self.function.backend
        backend.check_process()
        given = [*self.tables, *operands]
        memory: dict[Any, Any] = dict(zip(program.host.parameters, given, strict=False))
        memory |= self.function.tables
        memory |= zip(self.sizes, scratch, strict=False)
        if program.failures:
            backend.write(memory[program.status], status := np.zeros(4, np.uint8), stream)
        for kernel, blocks, threads, buffers, values in self.launches:
            arguments = [*map(memory.__getitem__, buffers), *values]
            backend.launch(kernel, blocks, threads, arguments, stream)
            if program.status in buffers:
                backend.read(memory[program.status], 0, status, stream)
                if code := status.view(np.int32)[0]:
                    raise program.failures[code - 1].error()


class _Host(Machine):
    def __init__(self, function: DeviceFunction) -> None:
        super().__init__()
        self.function, self.launches, self.sizes = function, list[_Launch](), dict[Buffer, int]()

    def execute(self, statement: s.Statement) -> None:
        match statement:
            case s.Allocate(buffer, size):
                length = max(self.exact(size), 0) * buffer.dtype.bytes
                self.sizes[buffer] = max(self.sizes.get(buffer, 0), length)
            case s.Grid(key, _, extent, threads):
                parameters = self.function.program.kernels[key].function.parameters
                buffers = [each for each in parameters if isinstance(each, Buffer)]
                scalars = [self.values[each] for each in parameters if isinstance(each, Var)]
                if (blocks := self.scalar(extent)) > 0:
                    kernel = self.function.kernels[key]
                    self.launches.append(_Launch(kernel, blocks, threads, buffers, scalars))
            case s.Constants():
                pass
            case _:
                super().execute(statement)

    def exact(self, size: Any) -> int:
        """A product that cannot overflow, and look small."""
        if size.op == "multiply":
            return self.exact(size.operands[0]) * self.exact(size.operands[1])
        return self.scalar(size)
