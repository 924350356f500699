"""Activations. A result lies in memory as its input does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lanewise.frontends.numpy.arrays import TracedArray
from lanewise.frontends.numpy.layouts import kept_order
from lanewise.graph.nodes import Value
from lanewise.ir.errors import ArgumentError
from lanewise.nn.arguments import choice, floats, reals
from lanewise.nn.recording import record, traced
from lanewise.ops.composites import activations


@traced
def relu(input: Any, inplace: bool = False) -> Any:
    """`max(input, 0)`. A NaN is passed on."""
    return _activate(activations.relu, reals(input, "input"), inplace)


@traced
def silu(input: Any, inplace: bool = False) -> Any:
    """`input * sigmoid(input)`."""
    return _activate(activations.silu, floats(input, "input"), inplace)


@traced
def gelu(input: Any, approximate: str = "none") -> Any:
    """`input` times the normal distribution function of it, or with "tanh" an approximation."""
    by_tanh = choice(approximate, "approximate", ("none", "tanh")) == "tanh"
    build = _gelu_by_tanh if by_tanh else activations.gelu
    return _activate(build, floats(input, "input"), inplace=False)


def _gelu_by_tanh(x: Value) -> Value:
    return activations.gelu(x, by_tanh=True)


def _activate(build: Callable[[Value], Value], x: TracedArray, inplace: bool) -> Any:
    result = record(build, [x], order=kept_order(*x._layout))
    if not inplace:
        return result
    if not x._is_writable:
        raise ArgumentError("input is read-only, but inplace=True must change it")
    x._write(result._read())
    return x
