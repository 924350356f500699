"""`tvm.contrib.cc`."""

from lanewise.driver.toolchain import link_shared as create_shared
from lanewise.tvm.aliasing import missing

__all__ = ["create_shared"]
__getattr__ = missing(__name__)
