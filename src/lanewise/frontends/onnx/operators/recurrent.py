"""`RNN`, `GRU` and `LSTM`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from lanewise.frontends.models.operands import require_shape
from lanewise.frontends.models.source import ModelError
from lanewise.frontends.onnx.operators import elementwise as functions
from lanewise.frontends.onnx.registry import choice, translates
from lanewise.graph.nodes import Value, require_equal
from lanewise.graph.types import INT64, working_dtype
from lanewise.ops.composites.activations import relu
from lanewise.ops.composites.linear_algebra import matmul
from lanewise.ops.composites.recurrent import (
    Activation,
    Cell,
    GatedCell,
    MemoryCell,
    PlainCell,
    recur,
)
from lanewise.ops.composites.shapes import (
    concatenate,
    element_at,
    full,
    move_axis,
    slice_axis,
    stack,
    swap_last_axes,
)
from lanewise.ops.primitives.control import check
from lanewise.ops.primitives.elementwise import cast, elementwise
from lanewise.ops.primitives.movement import reshape
from lanewise.ops.primitives.sources import size_value


def _affine(x: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return x * alpha + beta


def _scaled_tanh(x: Value, *, alpha: float = 1.0, beta: float = 1.0) -> Value:
    return elementwise("tanh", x * beta) * alpha


# Each with the parameters that it takes from the node's lists of them.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[str, ...]]] = {
    "relu": (relu, ()),
    "tanh": (functools.partial(elementwise, "tanh"), ()),
    "sigmoid": (functools.partial(elementwise, "expit"), ()),
    "softsign": (functions.softsign, ()),
    "softplus": (functions.softplus, ()),
    "leakyrelu": (functions.leaky_relu, ("alpha",)),
    "thresholdedrelu": (functions.thresholded_relu, ("alpha",)),
    "elu": (functions.elu, ("alpha",)),
    "affine": (_affine, ("alpha", "beta")),
    "scaledtanh": (_scaled_tanh, ("alpha", "beta")),
    "hardsigmoid": (functions.hard_sigmoid, ("alpha", "beta")),
}


class RecurrentNode:
    """What the three operators share: their options, and the way that each direction runs."""

    def __init__(
        self,
        usual_activations: Sequence[str],
        *,
        activations: Sequence[str] = (),
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        clip: float | None = None,
        direction: str = "forward",
        hidden_size: int | None = None,
        layout: int = 0,
    ) -> None:
        self.direction = choice("direction", direction, "forward reverse bidirectional")
        self.count = 2 if direction == "bidirectional" else 1
        self.limit = clip
        self._size = hidden_size
        self._is_batch_first = bool(layout)
        width = len(usual_activations)
        names = activations or [*usual_activations] * self.count
        if len(names) not in (width * self.count, 2 * width):
            raise ModelError(f"it needs {width} activations for each direction")
        unused = {"alpha": list(activation_alpha), "beta": list(activation_beta)}
        chosen: list[Activation] = []
        for name in names:
            known_name = choice("activation", name.lower(), " ".join(_ACTIVATIONS))
            function, keys = _ACTIVATIONS[known_name]
            given = {key: unused[key].pop(0) for key in keys if unused[key]}
            chosen.append(functools.partial(function, **given))
        self.activations = [
            chosen[number * width : (number + 1) * width] for number in range(self.count)
        ]

    def biases(self, given: Value | None, recurrent: Value) -> tuple[Value, Value] | None:
        """Those of the inputs and those of the state, in the working type."""
        if given is None:
            return None
        width = recurrent.shape[1]
        wide = cast(given, working_dtype(given.dtype))
        require_shape(given, (self.count, 2 * width), "B")
        return slice_axis(wide, 1, 0, width), slice_axis(wide, 1, width, width)

    def run(
        self,
        cells: Sequence[Cell],
        x: Value,
        *,
        gates: int,
        matrices: tuple[Value, Value],
        bias: Value | None,
        extra_weights: Sequence[Value] = (),
        lengths: Value | None,
        initial: Sequence[Value | None],
    ) -> tuple[Value, ...]:
        """Gives Y, and then each final state. `matrices` are W and R, for every direction."""
        require_equal(x.ndim, 3, f"its X has the shape {x.shape}, but must have three axes")
        dtype, wide = x.dtype, working_dtype(x.dtype)
        x = self._swapped(cast(x, wide))
        steps, batch, features = x.shape
        size = matrices[1].shape[-1] if self._size is None else self._size
        require_shape(matrices[0], (self.count, gates * size, features), "W")
        require_shape(matrices[1], (self.count, gates * size, size), "R")
        shape = (self.count, batch, size)
        states = [
            self._swapped(cast(value, wide)) if value else full(shape, 0, wide) for value in initial
        ]
        for state in states:
            require_shape(state, shape, "initial state")
        if lengths is not None:
            require_shape(lengths, (batch,), "sequence_lens")
            lengths = cast(lengths, INT64)
            is_inside = (lengths >= 0) & (lengths <= size_value(steps))
            check(is_inside, ValueError, "a length is outside the time axis")
        outputs, finals = [], []
        for number, cell in enumerate(cells):
            forward, *weights = (
                cast(element_at(value, 0, number), wide) for value in (*matrices, *extra_weights)
            )
            inputs = matmul(reshape(x, (steps * batch, features)), swap_last_axes(forward))
            if bias is not None:
                inputs += element_at(bias, 0, number)
            output, final = recur(
                cell,
                reshape(inputs, (steps, batch, gates * size)),
                [reshape(element_at(state, 0, number), shape[1:]) for state in states],
                weights,
                lengths,
                is_reversed=number == 1 or self.direction == "reverse",
            )
            outputs.append(output)
            finals.append(final)
        joined = move_axis(stack(outputs, 1), 2, 0 if self._is_batch_first else 2)
        last = (self._swapped(stack(column, 0)) for column in zip(*finals, strict=True))
        return tuple(cast(value, dtype) for value in (joined, *last))

    def _swapped(self, x: Value) -> Value:
        return move_axis(x, 0, 1) if self._is_batch_first else x


@translates("RNN")
def rnn(
    x: Value,
    forward: Value,
    recurrent: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    **options: Any,
) -> tuple[Value, ...]:
    layer = RecurrentNode(["Tanh"], **options)
    cells = [PlainCell(activation, layer.limit) for (activation,) in layer.activations]
    biases = layer.biases(bias, recurrent)
    total = biases[0] + biases[1] if biases else None
    return layer.run(
        cells,
        x,
        gates=1,
        matrices=(forward, recurrent),
        bias=total,
        lengths=lengths,
        initial=[hidden],
    )


@translates("GRU")
def gru(
    x: Value,
    forward: Value,
    recurrent: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    *,
    linear_before_reset: int = 0,
    **options: Any,
) -> tuple[Value, ...]:
    layer = RecurrentNode(["Sigmoid", "Tanh"], **options)
    size = recurrent.shape[-1]
    cells = [
        GatedCell(gate, candidate, bool(linear_before_reset), layer.limit)
        for gate, candidate in layer.activations
    ]
    biases = layer.biases(bias, recurrent)
    total = biases[0] + biases[1] if biases else None
    inner = full((layer.count, size), 0, working_dtype(x.dtype))
    if linear_before_reset and biases and total:  # The candidate's recurrent bias is reset too.
        outer, inner = (slice_axis(part, 1, 2 * size, size) for part in biases)
        total = concatenate([slice_axis(total, 1, 0, 2 * size), outer], 1)
    extra = [inner] if linear_before_reset else []
    return layer.run(
        cells,
        x,
        gates=3,
        matrices=(forward, recurrent),
        bias=total,
        extra_weights=extra,
        lengths=lengths,
        initial=[hidden],
    )


@translates("LSTM")
def lstm(
    x: Value,
    forward: Value,
    recurrent: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    memory: Value | None = None,
    peepholes: Value | None = None,
    *,
    input_forget: int = 0,
    **options: Any,
) -> tuple[Value, ...]:
    layer = RecurrentNode(["Sigmoid", "Tanh", "Tanh"], **options)
    cells = [
        MemoryCell(gate, candidate, output, bool(input_forget), layer.limit)
        for gate, candidate, output in layer.activations
    ]
    biases = layer.biases(bias, recurrent)
    total = biases[0] + biases[1] if biases else None
    if peepholes is not None:
        require_shape(peepholes, (layer.count, 3 * recurrent.shape[-1]), "P")
    extra = [peepholes] if peepholes else []
    return layer.run(
        cells,
        x,
        gates=4,
        matrices=(forward, recurrent),
        bias=total,
        extra_weights=extra,
        lengths=lengths,
        initial=[hidden, memory],
    )
