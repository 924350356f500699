"""`tvm.contrib.nvcc`. Programs import it for its side effects, which lanewise does not need."""

from lanewise.tvm.aliasing import missing

__getattr__ = missing(__name__)
