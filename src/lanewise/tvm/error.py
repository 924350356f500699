"""`tvm.error`."""

from lanewise.ir.errors import Error
from lanewise.tvm.aliasing import missing

TVMError = InternalError = Error
__getattr__ = missing(__name__)
