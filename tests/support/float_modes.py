"""Sets a thread's floating-point mode through glibc, as another library might."""

import ctypes
import platform
from contextlib import contextmanager

import pytest

# Which 32-bit word of fenv_t is MXCSR or FPCR, and the bits of each mode in it.
_LAYOUTS = {
    "x86_64": (7, {"flush": 0x8040, "upward": 0x4000, "downward": 0x2000}),
    "aarch64": (0, {"flush": 1 << 24, "upward": 1 << 22, "downward": 2 << 22}),
}
MODES = ["flush", "upward", "downward"]


@contextmanager
def float_mode(name):
    if platform.libc_ver()[0] != "glibc":
        pytest.skip("the layout of fenv_t is known only for glibc")
    libm, (word, bits) = ctypes.CDLL("libm.so.6"), _LAYOUTS[platform.machine()]
    before = (ctypes.c_uint32 * 8)()
    libm.fegetenv(before)
    changed = (ctypes.c_uint32 * 8)(*before)
    changed[word] |= bits[name]
    libm.fesetenv(changed)
    try:
        yield
    finally:
        libm.fesetenv(before)
