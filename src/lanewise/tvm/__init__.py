"""TVM's classic spellings for lanewise's tensor expressions. Importing this shadows no real TVM."""

from lanewise.ir.errors import Error as TVMError
from lanewise.runtime.callbacks import get_global_func, register_func
from lanewise.tvm import (
    auto_scheduler,
    autotvm,
    contrib,
    driver,
    error,
    nd,
    runtime,
    target,
    te,
    testing,
    tir,
    topi,
    transform,
)
from lanewise.tvm.aliasing import missing
from lanewise.tvm.driver import build, lower
from lanewise.tvm.runtime import cl, cpu, cuda, device, gpu, metal, opencl, rocm, vulkan

__version__ = "0.16.0"  # Of the TVM whose behaviour this follows.
__getattr__ = missing(__name__)

__all__ = [
    "TVMError", "auto_scheduler", "autotvm", "build", "cl", "contrib", "cpu", "cuda", "device",
    "driver", "error", "get_global_func", "gpu", "lower", "metal", "nd", "opencl", "register_func",
    "rocm", "runtime", "target", "te", "testing", "tir", "topi", "transform", "vulkan",
]  # fmt: skip
