"""A program as one function, which can be exported."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from lanewise import kernel as k
from lanewise.fusion.program import Program
from lanewise.fusion.terms import Storage
from lanewise.ir.dtypes import DType
from lanewise.ir.memory import Buffer, address
from lanewise.ir.statements import Function
from lanewise.kernel.native import attach
from lanewise.kernel.trace import buffer_parameter, tracing
from lanewise.ops.geometry import Geometry
from lanewise.ops.stages import emit_recipe
from lanewise.runtime.arrays import Host


def as_function(
    name: str, program: Program, arrays: Sequence[Host], parameters: Mapping[int, str]
) -> Function:
    """It takes the arrays that `parameters` number, then its results. The others are built in."""

    def parameter(name: str, geometry: Geometry) -> Buffer:
        return buffer_parameter(name, geometry.dtype, [*geometry.shape, *[2] * geometry.is_complex])

    with tracing(program.target.vector_bytes) as trace:
        given = {at: parameter(own, _geometry(arrays[at])) for at, own in parameters.items()}
        buffers = {
            storage: parameter(f"result_{at}", term.geometry)
            for at, (storage, term) in enumerate(program.outputs.items())
        }
        memory = [k.allocate(DType.uint8, size, "temporary").buffer for size in program.sizes]

        def buffer(storage: Storage) -> Buffer:
            if storage.step:
                return attach(
                    address(memory[program.buffers[storage]]), storage.geometry.dtype
                ).buffer
            return given.get(storage.number) or _built_in(arrays[storage.number], storage.geometry)

        for _, launch, storages in program.stages:
            tables = [k.constants(each).buffer for each in launch.constants]
            buffers |= {
                each: buffer(each) for each in dict.fromkeys(storages) if each not in buffers
            }
            own = [*tables, *(buffers[each] for each in storages)]
            emit_recipe(launch.recipe, own, launch.scalars, program.target)
    return trace.function(name)


def _geometry(array: Host) -> Geometry:
    geometry = Geometry.of((array.shape, array.strides, array.dtype), "an argument", True)
    assert geometry
    return geometry


def _built_in(array: Host, geometry: Geometry) -> Buffer:
    """With the gaps that its strides leave, since the kernels were planned for those."""
    low, high, *_ = geometry.span(False)
    memory = np.zeros(high - low, np.uint8)
    np.ndarray(array.shape, array.dtype, memory, -low, array.strides)[...] = array
    return attach(address(k.constants(memory).buffer) - low, geometry.dtype).buffer
