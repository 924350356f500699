"""Memory with a page on each side that faults when touched."""

import ctypes
import mmap
import sys

import numpy as np

_C_LIBRARY = None if sys.platform == "win32" else ctypes.CDLL(None)


def _forbid(address, length):
    region = ctypes.c_void_p(address), ctypes.c_size_t(length)
    if sys.platform == "win32":
        no_access, previous = 1, ctypes.c_uint32()
        assert ctypes.windll.kernel32.VirtualProtect(*region, no_access, ctypes.byref(previous))
    else:
        assert _C_LIBRARY.mprotect(*region, 0) == 0


def guarded(array, *, at_end=True):
    """A copy that ends, or else begins, right at such a page."""
    page = mmap.PAGESIZE
    room = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for start in (0, page + room):
        _forbid(memory.ctypes.data + start, page)
    start = page + (room - array.nbytes) * at_end
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
