"""Recurrent layers: one product for the inputs of every step, and then a loop over time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from lanewise.graph.nodes import Value
from lanewise.graph.types import INT64
from lanewise.ir.sizes import is_fixed
from lanewise.ops.composites.activations import clip
from lanewise.ops.composites.linear_algebra import matmul
from lanewise.ops.composites.shapes import element_at, slice_axis, swap_last_axes, take, unsqueeze
from lanewise.ops.primitives.control import while_loop
from lanewise.ops.primitives.elementwise import ELEMENTWISE, where
from lanewise.ops.primitives.movement import (
    RESHAPE,
    SCATTER,
    VIEW,
    IndexMap,
    Move,
    broadcast_to,
    scatter,
)
from lanewise.ops.primitives.sources import (
    CONSTANT,
    LITERAL,
    UNDEFINED,
    literal,
    size_value,
    undefined,
)

Activation = Callable[[Value], Value]

_ON_CONSTANTS = (CONSTANT, LITERAL, UNDEFINED, VIEW, RESHAPE, SCATTER, ELEMENTWISE)
_MOST_REPEATED_NODES = 64


class Cell(Protocol):
    def step(self, inputs: Value, state: Sequence[Value], weights: Sequence[Value]) -> list[Value]:
        """The next state, of which the first is the output.

        The inputs are (batch, gates * size), already multiplied by their weights and biased.
        The first of the weights is the recurrent matrix, (gates * size, size).
        """


def _gates(x: Value, count: int) -> list[Value]:
    last, size = x.ndim - 1, x.shape[-1] // count
    return [slice_axis(x, last, number * size, size) for number in range(count)]


def _limited(x: Value, limit: float | None) -> Value:
    return x if limit is None else clip(x, -limit, limit)


class PlainCell(NamedTuple):
    activation: Activation
    limit: float | None = None  # On the magnitude of what each gate's activation takes.

    def step(self, inputs: Value, state: Sequence[Value], weights: Sequence[Value]) -> list[Value]:
        total = inputs + matmul(state[0], swap_last_axes(weights[0]))
        return [self.activation(_limited(total, self.limit))]


class GatedCell(NamedTuple):
    """A GRU. Its gates are update, reset and candidate.

    If it resets after the product, the candidate's recurrent bias is its second weight.
    """

    gate: Activation
    candidate: Activation
    resets_after_product: bool
    limit: float | None = None

    def step(self, inputs: Value, state: Sequence[Value], weights: Sequence[Value]) -> list[Value]:
        (hidden,) = state
        matrix = swap_last_axes(weights[0])
        size = state[0].shape[1]
        count = 3 if self.resets_after_product else 2
        fed = _gates(inputs, 3)
        products = _gates(matmul(hidden, slice_axis(matrix, 1, 0, count * size)), count)
        update, reset = (
            self.gate(_limited(fed[gate] + products[gate], self.limit)) for gate in range(2)
        )
        if self.resets_after_product:
            recalled = reset * (products[2] + weights[1])
        else:
            recalled = matmul(reset * hidden, slice_axis(matrix, 1, 2 * size, size))
        candidate = self.candidate(_limited(fed[2] + recalled, self.limit))
        return [(1 - update) * candidate + update * hidden]


class MemoryCell(NamedTuple):
    """An LSTM. Its gates are input, output, forget and candidate, and its second state the memory.

    A second weight holds the peepholes of the first three gates.
    """

    gate: Activation
    candidate: Activation
    output: Activation
    couples_gates: bool = False  # It forgets as much as it takes in.
    limit: float | None = None

    def step(self, inputs: Value, state: Sequence[Value], weights: Sequence[Value]) -> list[Value]:
        hidden, memory = state
        totals = _gates(inputs + matmul(hidden, swap_last_axes(weights[0])), 4)

        def gate(number: int, seen: Value) -> Value:
            total = totals[number]
            if len(weights) > 1:
                total += _gates(weights[1], 3)[number] * seen
            return self.gate(_limited(total, self.limit))

        taken = gate(0, memory)
        kept = 1 - taken if self.couples_gates else gate(2, memory)
        memory = kept * memory + taken * self.candidate(_limited(totals[3], self.limit))
        return [gate(1, memory) * self.output(memory), memory]


def recur(
    cell: Cell,
    inputs: Value,
    state: Sequence[Value],
    weights: Sequence[Value],
    lengths: Value | None = None,
    *,
    is_reversed: bool = False,
) -> tuple[Value, list[Value]]:
    """Gives the output of every step, and the last state. The inputs have time first.

    Past its int64 length, an example keeps its state, and its outputs are zeros.
    """
    steps = inputs.shape[0]

    def advance(
        time: Value, fed: Value, old: Sequence[Value], given: Sequence[Value]
    ) -> tuple[Value, list[Value]]:
        new = cell.step(fed, old, given[: len(weights)])
        if lengths is None:
            return new[0], new
        is_live = time < unsqueeze(given[-1], 1)
        return where(is_live, new[0], 0), [
            where(is_live, *pair) for pair in zip(new, old, strict=True)
        ]

    fixed = [*weights] if lengths is None else [*weights, lengths]
    if steps == 1:
        output, last = advance(literal(0, INT64), element_at(inputs, 0, 0), state, fixed)
        return unsqueeze(output, 0), last
    # A weight that the body holds as a constant is packed once, and not at each step.
    passed = [value for value in fixed if not _is_constant(value)]

    def body(number: Value, outputs: Value, *operands: Value) -> list[Value]:
        old = operands[: len(state)]
        source, *inner = operands[len(state) :]
        given = [
            inner[passed.index(value)] if value in passed else _rebuilt(value) for value in fixed
        ]
        time = size_value(steps - 1) - number if is_reversed else number
        output, new = advance(time, take(source, time, 0), old, given)
        row = IndexMap((0, 0, 0), ((Move(1),), (Move(2),)))
        outputs = scatter(outputs, output, row, [broadcast_to(time, output.shape)], [0])
        return [number + 1 < size_value(steps), number + 1, outputs, *new]

    carried = [literal(0, INT64), undefined((steps, *state[0].shape), inputs.dtype), *state]
    _, outputs, *last = while_loop(size_value(steps) > 0, body, carried, inputs, *passed)
    return outputs, last


def _is_constant(value: Value) -> bool:
    """Exporters cut and join constant weights to reorder their gates."""
    pending = [value]
    for _ in range(_MOST_REPEATED_NODES):
        node = pending.pop().node
        if node is None or node.operation not in _ON_CONSTANTS:
            return False
        if not is_fixed(node.results[0].shape):
            return False
        pending += node.operands
        if not pending:
            return True
    return False


def _rebuilt(value: Value) -> Value:
    """A constant of another graph, in the one that is being built."""
    assert value.node is not None
    return value.node.operation(*map(_rebuilt, value.node.operands), **value.node.attributes)[0]
