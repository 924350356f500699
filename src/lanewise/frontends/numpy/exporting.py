"""A jitted function as a module, for arrays of fixed shapes."""

from __future__ import annotations

import functools
import inspect
from typing import Any, NamedTuple

import numpy as np

from lanewise.driver.executables.interface import CParameter, Export
from lanewise.driver.executables.modules import module_for
from lanewise.driver.module import Module
from lanewise.driver.source_module import SourceModule
from lanewise.driver.targets import cpu_target
from lanewise.frontends.models.size_limits import TOO_LARGE
from lanewise.frontends.numpy import stored
from lanewise.frontends.numpy.arrays import TracedArray, from_memory
from lanewise.frontends.numpy.calls import NumpyCall, tracing
from lanewise.frontends.numpy.containers import leaves, map_nested
from lanewise.frontends.numpy.counted import counted_of, shape_array
from lanewise.frontends.numpy.interruptions import NotPure, RefusalError
from lanewise.frontends.numpy.lifting import lift
from lanewise.frontends.numpy.outlines import Delivery, build_graph
from lanewise.frontends.numpy.programs import Programs
from lanewise.frontends.numpy.reach import reach_of
from lanewise.frontends.numpy.tape import Recording
from lanewise.frontends.numpy.trace import Trace
from lanewise.frontends.numpy.watching import Watcher
from lanewise.graph.nodes import Graph
from lanewise.graph.rewriting import size_nodes
from lanewise.ir.errors import ArgumentError
from lanewise.runtime.arrays import as_numpy, is_array, readable
from lanewise.runtime.executable import Executable
from lanewise.transforms.interface import Output
from lanewise.transforms.pipeline import compile_graph


class _Traced(NamedTuple):
    trace: Trace
    parameters: list[TracedArray]
    result: Any


def as_module(
    name: str, function: Any, bound: inspect.BoundArguments, target: str
) -> Module | SourceModule:
    given: list[Any] = []
    examples: list[Any] = []
    declared: list[CParameter] = []

    def example(parameter: str, value: Any) -> Any:
        if not is_array(value):
            return value
        memory = readable(value, "an argument")
        given.append(memory)
        examples.append(np.zeros(memory.shape, memory.dtype.newbyteorder("=")))
        declared.append(CParameter(parameter, memory.shape, examples[-1].dtype))
        return examples[-1]

    for parameter, value in bound.arguments.items():
        bound.arguments[parameter] = map_nested(functools.partial(example, parameter), value)
    call = NumpyCall(function, bound.args, bound.kwargs)
    refused = f"cannot export {name!r}"
    try:
        traced = _sealed(call, examples, refused) or _unsealed(call, examples, refused)
        recording, results = _recording(traced, refused)
    except RefusalError as error:
        raise ArgumentError(str(error)) from None
    graph, executable = _compiled(recording, examples, target)
    trace = traced.trace
    del traced  # Only what the function has stored then stays alive.
    if not trace.is_sealed and trace.has_live_buffers():
        _compute_stored(trace, examples, given)
    export = Export(name, executable, declared, results, (), size_nodes(graph), TOO_LARGE)
    return module_for(export, target)


def _sealed(call: NumpyCall, examples: list[Any], refused: str) -> _Traced | None:
    watcher = Watcher(Trace(Programs(), is_sealed=True, forbids_breaks=refused, is_export=True))
    try:
        with tracing(watcher.trace):
            result = watcher.call(call)
    except RefusalError:
        raise
    except (NotPure, Exception):
        return None
    found = {id(array._buffer.original): array for array in watcher.arrays}
    return _Traced(watcher.trace, [found[id(example)] for example in examples], result)


def _unsealed(call: NumpyCall, examples: list[Any], refused: str) -> _Traced:
    if reason := reach_of(call).objection:
        raise RefusalError(f"{refused}: {reason}")
    trace = Trace(Programs(), is_sealed=False, forbids_breaks=refused, is_export=True)
    # No code but the function's can reach the examples, so they are not outside arrays.
    stand_ins = {id(array): from_memory(trace, array, is_outside=False) for array in examples}
    given = call.arguments, call.keywords
    arguments, keywords = map_nested(lambda value: stand_ins.get(id(value), value), given)
    with tracing(trace):
        result = call.function(*arguments, **keywords)
    return _Traced(trace, list(stand_ins.values()), result)


def _compute_stored(trace: Trace, examples: list[Any], given: list[Any]) -> None:
    """The function's effects have happened, so what it stored must be what a call would store."""
    for example, memory in zip(examples, given, strict=True):
        example[...] = as_numpy(memory)
    trace.flush()
    trace.is_open = False
    stored.replace_stand_ins(trace, [])
    stored.check_none_is_left(trace)


def _recording(traced: _Traced, refused: str) -> tuple[Recording, list[str]]:
    """With the names of its results."""
    trace = traced.trace
    buffers = [parameter._buffer for parameter in traced.parameters]
    if any(buffer not in buffers for buffer in trace.changed_buffers()):
        raise RefusalError(f"{refused}: it changes an array that is not an argument")
    with tracing(trace):
        results = _results(traced.result)
        deliveries = [Delivery(array._read(), Output()) for array in results.values()]
    for buffer in buffers:
        if buffer.is_changed:
            deliveries.append(Delivery(trace.read(buffer), Output(replaces=buffer.source)))
    if not deliveries:
        raise RefusalError(
            f"{refused}: it returns no array, and changes none. Return what it computes"
        )
    return trace.tape.extract(deliveries, with_checks=True), list(results)


def _results(returned: Any) -> dict[str, TracedArray]:
    """By name. One whose length depends on data is padded, and its shape comes after them all."""
    results, shapes = {}, {}
    arrays = [leaf for leaf in leaves(returned) if type(leaf) in (TracedArray, np.ndarray)]
    for number, array in enumerate(arrays):
        name, counted = f"result_{number}", counted_of(array)
        results[name] = counted.padded if counted else lift(array)
        if counted:
            shapes[f"{name}_shape"] = shape_array(counted)
    return results | shapes


def _compiled(recording: Recording, examples: list[Any], target: str) -> tuple[Graph, Executable]:
    """The arguments that it uses stay inputs, and every other array and number is built in."""
    parameters = {id(example): number for number, example in enumerate(examples)}
    built_in = [
        None if id(array) in parameters else np.array(array, order="C")
        for array in recording.arrays
    ]
    graph, arguments = build_graph(
        recording.outline, recording.integers, [*built_in, *recording.numbers]
    )
    inputs = [place for place, data in enumerate(built_in) if data is None]
    renumbered = [
        argument._replace(number=parameters[id(recording.arrays[place])])
        for argument, place in zip(arguments, inputs, strict=True)
    ]
    outputs = [
        output if output.replaces is None else Output(replaces=inputs.index(output.replaces))
        for output in recording.outline.outputs
    ]
    return graph, compile_graph(graph, renumbered, outputs, cpu_target(target))
