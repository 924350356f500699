import os
import shutil
from pathlib import Path

import pytest

import lanewise as lw
from lanewise.runtime.disk_cache import DiskCache
from lanewise.runtime.host import host_target, runnable_targets
from tests.support.tools import output_of, run_python, start_python

PROGRAM = """
    for length in {}:
        assert np.allclose(lw.softmax(np.ones((3, length), np.float32)), 1 / length)
    print(*lw.cache_info())
"""
ONE = PROGRAM.format([500])


def test_a_second_process_compiles_nothing(tmp_path):
    assert run_python(ONE, LANEWISE_CACHE_DIR=tmp_path) == "1 0"
    assert run_python(ONE, LANEWISE_CACHE_DIR=tmp_path) == "0 1"
    assert not any(path.stat().st_mode & 0o077 for path in tmp_path.rglob("*"))


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: b"",
        lambda data: data[:-99] + bytes([data[-99] ^ 1]) + data[-98:],
    ],
)
def test_damaged_files_are_recompiled(tmp_path, damage):
    run_python(ONE, LANEWISE_CACHE_DIR=tmp_path)
    for path in tmp_path.rglob("*.kernel"):
        path.write_bytes(damage(path.read_bytes()))
    assert run_python(ONE, LANEWISE_CACHE_DIR=tmp_path) == "1 0"
    assert run_python(ONE, LANEWISE_CACHE_DIR=tmp_path) == "0 1"


def test_processes_race_on_an_empty_cache(tmp_path):
    lengths = [3, 40, 500, 70000]
    programs = [PROGRAM.format(lengths[shift:] + lengths[:shift]) for shift in range(4)]
    for process in [start_python(program, LANEWISE_CACHE_DIR=tmp_path) for program in programs]:
        assert sum(map(int, output_of(process).split())) == 4
    assert run_python(programs[0], LANEWISE_CACHE_DIR=tmp_path) == "0 4"


@pytest.mark.skipif(host_target() is runnable_targets()[0], reason="this CPU has one level")
def test_another_cpu_misses(tmp_path):
    run_python(ONE, LANEWISE_CACHE_DIR=tmp_path)
    assert (
        run_python(ONE, LANEWISE_CACHE_DIR=tmp_path, LANEWISE_CPU=runnable_targets()[0].name)
        == "1 0"
    )


def test_another_compiler_misses(tmp_path):
    copy = shutil.copytree(Path(lw.__file__).parent, tmp_path / "lanewise")
    environment = {"LANEWISE_CACHE_DIR": tmp_path / "cache", "PYTHONPATH": tmp_path}
    run_python(ONE, **environment)
    with (copy / "passes" / "pipeline.py").open("a") as file:
        file.write("# An edit.\n")
    assert run_python(ONE, **environment) == "1 0"


def test_no_folder_can_be_written(tmp_path):
    (tmp_path / "file").touch()
    assert run_python(ONE, LANEWISE_CACHE_DIR=tmp_path / "file" / "cache") == "1 0"


def test_an_unknown_cpu_is_named():
    program = """
        try:
            lw.softmax([1.0])
        except ValueError as error:
            print(error)
    """
    assert "LANEWISE_CPU: unknown CPU 'abacus'" in run_python(program, LANEWISE_CPU="abacus")


def test_the_least_recently_used_go(tmp_path):
    cache = DiskCache(tmp_path / "kernels", limit=20_000)
    for number in range(100):
        cache.write(str(number), bytes(1000))
        for path, status in cache.entries().items():  # A file system's clock is too coarse.
            os.utime(path, (status.st_mtime - 10,) * 2)
        assert cache.read("0") is not None
        assert sum(status.st_size for status in cache.entries().values()) <= 20_000
    assert cache.read("1") is None
    assert cache.read("99") is not None


def test_a_folder_that_others_can_write_is_not_trusted(tmp_path):
    cache = DiskCache(tmp_path / "kernels")
    cache.write("key", b"code")
    assert cache.read("key") == b"code"
    cache.folder.chmod(0o777)
    assert cache.read("key") is None
