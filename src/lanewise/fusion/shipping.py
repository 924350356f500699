"""A program as one function, which can be exported."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from lanewise import kernel as k
from lanewise.driver.build import module_of
from lanewise.driver.module import Module
from lanewise.driver.signature import Signature
from lanewise.driver.source_module import SourceModule
from lanewise.driver.targets import cpu_target
from lanewise.fusion.program import Program
from lanewise.fusion.terms import Storage, Term, copied
from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Expr, constant
from lanewise.ir.memory import Buffer
from lanewise.ir.statements import Function
from lanewise.ir.traversal import shift_accesses
from lanewise.kernel.trace import buffer_parameter, tracing
from lanewise.ops.geometry import Geometry, description_of
from lanewise.ops.stages import emit_recipe
from lanewise.runtime.arrays import Host


def as_module(
    name: str, terms: Sequence[Term], arrays: Sequence[Host], names: Sequence[str], target: str
) -> Module | SourceModule:
    """The first `arrays` are its parameters, which have `names`. Its results are in C order."""
    in_order = [
        term
        if term.geometry.order == sorted(term.geometry.order)
        else copied(term, range(len(term.shape)))
        for term in terms
    ]
    program = Program(in_order, cpu_target(target))
    function = _as_function(name, program, arrays, dict(enumerate(names)))
    return module_of(function, target, Signature.of(function))


def _as_function(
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
        temporaries, origins = dict[tuple[int, DType], Buffer](), dict[Buffer, Expr]()

        def buffer(storage: Storage) -> Buffer:
            """Memory is reused only within one dtype, as C's rules on aliasing ask."""
            if storage.step:
                key = number, dtype = program.buffers[storage], storage.geometry.dtype
                if key not in temporaries:
                    size = -(-program.sizes[number] // dtype.bytes)
                    temporaries[key] = k.allocate(dtype, size, "temporary").buffer
                return temporaries[key]
            if storage.number in given:
                return given[storage.number]
            built_in, origin = _built_in(arrays[storage.number], storage.geometry)
            origins[built_in] = constant(origin)
            return built_in

        for _, launch, storages in program.stages:
            tables = [k.constants(each).buffer for each in launch.constants]
            buffers |= {
                each: buffer(each) for each in dict.fromkeys(storages) if each not in buffers
            }
            own = [*tables, *(buffers[each] for each in storages)]
            emit_recipe(launch.recipe, own, launch.scalars, program.target)
    function = trace.function(name)
    return replace(function, body=shift_accesses(function.body, origins))


def _geometry(array: Host) -> Geometry:
    geometry = Geometry.of(description_of(array), "an argument", True)
    assert geometry
    return geometry


def _built_in(array: Host, geometry: Geometry) -> tuple[Buffer, int]:
    """With the gaps that the kernels were planned for, and where its first element is."""
    low, high, *_ = geometry.span(False)
    memory = np.zeros(high - low, np.uint8)
    np.ndarray(array.shape, array.dtype, memory, -low, array.strides)[...] = array
    return k.constants(memory.view(geometry.dtype.numpy)).buffer, -low // geometry.dtype.bytes
