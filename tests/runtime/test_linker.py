import sys

import pytest

from tests.support.tools import run_python


@pytest.mark.skipif(sys.platform != "linux", reason="it shapes Linux's address space")
def test_the_only_free_pages_are_far_apart():
    assert (
        run_python("""
        import ctypes, mmap
        lw.softmax(np.ones(500, "f4"))
        libc, word, page = ctypes.CDLL(None), ctypes.c_size_t, mmap.PAGESIZE
        libc.mmap.restype, flags = word, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        reserve = lambda size: libc.mmap(word(0), word(size), 0, flags, -1, word(0))
        base = reserve(32 << 32)
        while reserve(page) > base:
            pass
        for hole in range(1, 32):
            libc.munmap(word(base + (hole << 32)), word(page))
        assert all(np.allclose(lw.softmax(np.ones((30, n), "f4")), 1 / n) for n in range(1, 6))
        print("right")
    """)
        == "right"
    )
