"""torch's tensors as arrays on the same memory. Nothing here imports torch."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

from lanewise.ir.dtypes import numpy_dtype
from lanewise.ir.errors import ArgumentError, ArgumentTypeError
from lanewise.runtime.gpu.backend import DeviceArray
from lanewise.runtime.native_tensors import has_modes

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_modules = sys.modules


def is_tensor(value: object) -> bool:
    """A program that has a torch tensor has already imported torch."""
    return issubclass(type(value), getattr(_modules.get("torch"), "Tensor", ()))


def needs_gradient(value: Any) -> bool:
    return is_tensor(value) and value.requires_grad and _modules["torch"].is_grad_enabled()


def breaks_graph(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Makes `torch.compile` run a function as it is, instead of tracing into our compiler."""

    @functools.wraps(function)
    def call(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        if "torch" in _modules and _modules["torch"].compiler.is_dynamo_compiling():
            untraced: Callable[Parameters, Result] = _modules["torch"].compiler.disable(function)
            return untraced(*arguments, **keywords)
        return function(*arguments, **keywords)

    return call


def is_recorded(value: Any) -> bool:
    """Whether torch must see a call on this value, because it may be building a graph."""
    if "torch" not in _modules:
        return False
    torch = _modules["torch"]
    if type(value) is np.ndarray:
        return torch.compiler.is_dynamo_compiling()  # type: ignore[no-any-return]
    if torch.compiler.is_dynamo_compiling():
        return True
    if type(value) is torch.Tensor:
        return has_modes(torch) and _is_make_fx_tracing()
    if isinstance(value, torch.fx.Proxy):
        return True
    return is_tensor(value) and (_is_wrapper(value) or _is_make_fx_tracing())


def _is_wrapper(tensor: Any) -> bool:
    """Fake, functional and distributed tensors handle operators themselves, and have no memory."""
    return type(tensor).__torch_dispatch__ is not _modules["torch"].Tensor.__torch_dispatch__


def _is_make_fx_tracing() -> bool:
    tracer = _modules.get("torch.fx.experimental.proxy_tensor")
    return tracer is not None and tracer.get_proxy_mode() is not None


def is_plain_on_cuda(value: Any) -> bool:
    """Whether it is a CUDA tensor of which `tensor_memory` would have nothing to say."""
    torch = _modules.get("torch")
    if torch is None or type(value) is not torch.Tensor or not value.is_cuda:
        return False
    is_lazy = value.is_conj() or value.is_neg() or value.layout is not torch.strided
    is_watched = torch.autograd.forward_ad._current_level >= 0 or torch.jit.is_tracing()
    return not (is_lazy or is_watched or value.requires_grad)


def tensor_memory(tensor: Any, argument: str) -> NDArray[Any] | DeviceArray:
    """The tensor's own memory. It is valid until the tensor is resized."""
    torch = _modules["torch"]
    if needs_gradient(tensor):
        raise ArgumentError(
            f"{argument} requires grad, which only softmax, log_softmax and logsumexp record, "
            f"without out= and outside lw.jit: detach it, or call under torch.no_grad()"
        )
    if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise ArgumentError(f"{argument} has a tangent, but lanewise has no forward-mode gradients")
    if torch.jit.is_tracing() or _is_make_fx_tracing():
        raise ArgumentError(f"{argument} is being traced by torch, which would freeze the result")
    if _is_wrapper(tensor):
        raise ArgumentTypeError(
            f"{argument} is a {type(tensor).__name__}, which has no memory of its own: "
            "pass a plain tensor"
        )
    if not (tensor.is_cpu or tensor.is_cuda):
        raise ArgumentError(f"{argument} is on {tensor.device}, but must be on the CPU or CUDA")
    if tensor.is_conj() or tensor.is_neg():
        raise ArgumentTypeError(f"{argument} is a lazy conjugate or negation: resolve it")
    try:
        if tensor.is_cuda and tensor.layout is torch.strided:
            from lanewise.runtime.gpu.foreign import from_torch

            return from_torch(tensor, argument)
        dtype = numpy_dtype(str(tensor.dtype).removeprefix("torch."))
        memory = np.asarray(_Borrowed(tensor, dtype.itemsize))
    except (TypeError, RuntimeError) as error:
        raise ArgumentTypeError(
            f"{argument} must be a dense tensor of plain numbers: {error}"
        ) from None
    return memory.view(dtype)


class _Borrowed:
    """Shows NumPy a tensor's elements. `Tensor.numpy` would forbid ever resizing the tensor."""

    def __init__(self, tensor: Any, itemsize: int) -> None:
        self.storage = tensor.untyped_storage()
        strides = tuple([stride * itemsize for stride in tensor.stride()])
        if tensor.numel() and not self.storage.data_ptr():
            raise TypeError("its storage has been freed")
        self.__array_interface__ = {
            "version": 3,
            "shape": tuple(tensor.shape),
            "strides": strides,
            "typestr": f"|V{itemsize}",
            "data": (tensor.data_ptr() or itemsize, False),  # An empty tensor has no address.
        }


def pin(value: Any) -> None:
    """Forbid resizing a tensor on the CPU, whose memory is kept beyond one call."""
    if is_tensor(value) and value.is_cpu:
        torch = _modules["torch"]
        torch.empty(0, dtype=torch.uint8).set_(value.untyped_storage()).numpy()


def as_tensor(array: NDArray[Any]) -> Any:
    return tensor_maker(array.dtype)(array)


def tensor_maker(dtype: np.dtype[Any]) -> Callable[[NDArray[Any]], Any]:
    return _as_bfloat16_tensor if dtype.kind == "V" else _modules["torch"].from_numpy


def _as_bfloat16_tensor(array: NDArray[Any]) -> Any:
    torch = _modules["torch"]
    return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).detach()
