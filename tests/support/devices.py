"""Runs one suite on every device. Without NVIDIA's driver, a shim on the host is the cuda device.

LANEWISE_TEST_DEVICES narrows the kinds. A device takes a sample of each test's cases, unless
LANEWISE_TEST_THOROUGH is set.
"""

import ctypes
import ctypes.util
import functools
import hashlib
import os
import re
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from lanewise.codegen.targets import amd_target
from lanewise.frontends.numpy.arrays import TracedArray
from lanewise.runtime.devices import Device
from tests.support.tools import missing, need_module, need_program

KINDS = os.environ.get("LANEWISE_TEST_DEVICES", "cpu,opencl,vulkan,cuda").split(",")
GPUS = [kind for kind in KINDS if kind != "cpu"]
IS_THOROUGH = bool(os.environ.get("LANEWISE_TEST_THOROUGH"))
HAS_NVIDIA = bool(ctypes.util.find_library("cuda"))
# The shim is slow, so in a quick run it takes each plan, but not the operators' whole suite.
SUITE_KINDS = [kind for kind in KINDS if kind != "cuda" or HAS_NVIDIA or IS_THOROUGH]

# For a module whose operators come from the name `lw`, and for a test in it of the CPU alone.
on_every_device = pytest.mark.usefixtures("each_device")
cpu_only = pytest.mark.cpu_only

_HERE, _BUILT = Path(__file__).parent, tempfile.TemporaryDirectory()


def host_library(source, subgroup):
    """CUDA C or HIP as a library, with a function `launch_` for each kernel."""
    path = Path(_BUILT.name, f"{hashlib.sha256(source.encode()).hexdigest()}.so")
    launchers = [f"LAUNCHER({name})" for name in re.findall(r"void (kernel_\d+)", source)]
    options = ["-std=c++17", "-shared", "-fPIC", "-ffp-contract=off", f"-DSUBGROUP={subgroup}"]
    checks = ["-fsanitize=alignment,bounds", "-fsanitize-undefined-trap-on-error"]
    include = ["-include", _HERE / "gpu_shim.h", "-x", "c++", "-", "-o", path]
    text = "\n".join([source.replace("#include <hip/hip_runtime.h>", ""), *launchers])
    subprocess.run(
        [need_program("g++"), *options, *checks, *include], input=text.encode(), check=True
    )
    return path


@functools.cache
def shim_driver():
    """It must be loaded before anything looks for CUDA devices."""
    path = Path(_BUILT.name, "libcuda.so.1")
    options = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", path]
    subprocess.run([need_program("cc"), _HERE / "libcuda.c", *options], check=True)
    driver = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    need_module("lanewise.runtime.gpu.cuda").Cuda.compile = lambda _, source, target: (
        bytes(host_library(source, target.group.subgroup)) + b"\0"
    )
    return driver


def shim_variable(name):
    """One of the counters and switches in libcuda.c."""
    return ctypes.c_size_t.in_dll(shim_driver(), name)


def assembled(ptx, architecture):
    """The cubin that NVIDIA's assembler makes of PTX."""
    nvjitlink = need_module("cuda.bindings.nvjitlink")
    linker = nvjitlink.create(1, [f"-arch={architecture}"])
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, ptx, len(ptx), "kernels.ptx")
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
    finally:
        nvjitlink.destroy(linker)
    return bytes(cubin)


@functools.cache
def hip_backend():
    """The shim's device again, with AMD's limits, running HIP."""
    need_device("cuda")
    backend = need_module("lanewise.runtime.gpu.cuda").Cuda(0)
    backend.target = replace(amd_target(), architecture="hip")
    return backend


def need_device(kind):
    return Device(kind) if Device(kind).exist else missing(f"the {kind} device")


def moved(value, device):
    """With its strides, where a device can have them."""
    if not isinstance(value, np.ndarray | np.generic | list | float) or device.kind == "cpu":
        return value
    try:
        host = np.asarray(value)
        dense = lw.to_device(host, device)
    except (TypeError, ValueError):  # The operator is to refuse it.
        return value
    steps = host.strides
    if not host.size or not host.dtype.isnative or any(s < 0 or s % host.itemsize for s in steps):
        return dense
    spread = lw.Array(replace(dense.data, strides=steps))
    spread.data.memory = dense.data.queue.allocate(spread.data.reach[1])
    return spread.copyfrom(host)


class OnDevice:
    """Stands in for a module of operators. Arrays go to the device, and results come back."""

    def __init__(self, module, device):
        self._module, self._device = module, device

    def __getattr__(self, name):
        found = getattr(self._module, name)
        if name == "fft" and self._module is lw:
            return OnDevice(found, self._device)
        if name == "jit":
            return lambda function: self._wrapped(found(function), 99)
        is_operator = found.__class__.__name__ == "function" and ".api." in found.__module__
        counts = {"sort_by_key": 2, "dft": 2, "explain": 2}
        return self._wrapped(found, counts.get(name, 1)) if is_operator else found

    def _wrapped(self, function, arrays):
        def call(*arguments, **keywords):
            if any(type(argument) is TracedArray for argument in arguments):
                return function(*arguments, **keywords)
            given = [
                moved(argument, self._device)
                if position < arrays and (arrays < 9 or np.ndim(argument))
                else argument
                for position, argument in enumerate(arguments)
            ]
            if (out := keywords.get("out")) is None:
                return self._back(function(*given, **keywords))
            keywords["out"] = given[0] if out is arguments[0] else moved(out, self._device)
            assert function(*given, **keywords) is keywords["out"]
            out[...] = keywords["out"].numpy()
            return out

        call.report = lambda *given: function.report(*(moved(x, self._device) for x in given))
        return call

    def _back(self, result):
        if isinstance(result, tuple):
            return tuple(map(self._back, result))
        if isinstance(result, str):
            return result
        assert result.device == self._device
        return result.numpy()[()]
