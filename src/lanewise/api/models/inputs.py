"""Checks a call's arrays against what a model declares, and converts them and its results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lanewise.frontends.models.routes import on_host
from lanewise.frontends.models.source import OutOfMemoryError, Port
from lanewise.graph.types import is_floating
from lanewise.ir.errors import ArgumentError, ArgumentTypeError, Error
from lanewise.runtime.arrays import Host, as_kind, is_array, readable
from lanewise.runtime.devices import CPU, Array, Device, device_of
from lanewise.runtime.gpu.backend import DeviceArray
from lanewise.runtime.torch_tensors import is_tensor


def in_order(
    ports: Sequence[Port], positional: Sequence[Any], named: Mapping[str, Any]
) -> list[Any]:
    if not isinstance(named, Mapping):
        raise ArgumentTypeError(f"inputs is of {type(named)}, but must map names to arrays")
    names = [port.name for port in ports]
    if len(positional) > len(names):
        raise ArgumentTypeError(f"{len(positional)} arrays came, but the inputs are {names}")
    rest = dict.fromkeys(names[len(positional) :])
    for name in named:
        if name not in rest:
            problem = "is given twice" if name in names else f"is not among the inputs, {names}"
            raise ArgumentTypeError(f"{name!r} {problem}")
    if len(named) < len(rest):
        raise ArgumentTypeError(f"these inputs are missing: {[x for x in rest if x not in named]}")
    return [*positional, *[named[name] for name in rest]]


def converted(value: Any, port: Port, device: Device) -> Any:
    """In row-major order, and of the port's type. It is the value itself, if that will do."""
    array: Any = value if type(value) is np.ndarray else _read(value, port)
    check_shape(array.shape, port)
    if isinstance(array, DeviceArray):
        if device_of(array) != device:
            raise ArgumentError(
                f"the input {port.name!r} is on {device_of(array)}, but the model is on {device}"
            )
        if array.dtype == port.dtype and array.is_contiguous:
            return array
        array = array.numpy()
    try:
        if array.dtype != port.dtype:
            array = cast_input(array, port, is_typed=hasattr(value, "dtype"))
        flags = array.flags
        return array if flags.c_contiguous and flags.aligned else array.copy()
    except MemoryError:
        raise OutOfMemoryError(
            f"there is not enough memory to copy the input {port.name!r}, of shape {array.shape}"
        ) from None


def like_inputs(given: Sequence[Any], results: list[Any], device: Device) -> list[Any]:
    """As the kind of array that was given. They stay on the device if an input was there."""
    others = [value for value in given if type(value) is not np.ndarray and is_array(value)]
    if device != CPU and not any(isinstance(readable(x, "x"), DeviceArray) for x in others):
        results = list(map(on_host, results))
    kinds = (type(value) for value in others if is_tensor(value) or isinstance(value, Array))
    kind = next(kinds, np.ndarray)
    return [as_kind(kind, result) for result in results] if others else results


def check_shape(shape: tuple[int, ...], port: Port) -> None:
    if port.shape is None:
        return
    fits = len(shape) == len(port.shape)
    for declared, length in zip(port.shape, shape, strict=False):
        if declared != length and isinstance(declared, int):
            fits = False
    if not fits:
        raise ArgumentError(
            f"the input {port.name!r} has the shape {shape}, but must have {port.shape}"
        )


def cast_input(array: Host, port: Port, *, is_typed: bool) -> Host:
    """A list has no type of its own, so it may take any that keeps its values."""
    wanted, given = np.dtype(port.dtype), array.dtype
    is_number = given.kind in "biuf" or given.name == "bfloat16"
    is_same_kind = is_floating(wanted) or np.can_cast(given, wanted, "same_kind")
    refusal = f"the input {port.name!r} is of {given}, but must be of {wanted}"
    if not is_number or (is_typed and not is_same_kind):
        raise ArgumentTypeError(refusal)
    with np.errstate(all="ignore"):
        result = array.astype(wanted, order="C")
        if given.kind in "iu" and not _holds_integers(result, array):
            raise ArgumentError(f"{refusal}, which cannot hold all of its integers")
        if not is_same_kind and not np.array_equal(result, array):
            raise ArgumentTypeError(refusal)
    return result


def _holds_integers(result: Host, integers: Host) -> bool:
    if not is_floating(result.dtype):
        return np.array_equal(result, integers)
    # Comparing as floats would round both sides alike. Only a float in range casts back surely.
    wide, limits = result.astype(np.float64), np.iinfo(integers.dtype)
    is_in_range = np.all((wide >= float(limits.min)) & (wide < float(limits.max + 1)))
    return bool(is_in_range) and np.array_equal(wide.astype(integers.dtype), integers)


def _read(value: Any, port: Port) -> Any:
    try:
        return readable(value, f"the input {port.name!r}")
    except Error:
        raise
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise ArgumentTypeError(
            f"the input {port.name!r} is of {type(value)}, which is no array of {port.dtype}: "
            f"{error}"
        ) from None
