"""`tvm.contrib`."""

from lanewise.tvm.aliasing import missing
from lanewise.tvm.contrib import cc, nvcc, pickle_memoize, sort, utils

__all__ = ["cc", "nvcc", "pickle_memoize", "sort", "utils"]
__getattr__ = missing(__name__)
