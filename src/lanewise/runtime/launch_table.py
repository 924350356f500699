"""Writes the table of launches that a host function walks. `host_function` gives its layout."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.runtime.executable import Home, KernelCall
from lanewise.runtime.host_function import Header, HostFunction, Word, constant_word
from lanewise.runtime.kernels import Kernel


class LaunchTable:
    """Its `words` hold no address, so they can be saved. `linked` adds this process's."""

    def __init__(self, function: HostFunction, kernels: Mapping[int, Kernel]) -> None:
        """`kernels` are by the id of the launch. A launch that has none gets no row."""
        self._function = function
        self.words = [*function.header, *[0] * len(function.runs)]
        # By the position of each word that must have an address added to it.
        self.kernels: dict[int, Kernel] = {}
        self.constants: dict[int, NDArray[Any]] = {}
        for number, calls in enumerate(function.runs):
            self.words[len(Header) + number] = len(self.words)
            for call in calls:
                for variant, launch in enumerate(call.launches):
                    if id(launch) in kernels:
                        self._add_row(call, variant, kernels[id(launch)])
            self.words.append(0)

    def linked(self) -> NDArray[np.int64]:
        words = list(self.words)
        for position, kernel in self.kernels.items():
            words[position] += kernel.address
        for position, array in self.constants.items():
            words[position] += array.ctypes.data
        return np.array(words, np.int64)

    def _add_row(self, call: KernelCall, variant: int, kernel: Kernel) -> None:
        function, launch = self._function, call.launches[variant]
        names = kernel.artifact.parameters
        self.kernels[len(self.words)] = kernel
        self.words += [0, function.failure_status(call, variant), len(names)]
        self.words += function.size_word(launch.condition)
        for array in launch.constants:
            self._add_constant(constant_word(0), array)
        for operand in call.operands:
            if operand.memory.home is Home.constant:
                self._add_constant(function.address_word(operand), operand.memory.data)
            else:
                self.words += function.address_word(operand)
        for name in names[len(launch.constants) + len(call.operands) :]:
            value = launch.scalars[name]
            if isinstance(value, float):
                self.words += constant_word(_bits_of(value))
            else:
                self.words += function.size_word(value)

    def _add_constant(self, offset: Word, array: NDArray[Any]) -> None:
        self.words += offset
        self.constants[len(self.words) - 1] = array


def _bits_of(value: float) -> int:
    bits: int = struct.unpack("q", struct.pack("d", value))[0]
    return bits
