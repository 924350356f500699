"""A model that is called inside a jitted function. Its graph becomes part of the function's."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.api.models.base_model import BaseModel
from lanewise.api.models.inputs import check_shape, converted
from lanewise.api.models.model import Model
from lanewise.frontends.models.planning import ModelPlan, TooGeneralError
from lanewise.frontends.models.source import Port
from lanewise.frontends.numpy.arrays import TracedArray, from_slot, kind_of
from lanewise.frontends.numpy.dispatch import dispatch
from lanewise.frontends.numpy.interruptions import UntraceableError
from lanewise.frontends.numpy.lifting import lift
from lanewise.frontends.numpy.outlines import Action
from lanewise.frontends.numpy.tape import Inference, Tape
from lanewise.frontends.numpy.trace import current
from lanewise.frontends.numpy.vocabulary.assignment import astype
from lanewise.graph.nodes import Graph, Value
from lanewise.graph.rewriting import has_effect, inline, size_nodes
from lanewise.graph.types import is_floating
from lanewise.ir.sizes import Shape, symbols_of
from lanewise.runtime.devices import CPU

_MOST_KEPT = 32  # Graphs for one model.
# By the inputs' shapes, and by which of a trace's calls it is. A string says why there is none.
_Steps = dict[tuple[tuple[Shape, ...], int], Inference | str]
_steps: weakref.WeakKeyDictionary[Model, _Steps] = weakref.WeakKeyDictionary()


def traced_results(model: BaseModel, given: Sequence[Any]) -> list[Any]:
    """A model that cannot be traced is a break."""

    def run(*arrays: Any) -> list[Any]:
        return model.results(arrays)

    results: list[Any] = dispatch(functools.partial(_record, model), run, "a model", given, {})
    return results


def _record(model: BaseModel, *given: Any) -> list[TracedArray]:
    trace = current()
    if not isinstance(model, Model):
        raise UntraceableError("a saved model holds code, and no graph")
    if model.source.draws_random_numbers:
        raise UntraceableError("it draws random numbers")
    if trace.device != CPU:
        raise UntraceableError(f"the model is on {CPU}, and the function runs on {trace.device}")
    arrays = [_as_input(value, port) for value, port in zip(given, model.inputs, strict=True)]
    step = _step_for(model, tuple([array._shape for array in arrays]), trace.tape)
    slots = trace.tape.append(step, [array._read() for array in arrays])
    return [from_slot(trace, slot, None, kind_of(arrays)) for slot in slots]


def _as_input(value: Any, port: Port) -> TracedArray:
    if type(value) is not TracedArray:
        return lift(converted(value, port, CPU))
    array, wanted = lift(value), np.dtype(port.dtype)
    check_shape(array._shape, port)
    if array._dtype == wanted:
        return array
    is_rounding = is_floating(array._dtype) and is_floating(wanted)
    # NumPy calls int64 to float64 safe, though it changes large integers.
    is_exact = np.can_cast(array._dtype, wanted) and array._dtype.itemsize < 8
    if not (is_rounding or is_exact):
        raise UntraceableError(f"its input {port.name!r} is {array._dtype}, and not {wanted}")
    return astype(array, wanted)


def _step_for(model: Model, shapes: tuple[Shape, ...], tape: Tape) -> Inference:
    steps, call_number = _steps.setdefault(model, {}), 0
    while True:
        step = steps.get((shapes, call_number))
        if step is None:
            if len(steps) >= _MOST_KEPT + call_number:
                steps.clear()
            step = steps[shapes, call_number] = _new_step(model, shapes)
        if isinstance(step, str):
            raise UntraceableError(step)
        # Two calls must not share the symbols of sizes that depend on their data.
        is_in_use = any(earlier.inference is step for earlier in tape.steps)
        if not (is_in_use and size_nodes(step.action.options[0])):
            return step
        call_number += 1


def _new_step(model: Model, shapes: tuple[Shape, ...]) -> Inference | str:
    try:
        graph = ModelPlan(model.source, shapes, {}, CPU.target).graph
    except TooGeneralError:
        return "its graph depends on the elements of an input"
    nodes = size_nodes(graph)
    for port, value in zip(model.outputs, graph.outputs, strict=True):
        for symbol in symbols_of(value.shape):
            return f"its node {nodes[symbol]!r} sets the shape of {port.name!r} from data"
    action = Action(_inline, len(shapes), (graph,), ())
    types = [value.type for value in graph.outputs]
    return Inference(action, (), types, can_fail=any(map(has_effect, graph.nodes)))


def _inline(*operands_and_graph: Any) -> tuple[Value, ...]:
    operands: Sequence[Value] = operands_and_graph[:-1]
    graph: Graph = operands_and_graph[-1]
    if [value.type for value in operands] != [value.type for value in graph.inputs]:
        raise ValueError("a model's graph is for fixed sizes")  # Its caller then fixes them too.
    return tuple(inline(graph, operands))
