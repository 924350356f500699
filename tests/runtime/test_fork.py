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
                signal.alarm(20)
                os._exit(0 if in_child() else 1)
            print(os.waitpid(child, 0)[1])
            resumed.set()
            other.join()
"""


def test_fork_while_a_jitted_function_is_bound():
    program = """
        from lanewise.ops.launch import Launch
        bind = Launch.bind
        Launch.bind = lambda *arguments: pause() or bind(*arguments)
        x = np.ones(4)
        fork_during(lambda: lw.jit(lambda x: x + 1)(x), lambda: lw.jit(lambda x: x * 3)(x)[0] == 3)
    """
    assert run_python(FORKING + program) == "0"
