"""A child must not inherit a lock from a thread that it does not have."""

import os

import pytest

from tests.support.tools import run_python

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")

# `pause` stops the other thread at the chosen place until the child has finished.
FORKING = """
        import signal, threading
        paused, resumed = threading.Event(), threading.Event()
        def pause():
            if threading.current_thread().name == "other":
                paused.set()
                resumed.wait()
        def fork_during(in_thread, in_child):
            other = threading.Thread(target=in_thread, name="other")
            other.start()
            assert paused.wait(60)
            if not (child := os.fork()):
                signal.alarm(60)
                os._exit(0 if in_child() else 1)
            print(os.waitpid(child, 0)[1])
            resumed.set()
            other.join()
"""


def test_fork_while_a_jitted_function_is_bound():
    program = """
        from lanewise.runtime.devices import Device
        host_for = Device.host_for
        Device.host_for = lambda *arguments: pause() or host_for(*arguments)
        x = np.ones(4)
        fork_during(lambda: lw.jit(lambda x: x + 1)(x), lambda: lw.jit(lambda x: x * 3)(x)[0] == 3)
    """
    assert run_python(FORKING + program) == "0"


def test_fork_while_a_workload_runs():
    program = """
        from lanewise.layers import MemoryManager, Softmax, Tensor, TensorInfo
        reference = Softmax.reference
        Softmax.reference = lambda *arguments: pause() or reference(*arguments)
        memory = MemoryManager()
        def configured(backend):
            src, dst = Tensor(TensorInfo((2, 4), "float32")), Tensor()
            workload = Softmax().configure(src, dst, backends=backend, memory=memory)
            src.import_memory(np.ones((2, 4), np.float32))
            dst.allocate()
            return workload, dst
        workload, _ = configured("reference")
        def in_child():
            workload.run()
            another, dst = configured("cpu")
            another.run()
            return (dst.memory == 0.25).all()
        fork_during(workload.run, in_child)
    """
    assert run_python(FORKING + program) == "0"


def test_fork_while_scratch_memory_grows():
    program = """
        from lanewise.runtime.scratch import Slots
        from lanewise.runtime.workspaces import Workspace
        memory, small, large = Workspace(), Slots([64]), Slots([1 << 20])
        memory.admit(small)
        move_to = Slots.move_to
        Slots.move_to = lambda *arguments: pause() or move_to(*arguments)
        import ctypes
        take = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(small.imports["malloc"])
        take(64)  # As a kernel that is under way would.
        fork_during(
            lambda: memory.admit(large), lambda: take(64) == memory._host_memory.ctypes.data
        )
    """
    assert run_python(FORKING + program) == "0"


@pytest.mark.parametrize("step", ["create_module", "exec_module"])
def test_fork_while_a_part_of_lanewise_is_imported(step):
    program = f"""
        from importlib.machinery import SourceFileLoader as Loader
        step = {step!r}
        original = getattr(Loader, step)
        def paused_step(loader, argument):
            if loader.name == "lanewise.frontends.numpy.programs":
                pause()
            return original(loader, argument)
        setattr(Loader, step, paused_step)
        fork_during(lambda: lw.jit, lambda: lw.jit(lambda x: x * 3)(np.ones(4))[0] == 3)
    """
    assert run_python(FORKING + program) == "0"
