"""A function of grids, compiled for a device. Its host part runs once for each set of scalars."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.codegen.kernels import gpu_source
from lanewise.codegen.llvm.machine import llvm
from lanewise.codegen.targets import Target
from lanewise.ir import statements as s
from lanewise.ir.errors import ArgumentError
from lanewise.ir.expressions import Var
from lanewise.ir.interpreter import IrInterpreter
from lanewise.ir.memory import Buffer
from lanewise.ir.traversal import walk
from lanewise.runtime.artifacts import Artifact
from lanewise.runtime.gpu.backend import Driver, GridLaunch
from lanewise.runtime.gpu.replay import STATUS_BYTES, Action, Clear, LaunchReplay, StatusCheck
from lanewise.runtime.kernels import counted


class DeviceFunction:
    def __init__(self, function: s.Function, backend: Driver, target: Target) -> None:
        backend.check_process()
        self.backend, (self.program, source) = backend, gpu_source(function, target)
        kernels = self.program.kernels.values()
        sizes = {kernel.function.name: kernel.shared_bytes for kernel in kernels}
        for kernel in kernels:
            assert target.group is not None
            count, most = len(_buffers_of(kernel.function)), target.group.arrays
            if count > most:
                raise ArgumentError(f"a kernel uses {count} arrays, but {backend} allows {most}")
        identity = f"{backend.compiler_version(target)}\n{source}"
        with llvm():  # Threads that want one kernel compile it once.
            code = counted(
                identity, target, lambda: Artifact(backend.compile(source, target), ())
            ).code
            self.kernels = dict(zip(self.program.kernels, backend.load(code, sizes), strict=True))
        self.tables = {
            table.buffer: backend.upload_table(np.frombuffer(table.data, np.uint8))
            for table in walk(self.program.host.body)
            if isinstance(table, s.Constants)
        }

    def bind(self, scalars: Sequence[int | float], tables: Sequence[Any] = ()) -> LaunchReplay:
        """The function takes the `tables`' memory, then a call's arrays, then the scalars."""
        program, host = self.program, _Host(self)
        parameters = program.host.parameters
        for var, value in zip(parameters[len(parameters) - len(scalars) :], scalars, strict=True):
            assert isinstance(var, Var)
            host.values[var] = np.array([value], var.dtype.numpy)
        with np.errstate(all="ignore"):
            host.run(program.host.body)
        if program.failures:
            host.sizes[program.status] = STATUS_BYTES
        buffers = _buffers_of(program.host)
        arrays = buffers[len(tables) :]
        places: dict[Buffer, Any] = self.tables | dict(zip(buffers, tables, strict=False))
        places |= zip([*arrays, *host.sizes], itertools.count())
        actions: list[Action] = [Clear(places[program.status])] if program.failures else []
        for launch in host.launches:
            actions.append(launch._replace(buffers=[places[buffer] for buffer in launch.buffers]))
            if program.status in launch.buffers:
                actions.append(StatusCheck(places[program.status], program.failures))
        return LaunchReplay(self.backend, actions, len(arrays), list(host.sizes.values()))


def _buffers_of(function: s.Function) -> list[Buffer]:
    return [parameter for parameter in function.parameters if isinstance(parameter, Buffer)]


class _Host(IrInterpreter):
    def __init__(self, function: DeviceFunction) -> None:
        super().__init__()
        self.function = function
        self.launches: list[GridLaunch] = []
        self.sizes: dict[Buffer, int] = {}  # Of its scratch, in bytes.

    def execute(self, statement: s.Statement) -> None:
        match statement:
            case s.Allocate(buffer, size):
                length = max(self.exact(size), 0) * buffer.dtype.bytes
                self.sizes[buffer] = max(self.sizes.get(buffer, 0), length)
            case s.Grid(key, _, extent, threads):
                function = self.function.program.kernels[key].function
                scalars = [self.values[x] for x in function.parameters if isinstance(x, Var)]
                if (blocks := self.scalar(extent)) > 0:
                    kernel, buffers = self.function.kernels[key], _buffers_of(function)
                    self.launches.append(GridLaunch(kernel, blocks, threads, buffers, scalars))
            case s.Constants():
                pass
            case _:
                super().execute(statement)

    def exact(self, size: Any) -> int:
        """A product that cannot overflow, and look small."""
        if size.op == "multiply":
            return self.exact(size.operands[0]) * self.exact(size.operands[1])
        return self.scalar(size)
