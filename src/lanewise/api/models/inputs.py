"""Checks a call's arrays against what a model declares, and converts them and its results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lanewise.frontends.models.routes import on_host
from lanewise.frontends.models.source import OutOfMemoryError, Port
from lanewise.frontends.models.wording import port_text, suggestion, type_text
from lanewise.graph.types import is_floating
from lanewise.ir.errors import ArgumentError, ArgumentTypeError, Error
from lanewise.runtime.arrays import Host, as_kind, is_array, readable
from lanewise.runtime.devices import CPU, Array, Device, device_of
from lanewise.runtime.gpu.backend import DeviceArray
from lanewise.runtime.torch_tensors import is_tensor

_MOST_DESCRIBED = 4  # The missing inputs whose types a message gives.
_DICT_ADVICE = "to pass a dict of inputs, unpack it with ** or call model.run(inputs)"


def in_order(
    ports: Sequence[Port], positional: Sequence[Any], named: Mapping[str, Any]
) -> list[Any]:
    """A call's arrays in the order of the ports, whether they came by position or by name."""
    names = [port.name for port in ports]
    if not isinstance(named, Mapping):
        example = f", as {{{names[0]!r}: array}} does" if names else ""
        raise ArgumentTypeError(
            f"inputs is {type_text(named)}, but must map names to arrays{example}"
        )
    if len(positional) > len(names):
        raise ArgumentTypeError(
            f"the call passes {len(positional)} arrays, but the inputs are {names}"
        )
    remaining = dict.fromkeys(names[len(positional) :])
    for name in named:
        if name in remaining:
            continue
        if name in names:
            raise ArgumentTypeError(f"{name!r} is given twice: by position, and by name")
        raise ArgumentTypeError(
            f"{name!r} is not among the inputs, {names}{suggestion(name, remaining)}"
        )
    if len(named) < len(remaining):
        missing = [port for port in ports[len(positional) :] if port.name not in named]
        raise _missing_inputs(missing, positional)
    return [*positional, *[named[name] for name in remaining]]


def _missing_inputs(missing: Sequence[Port], positional: Sequence[Any]) -> ArgumentTypeError:
    advice = f"Pass {'; '.join(map(port_text, missing[:_MOST_DESCRIBED]))}"
    if len(missing) > _MOST_DESCRIBED:
        advice += "; and the others, which model.inputs describes"
    if len(positional) == 1 and isinstance(positional[0], Mapping):
        advice = _DICT_ADVICE.capitalize()
    elif len(positional) == 1 and isinstance(positional[0], list | tuple):
        advice += ", each as an argument of its own"
    names = [port.name for port in missing]
    return ArgumentTypeError(f"these inputs are missing: {names}. {advice}")


def converted(value: Any, port: Port, device: Device) -> Any:
    """The input as a row-major array of the port's dtype. It is copied only if it must be."""
    array: Any = value if type(value) is np.ndarray else _read(value, port)
    check_shape(array.shape, port)
    if isinstance(array, DeviceArray):
        if device_of(array) != device:
            raise ArgumentError(
                f"the input {port.name!r} is on {device_of(array)}, but the model is on {device}: "
                "move it with lw.to_device, or give lw.compile that device"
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
    if device != CPU:
        memories = (readable(value, "an input") for value in others)
        if not any(isinstance(memory, DeviceArray) for memory in memories):
            results = list(map(on_host, results))
    kinds = (type(value) for value in others if is_tensor(value) or isinstance(value, Array))
    kind = next(kinds, np.ndarray)
    return [as_kind(kind, result) for result in results] if others else results


def check_shape(shape: tuple[int, ...], port: Port) -> None:
    if shape != port.shape and port.shape is not None and not _fits(shape, port.shape):
        raise ArgumentError(
            f"the input {port.name!r} has the shape {shape}, but must have {port.shape}"
            f"{_shape_advice(shape, port.shape)}"
        )


def _fits(shape: tuple[int, ...], declared: Sequence[int | str | None]) -> bool:
    for size, length in zip(declared, shape, strict=False):
        if size != length and isinstance(size, int):
            return False
    return len(shape) == len(declared)


def _shape_advice(shape: tuple[int, ...], declared: Sequence[int | str | None]) -> str:
    """The end of a message, for the two usual slips: no batch axis, and channels misplaced."""
    if shape and _fits((1, *shape), declared):
        return ": for one example, add the batch axis with array[None]"
    if len(shape) == 4:
        batch, first, second, third = shape
        if _fits((batch, third, first, second), declared):
            return ": if its channels are last, move them with array.transpose(0, 3, 1, 2)"
        if _fits((batch, second, third, first), declared):
            return ": if its channels are first, move them with array.transpose(0, 2, 3, 1)"
    return ""


def cast_input(array: Host, port: Port, *, is_typed: bool) -> Host:
    """A list has no type of its own, so it may take any that keeps its values."""
    wanted, given = np.dtype(port.dtype), array.dtype
    is_number = given.kind in "biuf" or given.name == "bfloat16"
    is_same_kind = is_floating(wanted) or np.can_cast(given, wanted, "same_kind")
    refusal = f"the input {port.name!r} is of {given}, but must be of {wanted}"
    if not is_number:
        raise ArgumentTypeError(refusal)
    if is_typed and not is_same_kind:
        raise ArgumentTypeError(f"{refusal}: {_conversion_advice(port, given)}")
    with np.errstate(all="ignore"):
        result = array.astype(wanted, order="C")
        if given.kind in "iu" and not _holds_integers(result, array):
            raise ArgumentError(f"{refusal}, which cannot hold all of its integers")
        if not is_same_kind and not np.array_equal(result, array):
            raise ArgumentTypeError(f"{refusal}, which cannot hold its values")
    return result


def _conversion_advice(port: Port, given: np.dtype[Any]) -> str:
    if port.quantization is not None and is_floating(given):
        return "it is quantized, so convert it with lw.quantize and the input's .quantization"
    return f"if that loses nothing, convert it with array.astype({str(port.dtype)!r})"


def _holds_integers(result: Host, integers: Host) -> bool:
    if not is_floating(result.dtype):
        return np.array_equal(result, integers)
    # Comparing as floats would round both sides alike. Only a float in range casts back surely.
    wide = result.astype(np.float64)
    limits = np.iinfo(integers.dtype)
    is_in_range = np.all((wide >= float(limits.min)) & (wide < float(limits.max + 1)))
    return bool(is_in_range) and np.array_equal(wide.astype(integers.dtype), integers)


def _read(value: Any, port: Port) -> Any:
    try:
        array = readable(value, f"the input {port.name!r}")
    except Error:
        raise
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise _not_an_array(value, port, f": {error}") from None
    # NumPy wraps any object in an array with no axes, whose shape would then get the blame.
    if array.dtype.kind in "OSU" and not array.shape:
        advice = f": {_DICT_ADVICE}" if isinstance(value, Mapping) else ""
        raise _not_an_array(value, port, advice)
    return array


def _not_an_array(value: Any, port: Port, ending: str) -> ArgumentTypeError:
    return ArgumentTypeError(
        f"the input {port.name!r} is {type_text(value)}, which is no array of {port.dtype}{ending}"
    )
