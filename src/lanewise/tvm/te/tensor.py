"""`tvm.te.tensor`."""

from lanewise.te import ComputeOp, ExternOp, Operation, PlaceholderOp, ScanOp, Tensor  # noqa: F401
from lanewise.tvm.aliasing import missing

__getattr__ = missing(__name__)
