"""`If`, `Loop` and `Scan`. A body in the graph is closed, so what a subgraph reads is passed in."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.frontends.models.guesses import current_guesses
from lanewise.frontends.models.known import KnownTensor
from lanewise.frontends.models.operands import axis_of, fixed_number, known_sizes, scalar, sizes
from lanewise.frontends.models.source import ModelError, UnsupportedError
from lanewise.frontends.onnx.file import OnnxGraph
from lanewise.frontends.onnx.operators.sequences import MOST_ITEMS
from lanewise.frontends.onnx.registry import translates
from lanewise.frontends.onnx.scope import ENTROPY, Scope, values
from lanewise.graph.nodes import Value, building, current_graph, defined_symbols, require_equal
from lanewise.graph.types import BOOL, INT64, TensorType
from lanewise.ir.errors import ArgumentError, Error
from lanewise.ir.sizes import Size, symbols_of
from lanewise.ops.composites.indexing import write_at
from lanewise.ops.composites.random import derived_key
from lanewise.ops.composites.shapes import (
    concatenate,
    element_at,
    flip,
    full,
    move_axis,
    stack,
    take,
    unsqueeze,
)
from lanewise.ops.primitives.control import branch, check, while_loop
from lanewise.ops.primitives.elementwise import cast
from lanewise.ops.primitives.sources import literal

# Takes the scope, the iteration's number, and the state. Gives the next condition, the next state,
# and then the scan outputs, which are stacked.
Iteration = Callable[[Scope, Value, list[Value]], list[Value]]

_SCANNED = "\0scanned"  # Names the inputs that a scan takes its rows from.


class VaryingScanOutputError(UnsupportedError):
    """The shape of what each iteration of a loop stacks is not known outside the loop."""


class Closure:
    """The tensors that some subgraphs read from around them. Constants need no passing."""

    def __init__(
        self, scope: Scope, graphs: Sequence[OnnxGraph], scanned: Sequence[Value] = ()
    ) -> None:
        names = [ENTROPY, *(name for graph in graphs for name in graph.free_names)]
        self._scope = scope
        self._items = {name: scope.items.get(name) for name in names}
        self._items[_SCANNED] = list(scanned)
        members: list[Any] = []
        for item in self._items.values():
            members += item if isinstance(item, list) else [item]
        tensors = [member for member in members if isinstance(member, Value)]
        self.operands = list(dict.fromkeys(tensors))

    def inside(self, inputs: Sequence[Value]) -> Scope:
        """A scope for a body that has these inputs in place of the operands."""
        inner: dict[Any, Any] = dict(zip(self.operands, inputs, strict=True))
        current_guesses().outer.update(zip(inputs, self.operands, strict=True))
        items: dict[str, Any] = {}
        for name, item in self._items.items():
            if isinstance(item, list):
                items[name] = [inner[member] for member in item]
            else:
                items[name] = inner.get(item, item)
        return replace(self._scope, items=items)


def _tensors(items: Sequence[Any]) -> list[Value]:
    tensors = values(items)
    if not all(isinstance(tensor, Value) for tensor in tensors):
        raise UnsupportedError("data decides what a sequence or an optional holds")
    return tensors


@translates("If")
def choose(
    condition: Value, *, then_branch: OnnxGraph, else_branch: OnnxGraph, scope: Scope
) -> tuple[Any, ...]:
    if len(then_branch.outputs) != len(else_branch.outputs):
        raise ModelError("its branches have different numbers of outputs")
    if known := known_sizes(scalar(condition, "condition", keeps_shape=True)):
        return tuple(scope.inline(then_branch if known[0] else else_branch, []))
    closure = Closure(scope, [then_branch, else_branch])
    flag = scalar(condition, "condition")
    failures: dict[OnnxGraph, Error] = {}

    def body(graph: OnnxGraph) -> Callable[..., list[Value]]:
        def trace(*inputs: Value) -> list[Value]:
            try:
                return _tensors(closure.inside(inputs).inline(graph, []))
            except ArgumentError as error:
                failures[graph] = error
                raise

        return trace

    try:
        return branch(flag, body(then_branch), body(else_branch), *closure.operands)
    except ArgumentError:
        if not failures:  # The results differ in rank, so the condition must be known.
            taken = then_branch if fixed_number(condition, "condition") else else_branch
            return tuple(scope.inline(taken, []))
    # Sizes that do not suit one branch are an error only for a call that takes it.
    ((failed, failure),) = failures.items()
    check(~flag if failed is then_branch else flag, ValueError, str(failure))
    return tuple(scope.inline(else_branch if failed is then_branch else then_branch, []))


def _repeat(
    closure: Closure,
    iteration: Iteration,
    state: list[Value],
    count: Value | None,
    condition: Value | None,
) -> list[Value]:
    """Runs `count` iterations, or fewer on a condition. Gives the state, and then the stacks."""
    state_count = len(state)
    stacked, always_continues = _trace_first_iteration(closure, iteration, state)
    is_counted = count is not None and (
        condition is None or (always_continues and _is_true(condition))
    )
    length: Size = 0
    if is_counted and stacked:  # Each stack is then filled in place.
        assert count is not None
        (length,) = sizes(known_sizes(count) or count, "trip count")
    stacks = [full((length, *tensor_type.shape), 0, tensor_type.dtype) for tensor_type in stacked]

    def body(number: Value, *inputs: Value) -> list[Value]:
        *carried, limit = inputs[: len(inputs) - len(closure.operands)]
        current_guesses().outer.update(zip(carried, state, strict=False))
        scope = closure.inside(inputs[len(carried) + 1 :])
        entropy = scope.items[ENTROPY]
        if isinstance(entropy, Value):  # Each iteration draws other numbers.
            scope.items[ENTROPY] = derived_key(entropy, number)
        continues, *results = iteration(scope, number, carried[:state_count])
        grown = [
            write_at(rows, row, [number], [0], 0)
            if is_counted
            else concatenate([rows, unsqueeze(row, 0)], 0)
            for rows, row in zip(carried[state_count:], results[state_count:], strict=True)
        ]
        is_short = number + 1 < limit
        return [
            is_short if condition is None else is_short & continues,
            number + 1,
            *results[:state_count],
            *grown,
        ]

    limit = literal(2**63 - 1, INT64) if count is None else scalar(count, "trip count")
    starts = limit > 0 if condition is None else (limit > 0) & scalar(condition, "condition")
    carried = [literal(0, INT64), *state, *stacks]
    return list(while_loop(starts, body, carried, limit, *closure.operands)[1:])


def _is_true(flag: Value) -> bool:
    return known_sizes(flag) == [True]


def _trace_first_iteration(
    closure: Closure, iteration: Iteration, state: list[Value]
) -> tuple[list[TensorType], bool]:
    """The types of what an iteration stacks, and whether its condition is always true."""
    label = current_graph().label
    with building() as trial:
        trial.label = label
        inputs = [trial.input(value.type) for value in state]
        current_guesses().outer.update(zip(inputs, state, strict=True))
        scope = closure.inside([trial.input(value.type) for value in closure.operands])
        continues, *results = iteration(scope, trial.input(TensorType((), INT64)), inputs)
    stacked = [result.type for result in results[len(state) :]]
    inner = {symbol for node in trial.nodes for symbol in defined_symbols(node)}
    if any(inner & symbols_of(tensor_type.shape) for tensor_type in stacked):
        raise VaryingScanOutputError("the shape of a scan output depends on data inside the loop")
    return stacked, _is_true(continues)


@translates("Loop")
def loop(
    count: Value | None, condition: Value | None, *state: Any, body: OnnxGraph, scope: Scope
) -> tuple[Any, ...]:
    if len(body.inputs) != 2 + len(state) or len(body.outputs) < 1 + len(state):
        raise ModelError(
            f"its body has {len(body.inputs)} inputs and {len(body.outputs)} outputs, "
            f"which do not fit its {len(state)} carried values"
        )
    if not all(isinstance(item, Value) for item in state):
        return _unrolled(count, condition, list(state), body, scope)

    def iteration(inner: Scope, number: Value, carried: list[Value]) -> list[Value]:
        continues, *results = _tensors(
            inner.inline(body, [number, KnownTensor(np.array(True)), *carried])
        )
        return [cast(scalar(continues, "body's condition"), BOOL), *results]

    try:
        return tuple(_repeat(Closure(scope, [body]), iteration, list(state), count, condition))
    except VaryingScanOutputError:
        if count is None:
            raise
    return _unrolled(count, condition, list(state), body, scope)


def _unrolled(
    count: Value | None, condition: Value | None, state: list[Any], body: OnnxGraph, scope: Scope
) -> tuple[Any, ...]:
    """Writes out each iteration, so that a sequence's length, or the shape of a row, is known."""
    iterations = 2**63 if count is None else fixed_number(count, "trip count")
    rows: list[list[Value]] = []
    while len(rows) < iterations and (condition is None or fixed_number(condition, "condition")):
        if len(rows) == MOST_ITEMS:
            raise UnsupportedError(
                f"a loop that must be unrolled may take at most {MOST_ITEMS:,} iterations"
            )
        inputs = [KnownTensor(np.array(len(rows))), KnownTensor(np.array(True)), *state]
        continues, *results = values(scope.inline(body, inputs))
        condition = condition and continues
        state = results[: len(state)]
        rows.append(results[len(state) :])
    return (*state, *(stack(column, 0) for column in zip(*rows, strict=True)))


@translates("Scan", since=9)
def scan(
    *operands: Value,
    body: OnnxGraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    scope: Scope,
) -> tuple[Value, ...]:
    if not 0 < num_scan_inputs <= len(operands) or len(body.inputs) != len(operands):
        raise ModelError("its body's inputs do not fit its own")
    state = list(operands[:-num_scan_inputs])
    zeros = [0] * (len(operands) + len(body.outputs))  # The default of each axis and direction.
    sources = []
    for x, axis, is_reversed in zip(
        operands[len(state) :],
        scan_input_axes or zeros,
        scan_input_directions or zeros,
        strict=False,
    ):
        rows = move_axis(x, axis_of(axis, x.ndim), 0)
        sources.append(flip(rows, 0) if is_reversed else rows)
        require_equal(rows.shape[0], sources[0].shape[0], "its inputs differ in length")

    def iteration(inner: Scope, number: Value, carried: list[Value]) -> list[Value]:
        rows = [take(source, number, 0) for source in values([inner.items[_SCANNED]])[0]]
        return [literal(True, BOOL), *_tensors(inner.inline(body, [*carried, *rows]))]

    count = KnownTensor.of_sizes([sources[0].shape[0]], (), INT64).value()
    results = _repeat(Closure(scope, [body], sources), iteration, state, count, None)
    stacks = (
        move_axis(flip(rows, 0) if is_reversed else rows, 0, axis_of(axis, rows.ndim))
        for rows, axis, is_reversed in zip(
            results[len(state) :],
            scan_output_axes or zeros,
            scan_output_directions or zeros,
            strict=False,
        )
    )
    return (*results[: len(state)], *stacks)


@translates("Scan", since=8)
def scan_batches(
    lengths: Value | None,
    *operands: Value,
    directions: Sequence[int] = (),
    scope: Scope,
    **options: Any,
) -> tuple[Value, ...]:
    if lengths is not None:
        raise UnsupportedError("sequence_lens is not supported")
    examples = (
        [element_at(operand, 0, number) for operand in operands]
        for number in range(operands[0].shape[0])
    )
    results = [
        scan(*example, scan_input_directions=directions, scope=scope, **options)
        for example in examples
    ]
    return tuple(stack(column, 0) for column in zip(*results, strict=True))
