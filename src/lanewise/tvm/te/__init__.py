"""`tvm.te`."""

from lanewise.te import *  # noqa: F403
from lanewise.tvm.aliasing import missing
from lanewise.tvm.te import schedule, tensor  # noqa: F401

__getattr__ = missing(__name__)
