"""Lets the native functions read torch's tensors as they read NumPy's arrays.

They find a tensor's memory through DLPack's C interface. What that leaves out, they learn from
*probes*: functions of torch's whose results are singletons, so that an address stands for each.
"""

from __future__ import annotations

import ctypes
import functools
import operator
import sys
from collections.abc import Callable
from enum import IntEnum
from typing import Any

from lanewise.runtime.threads import immortal_words

STATE_SYMBOL = "lanewise_tensors"
TENSOR_PROBES, MODE_PROBES = 3, 7
_VIEW_FUNCTION = 5  # The word of DLPackExchangeAPI that holds dltensor_from_py_object_no_sync.


class State(IntEnum):
    """Words that are all 0 until a tensor has been seen."""

    tensor_type = 0
    parameter_type = 1
    view = 2
    tensor_probes = 3
    mode_probes = tensor_probes + TENSOR_PROBES
    end = mode_probes + MODE_PROBES


class View(IntEnum):
    """The words of a DLTensor."""

    data = 0
    device = 1
    rank_and_dtype = 2
    shape = 3
    strides = 4
    byte_offset = 5


state = immortal_words(State.end)
# The classes whose instances never change, and so can be part of a shortcut's key.
plain_types: list[type] = []
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def is_native(value: Any) -> bool:
    """Whether it is a tensor that the entry can take, and whose description says all about it.

    A call that has been checked once may then be repeated for any with the same description.
    """
    torch = sys.modules.get("torch")
    if torch is None or type(value) not in (torch.Tensor, torch.nn.Parameter) or not value.is_cpu:
        return False
    # Under these, what torch does depends on more than the probes show.
    has_tangents = torch.autograd.forward_ad._current_level >= 0
    if has_tangents or has_modes(torch) or value.is_conj() or value.is_neg():
        return False
    return bool(_install(torch)) and value.layout is torch.strided and value.data_ptr() != 0


def describe_tensors_natively() -> None:
    """For a caller that has seen a tensor which is not on the CPU."""
    _install(sys.modules["torch"])


class Exported:
    """A native tensor for `np.from_dlpack`, without the checks of torch's own `__dlpack__`."""

    __slots__ = ("_tensor",)

    def __init__(self, tensor: Any) -> None:
        # This alias keeps the storage, even if the tensor itself is given another.
        self._tensor = tensor.detach()

    def __dlpack__(self, **options: Any) -> Any:
        return sys.modules["torch"]._C._to_dlpack_versioned(self._tensor)


def has_modes(torch: Any) -> bool:
    """Whether anything intercepts torch's functions or its operators."""
    return bool(torch._C._len_torch_dispatch_stack() or torch._C._len_torch_function_stack())


@functools.cache
def _install(torch: Any) -> list[Callable[..., Any]]:
    """Gives the probes, which the cache keeps alive. A torch without the interface gets none."""
    capsule = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    if capsule is None:
        return []
    interface = _capsule_pointer(capsule, b"dlpack_exchange_api")
    probes = [
        operator.attrgetter("requires_grad"),
        torch.Tensor.is_neg,
        torch.Tensor.is_conj,  # Only a complex tensor is asked this.
        torch.is_grad_enabled,
        torch.get_default_dtype,
        torch._C._is_any_autocast_enabled,
        torch._C._is_tracing,
        torch._C._len_torch_dispatch_stack,
        torch._C._len_torch_function_stack,
        functools.partial(getattr, torch.autograd.forward_ad, "_current_level"),
    ]
    state[State.view] = ctypes.c_int64.from_address(interface + 8 * _VIEW_FUNCTION).value
    state[State.tensor_probes : State.end] = list(map(id, probes))
    plain_types.extend([torch.dtype, torch.Size])
    # These come last, since they switch the rest on.
    state[: State.view] = id(torch.Tensor), id(torch.nn.Parameter)
    return probes
