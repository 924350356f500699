import sys

import pytest

import lanewise as lw
from lanewise import te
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


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's count of resident pages")
def test_dropped_modules_are_freed(tmp_path):
    source = te.placeholder((8,), name="source")
    doubled = te.compute((8,), lambda i: source[i] * 2)
    lw.build(te.create_schedule(doubled.op), [source, doubled]).save(tmp_path / "double.o")
    program = """
        import mmap, pathlib

        def resident_after(loads):
            for _ in range(loads):
                lw.load(os.environ["MODULE"])
            return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

        survivor = lw.load(os.environ["MODULE"])
        before = resident_after(500)
        print(resident_after(2000) - before)
        survivor(np.ones(8, "f4"), result := np.empty(8, "f4"))
        assert (result == 2).all()
    """
    assert int(run_python(program, MODULE=tmp_path / "double.o")) < 2 << 20
