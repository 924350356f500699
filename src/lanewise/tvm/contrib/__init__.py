"""`tvm.contrib`."""

from lanewise.tvm.aliasing import missing
from lanewise.tvm.contrib import cc, nvcc, utils

__all__ = ["cc", "nvcc", "utils"]
__getattr__ = missing(__name__)
