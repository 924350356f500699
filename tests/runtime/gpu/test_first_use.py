"""A device is opened once, whatever threads and forks do meanwhile."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.devices import need_device
from tests.support.tools import need_module, run_python

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")


def test_threads_that_start_together_open_one_device(gpu, monkeypatch):
    module = need_module(f"lanewise.runtime.gpu.{gpu.kind}")
    backend, calls = module.backends()[0], []

    def slow_down(owner, name):
        function = getattr(owner, name)

        def slow(*arguments, **options):
            calls.append(name)
            time.sleep(0.1)
            return function(*arguments, **options)

        monkeypatch.setattr(owner, name, slow)

    owner, names = {
        "cuda": lambda: (module.driver, ["cuDevicePrimaryCtxRetain", "cuMemPoolSetAttribute"]),
        "opencl": lambda: (module, ["ImmediateAllocator", "MemoryPool"]),
        "vulkan": lambda: (backend._adapter, ["request_device_sync"]),
    }[gpu.kind]()
    for name in names:
        slow_down(owner, name)
    start = threading.Barrier(4)

    def upload(number):
        start.wait()
        return backend.queue.upload(np.int32([number]))

    with ThreadPoolExecutor(4) as pool:
        arrays = list(pool.map(upload, range(4)))
    assert sorted(calls) == sorted(names)
    assert [array.numpy().item() for array in arrays] == [0, 1, 2, 3]


# Another thread is inside `function` when the process forks.
FORK = """
    import signal, threading
    import pyopencl
    from lanewise.runtime.devices import Device
    from lanewise.runtime.gpu import opencl

    entered, forked = threading.Event(), threading.Event()
    function = {function}

    def stalled(*arguments):
        entered.set()
        forked.wait()
        return function(*arguments)

    {function} = stalled
    thread = threading.Thread(target=lw.to_device, args=([1], "opencl"))
    thread.start()
    entered.wait()
    if not os.fork():
        signal.alarm(10)
        for use in (lambda: lw.to_device([1], "opencl"), Device("opencl").sync):
            try:
                use()
            except lw.Error as error:
                print("spawn" in str(error), flush=True)
        os._exit(0)
    os.wait()
    forked.set()
    thread.join()
    print(lw.to_device([7], "opencl").numpy().item())
"""


@needs_fork
@pytest.mark.parametrize("function", ["opencl.backends", "pyopencl.CommandQueue"])
def test_a_child_forked_during_first_use_gets_an_error(function):
    need_device("opencl")
    assert run_python(FORK.format(function=function)).split() == ["True", "True", "7"]


def test_the_reason_that_a_driver_is_missing_is_given():
    need_device("opencl")
    program = """
        from lanewise.runtime.gpu import opencl

        def fail():
            raise OSError

        opencl.backends, sys.modules["wgpu"] = fail, None
        for kind in ("opencl", "vulkan"):
            try:
                lw.to_device([1], kind)
            except ValueError as error:
                print(error)
    """
    silent, absent = run_python(program).splitlines()
    assert "OSError" in silent and "wgpu" in absent and "lanewise[vulkan]" in absent
