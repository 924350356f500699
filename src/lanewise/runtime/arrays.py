"""Users' arrays as NumPy's or a device's, on the same memory, and back again."""

from __future__ import annotations

import functools
import sys
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lanewise.ir.errors import ArgumentError, ArgumentTypeError
from lanewise.runtime.devices import Array, Device, device_of, existing
from lanewise.runtime.gpu.backend import DeviceArray
from lanewise.runtime.native_tensors import Exported, is_native
from lanewise.runtime.shortcuts import decline, scalar_of
from lanewise.runtime.support import describer
from lanewise.runtime.torch_tensors import as_tensor, breaks_graph, is_tensor, tensor_memory

Host: TypeAlias = NDArray[Any]

_MOST_PLAIN_TENSORS = 4096
_plain_tensors: set[bytes] = set()


class Deferred:
    """An array inside a jitted function, which has no elements yet."""

    __slots__ = ()

    @abstractmethod
    def apply(self, operator: Any, sources: Mapping[str, Any], out: Any = None) -> list[Any] | None:
        """The results of an operator, of whose arrays this is one. None once its call is over."""

    @abstractmethod
    def evaluate(self) -> Host | DeviceArray:
        """Compute it now, for an operator that does not fuse."""

    @abstractmethod
    def wrap(self, array: Host) -> Any:
        """Such an operator's result, as part of the same function."""


def is_array(value: object) -> bool:
    return hasattr(type(value), "__dlpack__")


def is_lazy(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("dask.array"), "Array", ()))


def checked_lazy(value: Any, argument: str) -> Any:
    """An empty one becomes a single chunk, since Dask cannot rechunk or reshape several."""
    _refuse_masks(value._meta, argument)  # An empty array of its chunks' kind.
    return value if value.size != 0 else sys.modules["dask.array"].empty_like(value, chunks=-1)


def _is_on_cpu(value: Any) -> bool:
    """One that cannot say, like an Arrow array with nulls or a JAX tracer, goes to `__array__`."""
    try:
        return bool(value.__dlpack_device__()[0] == 1)
    except (AttributeError, TypeError, BufferError):
        return True


def is_cupy(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))


def place_of(array: Any) -> str:
    return str(device_of(array))


def as_numpy(value: Any) -> Host:
    """Copied from its device, if it is on one."""
    array = readable(value, "x")
    return array.numpy() if isinstance(array, DeviceArray) else array


def readable(value: Any, argument: str) -> Host | DeviceArray:
    """An input. It is copied only if it is not yet an array."""
    if isinstance(value, Deferred):
        return value.evaluate()
    if isinstance(value, Array):
        value = value.data
    if isinstance(value, DeviceArray):
        return value
    if is_cupy(value):
        from lanewise.runtime.gpu.foreign import from_cupy

        return from_cupy(value)
    if is_tensor(value):
        return _readable_tensor(value, argument)
    if is_lazy(value):
        raise ArgumentTypeError(
            f"{argument} is a Dask array, which this would gather: compute it, or use map_blocks"
        )
    _refuse_masks(value, argument)
    if is_array(value) and not (hasattr(value, "__array__") and _is_on_cpu(value)):
        from lanewise.runtime.gpu.dlpack import from_dlpack

        return from_dlpack(value, argument)
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ArgumentError(f"{argument} cannot be read as an array: {error}") from None


def _readable_tensor(tensor: Any, argument: str) -> Host | DeviceArray:
    """One like an earlier one needs no checks."""
    description = describer()(tensor)
    if description in _plain_tensors:
        return np.from_dlpack(Exported(tensor))
    memory = tensor_memory(tensor.resolve_conj().resolve_neg(), argument)
    if is_native(tensor) and memory.dtype.kind != "V":  # NumPy's DLPack has no bfloat16.
        if len(_plain_tensors) >= _MOST_PLAIN_TENSORS:
            _plain_tensors.clear()
        _plain_tensors.add(describer()(tensor))
    return memory


def writable(value: Any, argument: str) -> Host | DeviceArray:
    """An output, which is never a copy."""
    if isinstance(value, Deferred):
        return value.evaluate()
    if isinstance(value, Array | DeviceArray) or is_cupy(value):
        array = readable(value, argument)
    elif is_tensor(value):
        array = tensor_memory(value, argument)
    elif isinstance(value, np.ndarray):
        _refuse_masks(value, argument)
        array = np.asarray(value)
    else:
        raise ArgumentTypeError(
            f"{argument} is of {type(value)}, but must be a NumPy array, a tensor or an lw.Array"
        )
    if isinstance(array, np.ndarray) and not array.flags.writeable:
        raise ArgumentError(f"{argument} is read-only, but must be writable")
    return array


def mark_written(value: Any) -> None:
    """Tell autograd, which may have saved the old values of a tensor."""
    if is_tensor(value):
        decline()
        if not value.is_inference():
            sys.modules["torch"].autograd.graph.increment_version(value)


def like(original: Any, result: Any) -> Any:
    """A result as the kind of array that the user gave."""
    if type(original) in (np.ndarray, DeviceArray) or isinstance(result, Deferred):
        return result
    if is_lazy(result):
        return result
    if isinstance(original, Deferred):
        return original.wrap(result)
    return as_kind(np.ndarray if isinstance(original, np.generic) else type(original), result)


def as_kind(kind: type, result: Any) -> Any:
    """A NumPy array or a `DeviceArray` as an instance of a class of array, or else as NumPy's."""
    if isinstance(result, DeviceArray):
        exported = result.queue.export(result)
        return Array(result) if exported is None else exported
    if issubclass(kind, getattr(sys.modules.get("torch"), "Tensor", ())):
        return as_tensor(result)
    if issubclass(kind, np.generic):
        return scalar_of(result)
    return Array(result) if issubclass(kind, Array) else result


def allocator(shape: Sequence[int], order: Sequence[int], dtype: Any) -> Callable[[], Host]:
    """Makes arrays with no gaps, whose axes lie in memory in `order`, outermost first."""
    if list(order) == sorted(order):
        return functools.partial(np.empty, tuple(shape), dtype)
    stored, back = [shape[axis] for axis in order], np.argsort(order).tolist()
    return lambda: np.empty(stored, dtype).transpose(back)


def unboxed(result: Any) -> Any:
    """As in NumPy, a result with no axes is a scalar."""
    return scalar_of(result) if isinstance(result, np.ndarray) and not result.ndim else result


@breaks_graph
def to_device(x: Any, device: Device | str = "cpu") -> Array:
    """A copy of an array, on a device."""
    host = as_numpy(x)
    return Array.empty(host.shape, host.dtype, existing(device)).copyfrom(host)


def _refuse_masks(value: Any, argument: str) -> None:
    masked = getattr(sys.modules.get("numpy.ma"), "MaskedArray", None)
    if masked is not None and _holds(value, masked):
        raise ArgumentTypeError(
            f"{argument} is a masked array, whose mask would be lost: "
            "pass its filled(value), with -inf to mask a softmax"
        )


def _holds(value: Any, kind: type, depth: int = 64) -> bool:
    if not isinstance(value, list | tuple) or not depth:
        return isinstance(value, kind)
    if set(map(type, value)) <= {float, int}:
        return False
    return any(_holds(item, kind, depth - 1) for item in value)
