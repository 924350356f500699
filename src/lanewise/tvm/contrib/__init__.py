"""`tvm.contrib`."""

from lanewise.tvm.aliasing import missing
from lanewise.tvm.contrib import cc, nvcc, sort, utils

__all__ = ["cc", "nvcc", "sort", "utils"]
__getattr__ = missing(__name__)
