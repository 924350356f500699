"""Makes a plan append to its state in place, as a decoder's cache wants.

Where an output that feeds an input is that input with something joined to its end, the input
becomes a buffer with spare capacity. The past is a slice of the buffer, the new part is written
behind it, and the present is a longer slice. The past is never written, so a call that fails has
changed nothing that counts. Where data says which rows are written, a check makes sure of that.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lanewise.frontends.models.base_plan import WRITES_THE_PAST, Append, AppendingPlan, Feedback
from lanewise.frontends.models.planning import ModelPlan, compile_dense
from lanewise.frontends.models.routes import planning_lock
from lanewise.graph.nodes import Graph, Node, Value, building
from lanewise.graph.rewriting import inline
from lanewise.graph.types import INT64
from lanewise.ir.sizes import Atom, Size, is_at_least, size_of, symbols_of
from lanewise.ops.composites.shapes import slice_axis, with_size
from lanewise.ops.primitives.control import check
from lanewise.ops.primitives.elementwise import cast
from lanewise.ops.primitives.movement import SCATTER, scatter
from lanewise.ops.primitives.sources import UNDEFINED, size_value
from lanewise.transforms.interface import Output
from lanewise.transforms.readers import is_box


class _AppendMatch(NamedTuple):
    append: Append
    writes: tuple[Node, ...]  # The scatters of the new parts, in order.


def possible_feedbacks(plan: ModelPlan) -> tuple[Feedback, ...]:
    """Each output that is an input with something joined to its end, as a decoder's cache is."""
    numbers = {value: number for number, value in enumerate(plan.graph.inputs)}
    feedbacks: dict[int, Feedback] = {}  # By the input, which only one output can feed.
    for output, value in enumerate(plan.graph.outputs):
        chain = _scatters_behind(value)
        number = numbers.get(chain[0].operands[1]) if chain else None
        if number is not None and _find_append(plan, Feedback(output, number), {}):
            feedbacks.setdefault(number, Feedback(output, number))
    return tuple(feedbacks.values())


def appending_plan(plan: ModelPlan, feedbacks: tuple[Feedback, ...]) -> AppendingPlan:
    """It is made once, and kept with the plan."""
    if feedbacks not in plan.variants:
        with planning_lock(), np.errstate(all="ignore"):
            if feedbacks not in plan.variants:
                plan.variants[feedbacks] = _compiled(plan, feedbacks)
    variant: AppendingPlan = plan.variants[feedbacks]
    return variant


def _compiled(plan: ModelPlan, feedbacks: Sequence[Feedback]) -> AppendingPlan:
    capacities: dict[Size, Atom] = {}
    candidates = [_find_append(plan, feedback, capacities) for feedback in feedbacks]
    matches = [found for found in candidates if found is not None]
    appends = [found.append for found in matches]
    if not appends:
        return AppendingPlan(plan.executable, [])
    replaced = {append.feedback.output: append.feedback.input for append in appends}
    graph = _with_buffers(plan.graph, matches)
    outputs = [Output(replaces=replaced.get(number)) for number in range(len(graph.outputs))]
    symbols = [*plan.symbols, *capacities.values()]
    return AppendingPlan(compile_dense(graph, outputs, plan.target, symbols), appends)


def _scatters_behind(value: Value) -> list[Node]:
    """A concatenation is a chain of scatters on undefined memory. Any other value gives none."""
    chain = list[Node]()
    while node := value.comes_from(SCATTER):
        chain.insert(0, node)
        value = node.operands[0]
    return chain if value.comes_from(UNDEFINED) else []


def _find_append(
    plan: ModelPlan, feedback: Feedback, capacities: dict[Size, Atom]
) -> _AppendMatch | None:
    past, present = plan.graph.inputs[feedback.input], plan.graph.outputs[feedback.output]
    chain = _scatters_behind(present)
    if len(chain) < 2 or chain[0].operands[1] is not past:
        return None
    first, *writes = chain
    index = first.attributes["index"]
    is_whole = is_box(first) and index.is_identity(past.shape, past.shape)
    if past.ndim != present.ndim or not is_whole:
        return None
    grown = [axis for axis in range(past.ndim) if past.shape[axis] != present.shape[axis]]
    # The buffer is enlarged before the call, so its new length must not depend on data.
    if len(grown) != 1 or not symbols_of(present.shape) <= {*plan.symbols}:
        return None
    (axis,) = grown
    if not all(_may_follow(write, axis, past.shape[axis]) for write in writes):
        return None
    length = present.shape[axis]
    capacity = capacities.setdefault(length, Atom("capacity"))
    return _AppendMatch(Append(feedback, axis, length, capacity), tuple(writes))


def _may_follow(write: Node, axis: int, past_length: Size) -> bool:
    """Whether it is a block behind the past, or else its indices alone give its rows."""
    index = write.attributes["index"]
    if is_box(write):
        return is_at_least(index.starts[axis], past_length)
    moves_along = any(move.axis == axis for moves in index.moves for move in moves)
    return write.attributes["axes"] == (axis,) and index.starts[axis] == 0 and not moves_along


def _written(buffer: Value, write: Node, operands: Sequence[Value], past_length: Size) -> Value:
    patch, *indices = operands
    for rows in indices:
        check(cast(rows, INT64) >= size_value(past_length), ValueError, WRITES_THE_PAST)
    return scatter(buffer, patch, indices=indices, **write.attributes)


def _with_buffers(graph: Graph, matches: Sequence[_AppendMatch]) -> Graph:
    appends = [found.append for found in matches]
    finished_by = {found.writes[-1]: found for found in matches}
    patches: dict[Node, Sequence[Value]] = {}  # Each with its indices.
    buffers: dict[int, Value] = {}  # The latest value of each, by the number of its input.

    def rule(node: Node, operands: tuple[Value, ...]) -> list[Value] | None:
        if node.operation is SCATTER:
            patches[node] = operands[1:]
        if node not in finished_by:
            return None
        append, writes = finished_by[node]
        number = append.feedback.input
        past_length = graph.inputs[number].shape[append.axis]
        for write in writes:
            buffers[number] = _written(buffers[number], write, patches[write], past_length)
        return [slice_axis(buffers[number], append.axis, 0, append.length)]

    by_input = {append.feedback.input: append for append in appends}
    with building() as result:
        inputs = []
        for number, value in enumerate(graph.inputs):
            if (append := by_input.get(number)) is None:
                inputs.append(result.input(value.type))
                continue
            shape = with_size(value.shape, append.axis, size_of(append.capacity))
            buffers[number] = result.input(value.type._replace(shape=shape))
            inputs.append(slice_axis(buffers[number], append.axis, 0, value.shape[append.axis]))
        result.outputs = inline(graph, inputs, rule)
    for append in appends:
        result.outputs[append.feedback.output] = buffers[append.feedback.input]
    return result
