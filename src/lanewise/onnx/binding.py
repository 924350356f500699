"""ONNX Runtime's `IOBinding`: where a run's inputs come from, and where its outputs go."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lanewise.frontends.models.wording import suggestion, type_text
from lanewise.ir.errors import ArgumentError, ArgumentTypeError
from lanewise.onnx.values import OrtValue, device_named, dtype_of, placed
from lanewise.runtime.arrays import Host
from lanewise.runtime.devices import CPU, Array, Device

if TYPE_CHECKING:
    from lanewise.onnx.session import InferenceSession


class IOBinding:
    def __init__(self, session: InferenceSession) -> None:
        model = session.model
        self._input_names = [port.name for port in (*model.inputs, *model.optional_inputs)]
        self._output_names = [port.name for port in model.outputs]
        self.inputs: dict[str, OrtValue] = {}
        # An output goes into a given value, or into a new one on a device.
        self.targets: dict[str, OrtValue | Device] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Host) -> None:
        self.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        device = device_named(device_type, device_id)
        self.bind_ortvalue_input(name, _at_address(buffer_ptr, device, element_type, shape))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        _check_name(name, self._input_names, "inputs")
        self.inputs[name] = _checked_value(ortvalue)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """With no address, each run makes a new value on the device."""
        _check_name(name, self._output_names, "outputs")
        device = device_named(device_type, device_id)
        if buffer_ptr is None:
            self.targets[name] = device
        elif element_type is None or shape is None:
            raise ArgumentError("with a buffer_ptr, element_type and shape must be given")
        else:
            self.targets[name] = _at_address(buffer_ptr, device, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        _check_name(name, self._output_names, "outputs")
        self.targets[name] = _checked_value(ortvalue)

    def deliver(self, results: Sequence[Host | Array]) -> None:
        """Takes a result for each of the targets. If one does not fit, none is written."""
        pairs = list(zip(self.targets.items(), map(OrtValue, results), strict=True))
        for (name, target), result in pairs:
            if isinstance(target, OrtValue) and _described(target) != _described(result):
                raise ArgumentError(
                    f"the output {name!r} is {_described(result)}, "
                    f"but is bound to {_described(target)}"
                )
        self._results = []
        for (_, target), result in pairs:
            if isinstance(target, OrtValue):
                target.update_inplace(result)
                self._results.append(target)
            else:
                self._results.append(placed(result.array, target))

    def get_outputs(self) -> list[OrtValue]:
        """Those of the last run, in the order that they were bound."""
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Host]:
        return [result.numpy().copy() for result in self._results]

    def clear_binding_inputs(self) -> None:
        self.inputs = {}

    def clear_binding_outputs(self) -> None:
        self.targets, self._results = {}, []

    def synchronize_inputs(self) -> None:
        """A device does its work in order, and reading a value waits for it."""

    synchronize_outputs = synchronize_inputs


def _check_name(name: str, names: Sequence[str], role: str) -> None:
    if name not in names:
        raise ArgumentError(f"{name!r} is not among the {role}, {names}{suggestion(name, names)}")


def _checked_value(value: Any) -> OrtValue:
    if not isinstance(value, OrtValue):
        raise ArgumentTypeError(
            f"the value is {type_text(value)}, but must be lanewise's OrtValue: "
            "make one with lanewise.onnx.OrtValue.ortvalue_from_numpy"
        )
    return value


def _described(value: OrtValue) -> str:
    return f"{value.dtype} of shape {value.array.shape}"


def _at_address(address: int, device: Device, element_type: Any, shape: Sequence[int]) -> OrtValue:
    """As in ONNX Runtime, the caller must keep that memory alive."""
    if device != CPU:
        raise ArgumentError(f"an address on {device} cannot be bound: bind an OrtValue")
    dtype = dtype_of(element_type)
    count = math.prod(shape)
    if min(shape, default=0) < 0 or (count and not address):
        raise ArgumentError(f"there is no array of shape {tuple(shape)} at the address {address}")
    memory = (ctypes.c_char * (count * dtype.itemsize)).from_address(address)
    return OrtValue(np.frombuffer(memoryview(memory), dtype).reshape(shape))
