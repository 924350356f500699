"""Refuses a thread whose stack is too small, since an overflow would end the whole process."""

import ctypes
import sys
import threading

from lanewise.ir.errors import Error

# LLVM takes about 60 KiB. A kernel may take 32 KiB, and as much again for a parallel loop's body.
LEAST_STACK_BYTES = 128 << 10

_this_thread = threading.local()


def check_stack() -> None:
    """Raise if this thread cannot safely compile or run a kernel."""
    if not hasattr(_this_thread, "stack_bytes"):
        _this_thread.stack_bytes = _stack_bytes()
    size = _this_thread.stack_bytes
    if size is not None and size < LEAST_STACK_BYTES:
        raise Error(
            f"this thread has a stack of {size >> 10} KiB, but lanewise needs "
            f"{LEAST_STACK_BYTES >> 10} KiB: give threading.stack_size() more before it starts"
        )


def _stack_bytes() -> int | None:
    """The size of this thread's stack, or None if it grows on demand or is unknown."""
    # On Windows, the size that Python asks for is only the part that is committed at first.
    if sys.platform == "win32" or threading.get_ident() == threading.main_thread().ident:
        return None
    libc, thread = ctypes.CDLL(None), ctypes.c_void_p(threading.get_ident())
    if hasattr(libc, "pthread_get_stacksize_np"):  # This is macOS.
        libc.pthread_get_stacksize_np.restype = ctypes.c_size_t
        return int(libc.pthread_get_stacksize_np(thread))
    attributes, size = (ctypes.c_int64 * 32)(), ctypes.c_size_t()  # Any pthread_attr_t fits.
    if not hasattr(libc, "pthread_getattr_np") or libc.pthread_getattr_np(thread, attributes):
        return None
    libc.pthread_attr_getstacksize(attributes, ctypes.byref(size))
    libc.pthread_attr_destroy(attributes)
    return size.value
