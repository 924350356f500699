"""Checks a call's arrays against what a model declares, and converts them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lanewise.frontends.models.source import Port
from lanewise.graph.types import is_floating
from lanewise.ir.errors import ArgumentError, ArgumentTypeError
from lanewise.runtime.arrays import readable, to_device
from lanewise.runtime.devices import CPU, Device, device_of


def in_order(
    ports: Sequence[Port], positional: Sequence[Any], named: Mapping[str, Any]
) -> list[Any]:
    names = [port.name for port in ports]
    if len(positional) > len(names):
        raise ArgumentTypeError(f"{len(positional)} arrays came, but the inputs are {names}")
    for name in named:
        if name not in names[len(positional) :]:
            problem = "is given twice" if name in names else f"is not among the inputs, {names}"
            raise ArgumentTypeError(f"{name!r} {problem}")
    if missing := [name for name in names[len(positional) :] if name not in named]:
        raise ArgumentTypeError(f"these inputs are missing: {missing}")
    return [*positional, *(named[name] for name in names[len(positional) :])]


def converted(value: Any, port: Port, device: Device) -> Any:
    """An array on the device, in row-major order, and of the port's type."""
    array: Any = readable(value, f"the input {port.name!r}")
    _check_shape(array.shape, port)
    if not isinstance(array, np.ndarray):
        if device_of(array) != device:
            raise ArgumentError(
                f"the input {port.name!r} is on {device_of(array)}, but the model is on {device}"
            )
        array = array.numpy()
    if array.dtype != port.dtype:
        array = _cast(array, port, is_typed=hasattr(value, "dtype"))
    array = np.require(array, requirements=["C", "A"])
    return array if device == CPU else to_device(array, device).data


def _check_shape(shape: tuple[int, ...], port: Port) -> None:
    if port.shape is None:
        return
    pairs = zip(port.shape, shape, strict=False)
    if len(shape) != len(port.shape) or any(isinstance(x, int) and x != y for x, y in pairs):
        raise ArgumentError(
            f"the input {port.name!r} has the shape {shape}, but must have {port.shape}"
        )


def _cast(array: Any, port: Port, *, is_typed: bool) -> Any:
    wanted, given = np.dtype(port.dtype), array.dtype
    is_number = given.kind in "biuf" or given.name == "bfloat16"
    are_integers = given.kind in "iu" and wanted.kind in "iu" and not is_typed
    is_same_kind = is_floating(wanted) or np.can_cast(given, wanted, "same_kind")
    if not is_number or not (is_same_kind or are_integers or not (array.size or is_typed)):
        raise ArgumentTypeError(f"the input {port.name!r} is of {given}, but must be of {wanted}")
    with np.errstate(all="ignore"):
        result = array.astype(wanted)
        if given.kind in "iu" and not np.array_equal(
            result if wanted.kind in "iu" else result.astype(given), array
        ):
            raise ArgumentError(
                f"the input {port.name!r} is of {given}, and has integers that {wanted} cannot hold"
            )
    return result
