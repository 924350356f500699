"""One step of LiteRT's LSTM, which has more variants than the composites' own cell."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lanewise.frontends.litert import quantization
from lanewise.frontends.litert.activations import activated
from lanewise.frontends.litert.file import FileTensor
from lanewise.frontends.models.slicing import split_into
from lanewise.graph.nodes import Value
from lanewise.ops.composites.activations import clip
from lanewise.ops.composites.linear_algebra import matmul
from lanewise.ops.composites.norms import layer_norm
from lanewise.ops.composites.shapes import (
    concatenate,
    swap_last_axes,
)
from lanewise.ops.primitives.elementwise import elementwise
from lanewise.ops.primitives.sources import constant

_NORM_EPSILON = 1e-8


def times_transposed(x: Value, matrix: Value) -> Value:
    return matmul(x, swap_last_axes(matrix))


def as_stored(x: Value, tensor: FileTensor | None) -> Value:
    """Rounded as storing it in the tensor would."""
    return x if tensor is None else quantization.real(quantization.stored(x, tensor), tensor)


class LstmCell(NamedTuple):
    """Its weights are named by `roles`. With no input gate, it uses 1 less the forget gate."""

    gates: tuple[str, ...]
    roles: tuple[str, ...]
    activation: int
    cell_clip: float
    projection_clip: float
    gate_limits: tuple[float, ...]  # Where the integer kernel's sums saturate, or else zeros.
    output_tensor: FileTensor
    memory_tensor: FileTensor
    hidden_tensor: FileTensor | None

    def step(self, inputs: Value, state: Sequence[Value], weights: Sequence[Value]) -> list[Value]:
        output, memory = state
        given = dict(zip(self.roles, weights, strict=True))
        if "diagonal" in given:
            recurrent = concatenate([output] * len(self.gates), 1) * given["diagonal"]
        else:
            recurrent = times_transposed(output, given["recurrent"])
        lengths = [memory.shape[1]] * len(self.gates)
        input_parts = split_into(inputs, 1, lengths)
        recurrent_parts = split_into(recurrent, 1, lengths)

        def total(gate: str, cell_state: Value) -> Value:
            number = self.gates.index(gate)
            limit = self.gate_limits[number]
            result = _limited(_limited(input_parts[number], limit) + recurrent_parts[number], limit)
            if f"{gate} peephole" in given:
                result = _limited(result + given[f"{gate} peephole"] * cell_state, limit)
            if f"{gate} gain" not in given:
                return result
            gain, bias = given[f"{gate} gain"], given[f"{gate} bias"]
            return layer_norm(result, gain, bias, axes=(1,), epsilon=_NORM_EPSILON)

        forget_gate = elementwise("expit", total("forget", memory))
        input_gate = (
            elementwise("expit", total("input", memory))
            if "input" in self.gates
            else 1 - forget_gate
        )
        memory = forget_gate * memory + input_gate * activated(
            total("cell", memory), self.activation
        )
        memory = as_stored(_limited(memory, self.cell_clip), self.memory_tensor)
        output = elementwise("expit", total("output", memory)) * activated(memory, self.activation)
        if "projection" in given:
            output = times_transposed(_as_hidden(output, self.hidden_tensor), given["projection"])
            output = _limited(output + given["projection bias"], self.projection_clip)
        return [as_stored(output, self.output_tensor), memory]


def _as_hidden(x: Value, tensor: FileTensor | None) -> Value:
    """Before a projection, LiteRT rounds to int8 with the zero point's sign reversed."""
    if tensor is None or tensor.quantization is None:
        return x
    scale = constant(tensor.quantization.scales)
    zero = quantization.zero_point(tensor)
    return clip(elementwise("rint", x / scale), zero - 128, zero + 127) * scale


def _limited(x: Value, limit: float) -> Value:
    return clip(x, -limit, limit) if limit > 0 else x
