"""A jitted function as a module, for arrays of fixed shapes."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from lanewise.driver.build import module_of
from lanewise.driver.inlining import as_function
from lanewise.driver.module import Module
from lanewise.driver.signature import Signature
from lanewise.driver.source_module import SourceModule
from lanewise.driver.targets import cpu_target
from lanewise.frontends.numpy import calls, results
from lanewise.frontends.numpy.arrays import TracedArray, from_memory, map_nested
from lanewise.frontends.numpy.interruptions import NotPure, RefusalError
from lanewise.frontends.numpy.programs import Programs, build_graph
from lanewise.frontends.numpy.trace import Trace, is_changed
from lanewise.frontends.numpy.watching import Watcher
from lanewise.graph.types import part_dtype
from lanewise.ir.errors import ArgumentError
from lanewise.ir.memory import Buffer
from lanewise.runtime.arrays import is_array, readable
from lanewise.transforms.interface import Output
from lanewise.transforms.pipeline import compile_graph


def as_module(
    name: str, function: Any, bound: inspect.BoundArguments, target: str
) -> Module | SourceModule:
    examples: list[tuple[str, Any]] = []

    def example(parameter: str, value: Any) -> Any:
        if not is_array(value):
            return value
        memory = readable(value, "an argument")
        examples.append((parameter, np.zeros(memory.shape, memory.dtype.newbyteorder("="))))
        return examples[-1][1]

    for parameter, value in bound.arguments.items():
        bound.arguments[parameter] = map_nested(lambda x: example(parameter, x), value)
    arrays = [array for _, array in examples]
    try:
        trace, parameters, result = _traced(f"cannot export {name!r}", function, bound, arrays)
    except RefusalError as error:
        raise ArgumentError(str(error)) from None
    returned = results.traced_in(result)
    buffers = [parameter._buffer for parameter in parameters]
    if any(is_changed(buffer) and buffer not in buffers for buffer in trace.outside):
        raise ArgumentError(f"cannot export {name!r}: it changes an array that is not an argument")
    if not returned and not any(map(is_changed, buffers)):
        raise ArgumentError(f"cannot export {name!r}: it returns no array, and changes none")
    with calls.tracing(trace):
        outputs = [(array._read(), Output()) for array in returned]
    outputs += [
        (trace.read(buffer), Output(None, buffer.source))
        for buffer in buffers
        if is_changed(buffer)
    ]
    recording = trace.tape.extract(outputs, with_checks=True)

    # The arguments that it uses stay inputs, and every other array and number becomes a constant.
    numbers = {id(array): number for number, array in enumerate(arrays)}
    used = [numbers[id(array)] for array in recording.arrays if id(array) in numbers]
    fixed = [
        None if id(array) in numbers else np.array(array, order="C") for array in recording.arrays
    ]
    graph, arguments = build_graph(
        recording.outline, recording.integers, [*fixed, *recording.numbers]
    )
    inputs = [place for place, data in enumerate(fixed) if data is None]
    ends = [
        output if output.replaces is None else Output(None, inputs.index(output.replaces))
        for _, output in recording.outline.outputs
    ]
    placed = [
        argument._replace(number=number) for argument, number in zip(arguments, used, strict=True)
    ]
    executable = compile_graph(graph, placed, ends, cpu_target(target))
    declared = [
        Buffer(parameter, part_dtype(array.dtype), [*array.shape, *[2] * (array.dtype.kind == "c")])
        for parameter, array in examples
    ]
    whole = as_function(name, executable, declared)
    return module_of(whole, target, Signature.of(whole))


def _traced(
    forbids: str, function: Any, bound: inspect.BoundArguments, arrays: list[Any]
) -> tuple[Trace, list[TracedArray], Any]:
    """The trace, the stand-ins for the arrays, and what the function returned."""
    trace = Trace(Programs(), is_sealed=True, forbids_breaks=forbids, is_export=True)
    watcher = Watcher(trace)
    try:
        with calls.tracing(trace):
            result = watcher.call(function, bound.args, bound.kwargs)
        found = {id(array._buffer.original): array for array in watcher.arrays}
        return trace, [found[id(array)] for array in arrays], result
    except RefusalError:
        raise
    except (NotPure, Exception):
        trace = Trace(Programs(), is_sealed=False, forbids_breaks=forbids, is_export=True)
    # No code but the function's can reach the examples, so they are not outside arrays.
    stand_ins = {id(array): from_memory(trace, array, is_outside=False) for array in arrays}
    arguments, keywords = map_nested(lambda x: stand_ins.get(id(x), x), (bound.args, bound.kwargs))
    with calls.tracing(trace):
        return trace, list(stand_ins.values()), function(*arguments, **keywords)
