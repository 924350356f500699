"""`tvm.topi.x86`."""

from lanewise.tvm.aliasing import missing
from lanewise.tvm.topi.generic import *  # noqa: F403

__getattr__ = missing(__name__)
