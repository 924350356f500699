"""`tvm.nd`."""

from lanewise.tvm.aliasing import missing
from lanewise.tvm.runtime import cl, cpu, cuda, device  # noqa: F401
from lanewise.tvm.runtime.ndarray import NDArray, array, empty, from_dlpack  # noqa: F401

__getattr__ = missing(__name__)
