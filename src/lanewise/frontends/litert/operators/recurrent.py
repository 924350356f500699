"""Recurrent layers. Their state is in variable tensors, which they update in place."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from tflite import LSTMKernelType

from lanewise.frontends.litert import quantization
from lanewise.frontends.litert.activations import activated
from lanewise.frontends.litert.file import ABSENT
from lanewise.frontends.litert.operators.lstm_cell import LstmCell, as_stored, times_transposed
from lanewise.frontends.litert.operators.products import real_weights
from lanewise.frontends.litert.registry import translates
from lanewise.frontends.litert.scope import Item, OperatorCall, values
from lanewise.frontends.litert.variables import variable_name
from lanewise.frontends.models.operands import require_rank, require_shape
from lanewise.frontends.models.slicing import split_into
from lanewise.frontends.models.source import ModelError, UnsupportedError
from lanewise.graph.nodes import Value, require_at_least
from lanewise.graph.types import FLOAT32
from lanewise.ir.sizes import Size
from lanewise.ops.composites.recurrent import PlainCell, recur
from lanewise.ops.composites.shapes import (
    concatenate,
    element_at,
    full,
    move_axis,
    slice_axis,
    squeeze,
    unsqueeze,
)
from lanewise.ops.composites.statistics import reduce
from lanewise.ops.primitives.elementwise import elementwise
from lanewise.ops.primitives.movement import reshape

_GATE_SCALE = 2**-12  # That of an integer gate's sum, unless the sum is then normalized.
_HIDDEN = 4  # The intermediate tensor for what an LSTM gives before its projection.


class RecurrentOperands(NamedTuple):
    """Reads a recurrent operator's operands as reals, and keeps its state."""

    call: OperatorCall

    def has(self, position: int) -> bool:
        """Old converters give an empty tensor for one that is left out."""
        inputs = self.call.operator.inputs
        if position >= len(inputs) or inputs[position] == ABSENT:
            return False
        return 0 not in self.call.input(position).shape

    def operand(self, position: int, shape: Sequence[Size] | None = None) -> Value:
        if not self.has(position):
            raise ModelError(f"its input {position} is missing")
        (stored,) = values([self.call.scope.item(self.call.operator.inputs[position])])
        if shape is not None:
            require_shape(stored, shape, f"input {position}")
        real = real_weights(self.call, position, stored)
        if real.dtype != FLOAT32:
            raise UnsupportedError(f"its input {position} is of {stored.dtype}, with no scale")
        return real

    def joined(self, positions: Sequence[int], shape: Sequence[Size]) -> Value:
        """The gates' matrices or vectors, one after another."""
        return concatenate([self.operand(position, shape) for position in positions], 0)

    def steps_of(self, position: int, *, is_time_major: bool) -> Value:
        """An input as (steps, batch, features). A matrix is one step."""
        x = self.operand(position)
        if x.ndim == 2:
            return unsqueeze(x, 0)
        require_rank(x, 3, "input")
        return x if is_time_major else move_axis(x, 1, 0)

    def like_input(self, steps: Value, *, is_time_major: bool) -> Value:
        if self.operand(0).ndim == 2:
            return element_at(steps, 0, 0)
        return steps if is_time_major else move_axis(steps, 0, 1)

    def state(self, position: int, shape: Sequence[Size]) -> Value:
        tensor = self.call.input(position)
        if not tensor.is_variable:
            raise ModelError(f"its state {tensor.key!r} is not a variable tensor")
        name = variable_name(self.call.scope.index, tensor)
        (stored,) = values([self.call.scope.variable(name, shape)])
        return quantization.real(reshape(stored, shape), tensor)

    def keep(self, position: int, state: Value) -> None:
        stored = quantization.stored(state, self.call.input(position))
        self.call.scope.assign(self.call.operator.inputs[position], stored)


class LstmOperands(NamedTuple):
    """Where one direction's operands begin among the operator's inputs."""

    weights: int  # 4 for the input, 4 recurrent, 3 peepholes, 4 biases, and 2 for the projection.
    state: int  # The output, and then the memory.
    gains: int | None = None  # 4, for layer normalization.
    auxiliary_weights: int | None = None  # 4, for a second input.


_GATES = ("input", "forget", "cell", "output")
_PEEPHOLES = {"input": 8, "forget": 9, "output": 10}
_RECURRENT, _BIASES, _PROJECTION, _PROJECTION_BIAS = 4, 11, 15, 16


def _lstm(
    layer: RecurrentOperands,
    x: Value,
    places: LstmOperands,
    auxiliary: Value | None = None,
    *,
    is_reversed: bool = False,
) -> Value:
    first, options = places.weights, layer.call.operator.options
    numbers = range(0 if layer.has(first) else 1, len(_GATES))
    cells = layer.operand(first + numbers[-1]).shape[0]
    has_projection = layer.has(first + _PROJECTION)
    width = layer.operand(first + _PROJECTION).shape[0] if has_projection else cells

    def for_gates(start: int, *shape: Size) -> Value:
        return layer.joined([start + number for number in numbers], shape)

    projected = times_transposed(x, for_gates(first, cells, x.shape[2]))
    if auxiliary is not None and places.auxiliary_weights is not None:
        require_shape(auxiliary, (*x.shape[:2], auxiliary.shape[2]), "auxiliary input")
        projected += times_transposed(
            auxiliary, for_gates(places.auxiliary_weights, cells, auxiliary.shape[2])
        )
    if options.get("diagonal_recurrent_tensors"):
        weights = {"diagonal": for_gates(first + _RECURRENT, cells)}
    else:
        weights = {"recurrent": for_gates(first + _RECURRENT, cells, width)}
    for gate, offset in _PEEPHOLES.items():
        if layer.has(first + offset):
            weights[f"{gate} peephole"] = layer.operand(first + offset, [cells])
    if places.gains is not None and layer.has(places.gains + numbers[-1]):
        for number in numbers:
            weights[f"{_GATES[number]} gain"] = layer.operand(places.gains + number, [cells])
            weights[f"{_GATES[number]} bias"] = layer.operand(first + _BIASES + number, [cells])
    else:
        projected += for_gates(first + _BIASES, cells)
    if has_projection:
        weights["projection"] = layer.operand(first + _PROJECTION, [width, cells])
        weights["projection bias"] = full([width], 0, FLOAT32)
        if layer.has(first + _PROJECTION_BIAS):
            weights["projection bias"] = layer.operand(first + _PROJECTION_BIAS, [width])

    intermediates = layer.call.operator.intermediates
    tensors = layer.call.scope.subgraph.tensors
    is_integer = layer.call.input(0).is_quantized and len(intermediates) == _HIDDEN + 1

    def gate_limit(number: int) -> float:
        if not is_integer:
            return 0.0
        parameters = tensors[intermediates[number]].quantization if "cell gain" in weights else None
        return 2**15 * (_GATE_SCALE if parameters is None else parameters.scales.item(0))

    cell = LstmCell(
        gates=_GATES[numbers[0] :],
        roles=tuple(weights),
        activation=options.get("fused_activation_function", 0),
        cell_clip=options.get("cell_clip", 0.0),
        projection_clip=options.get("proj_clip", 0.0),
        gate_limits=tuple(map(gate_limit, numbers)),
        output_tensor=layer.call.input(places.state),
        memory_tensor=layer.call.input(places.state + 1),
        hidden_tensor=tensors[intermediates[_HIDDEN]] if is_integer else None,
    )
    batch = x.shape[1]
    state = [
        layer.state(places.state, (batch, width)),
        layer.state(places.state + 1, (batch, cells)),
    ]
    outputs, last = recur(cell, projected, state, list(weights.values()), is_reversed=is_reversed)
    for offset, value in enumerate(last):
        layer.keep(places.state + offset, value)
    return outputs


@translates("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", uses_scope=True)
def lstm(
    *operands: Item,
    call: OperatorCall,
    fused_activation_function: int = 0,
    time_major: bool = True,
    kernel_type: int = LSTMKernelType.FULL,
) -> Value | tuple[Value, ...]:
    layer = RecurrentOperands(call)
    if kernel_type == LSTMKernelType.BASIC:
        return _basic_lstm(layer)
    x = layer.steps_of(0, is_time_major=time_major)
    outputs = _lstm(layer, x, LstmOperands(weights=1, state=18, gains=20))
    return layer.like_input(outputs, is_time_major=time_major)


def _basic_lstm(layer: RecurrentOperands) -> tuple[Value, ...]:
    """One step, with one matrix for all gates. It also gives its two temporaries."""
    x, output, memory = layer.operand(0), layer.operand(1), layer.operand(4)
    require_rank(x, 2, "input")
    joined = concatenate([x, output], 1)
    cells = memory.shape[-1]
    require_shape(memory, (x.shape[0], cells), "state")
    matrix = layer.operand(2, (4 * cells, joined.shape[1]))
    bias = layer.operand(3, [4 * cells])
    totals = times_transposed(joined, matrix) + bias
    input_gate, candidate, forget_gate, output_gate = split_into(totals, 1, [cells] * 4)
    memory = elementwise("expit", forget_gate) * memory
    memory += elementwise("expit", input_gate) * elementwise("tanh", candidate)
    output = elementwise("expit", output_gate) * elementwise("tanh", memory)
    for position, value in ((1, output), (4, memory)):
        if layer.call.input(position).is_variable:
            layer.keep(position, value)
    return output, memory, joined, totals


def _both_inputs(
    layer: RecurrentOperands, position: int, has_weights: bool, is_time_major: bool
) -> tuple[Value, Value, Value | None]:
    """The forward input, the backward one, and an auxiliary one that both directions add.

    A second input that has no weights of its own is the backward direction's.
    """
    x = layer.steps_of(0, is_time_major=is_time_major)
    if not layer.has(position):
        return x, x, None
    second = layer.steps_of(position, is_time_major=is_time_major)
    return (x, x, second) if has_weights else (x, second, None)


def _both_outputs(
    layer: RecurrentOperands, directions: list[Value], merges: bool, is_time_major: bool
) -> tuple[Value, ...]:
    results = [concatenate(directions, 2)] if merges else directions
    return tuple(layer.like_input(steps, is_time_major=is_time_major) for steps in results)


@translates("BIDIRECTIONAL_SEQUENCE_LSTM", uses_scope=True)
def bidirectional_lstm(
    *operands: Item,
    call: OperatorCall,
    fused_activation_function: int,
    merge_outputs: bool,
    time_major: bool,
) -> tuple[Value, ...]:
    layer = RecurrentOperands(call)
    forward = LstmOperands(weights=1, state=35, auxiliary_weights=40)
    backward = LstmOperands(weights=18, state=37, auxiliary_weights=44)
    x, backward_x, auxiliary = _both_inputs(
        layer, position=39, has_weights=layer.has(41), is_time_major=time_major
    )
    directions = [
        _lstm(layer, x, forward, auxiliary),
        _lstm(layer, backward_x, backward, auxiliary, is_reversed=True),
    ]
    return _both_outputs(layer, directions, merge_outputs, time_major)


def _rnn(
    layer: RecurrentOperands,
    x: Value,
    first: int,
    extra: Value | None = None,
    *,
    is_reversed: bool = False,
) -> Value:
    """From `first` on, its operands are two matrices, a bias and the state."""
    units = layer.operand(first).shape[0]
    projected = times_transposed(x, layer.operand(first, (units, x.shape[2])))
    projected += layer.operand(first + 2, [units])
    if extra is not None:
        require_shape(extra, projected.shape, "auxiliary input's product")
        projected += extra
    activation = layer.call.operator.options.get("fused_activation_function", 0)
    cell = PlainCell(functools.partial(activated, activation=activation))
    state = layer.state(first + 3, (x.shape[1], units))
    matrix = layer.operand(first + 1, (units, units))
    outputs, (last,) = recur(cell, projected, [state], [matrix], is_reversed=is_reversed)
    layer.keep(first + 3, last)
    return outputs


@translates("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", uses_scope=True)
def rnn(
    *operands: Item,
    call: OperatorCall,
    fused_activation_function: int = 0,
    time_major: bool = False,
) -> Value:
    layer = RecurrentOperands(call)
    outputs = _rnn(layer, layer.steps_of(0, is_time_major=time_major), 1)
    return layer.like_input(outputs, is_time_major=time_major)


@translates("BIDIRECTIONAL_SEQUENCE_RNN", uses_scope=True)
def bidirectional_rnn(
    *operands: Item,
    call: OperatorCall,
    fused_activation_function: int,
    merge_outputs: bool,
    time_major: bool,
) -> tuple[Value, ...]:
    layer = RecurrentOperands(call)
    x, backward_x, auxiliary = _both_inputs(
        layer, position=9, has_weights=layer.has(10), is_time_major=time_major
    )
    extras = [
        auxiliary and times_transposed(auxiliary, layer.operand(position)) for position in (10, 11)
    ]
    directions = [
        _rnn(layer, x, 1, extras[0]),
        _rnn(layer, backward_x, 5, extras[1], is_reversed=True),
    ]
    return _both_outputs(layer, directions, merge_outputs, time_major)


@translates("SVDF", uses_scope=True)
def svdf(*operands: Item, call: OperatorCall, rank: int, fused_activation_function: int) -> Value:
    """Each filter is a weighted sum of its latest features, and each unit adds `rank` filters."""
    layer = RecurrentOperands(call)
    x, time_weights = layer.operand(0), layer.operand(2)
    require_rank(x, 2, "input")
    require_rank(time_weights, 2, "time weights")
    require_at_least(rank, 1, "its rank must be positive")
    batch, depth = x.shape
    filters, length = time_weights.shape
    features = as_stored(times_transposed(x, layer.operand(1, (filters, depth))), call.input(4))
    past = reshape(layer.state(4, (batch, filters * length)), (batch, filters, length))
    memory = concatenate([slice_axis(past, 2, 1, length - 1), unsqueeze(features, 2)], 2)
    layer.keep(4, reshape(memory, (batch, filters * length)))
    terms = reshape(memory * time_weights, (batch, filters // rank, rank * length))
    total = squeeze(reduce(terms, "sum", [2]), [2])
    if layer.has(3):
        total += layer.operand(3, [filters // rank])
    # LiteRT's integer kernel demands RELU, and then leaves it to the result's range.
    return total if call.output().is_quantized else activated(total, fused_activation_function)
