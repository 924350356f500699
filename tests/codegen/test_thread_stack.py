"""A thread with a small stack gets its answer or an error. Each case would otherwise crash."""

import platform
import sys

import pytest

from tests.support.tools import run_python

pytestmark = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"),
    reason="other systems do not make so small a stack",
)

PRELUDE = """
    import threading

    def in_thread(kibibytes, function):
        def run():
            try:
                function()
                print("ran")
            except lw.Error as error:
                print(error)

        threading.stack_size(kibibytes << 10)
        thread = threading.Thread(target=run)
        thread.start()
        thread.join()

    def with_a_large_frame():
        '''Each row has a temporary of 32 KiB, which is on the stack of the thread that runs it.'''
        source = lw.te.placeholder((512, 8192), name="source")
        doubled = lw.te.compute(source.shape, lambda i, j: source[i, j] * 2)
        mirrored = lw.te.compute(source.shape, lambda i, j: doubled[i, 8191 - j])
        schedule = lw.te.create_schedule(mirrored.op)
        schedule[doubled].compute_at(schedule[mirrored], mirrored.op.axis[0])
        schedule[mirrored].parallel(mirrored.op.axis[0])
        module, result = lw.build(schedule, [source, mirrored]), np.zeros((512, 8192), "f4")

        def call():
            module(np.ones_like(result), result)
            assert (result == 2).all()

        return call
"""
SMALL = 32 if sys.version_info < (3, 14) else 64  # In KiB. Newer Pythons allow no less than 52.
REFUSAL = f"this thread has a stack of {SMALL} KiB, but lanewise needs 128 KiB"


@pytest.mark.parametrize(
    "call", ["lw.sort(x)", "lw.softmax(x)", "lw.fft.rfft(x)", "lw.jit(lambda x: x * 2)(x)"]
)
def test_a_first_call(call, tmp_path):
    program = f"""{PRELUDE}
    x = np.arange(1000.0)
    in_thread({SMALL}, lambda: {call})
    in_thread(128, lambda: {call})
    """
    small, enough = run_python(program, LANEWISE_CACHE_DIR=tmp_path).splitlines()
    assert small.startswith(REFUSAL)
    assert enough == "ran"


def test_a_kernel_that_another_thread_compiled():
    program = f"""{PRELUDE}
    call = with_a_large_frame()
    call()
    in_thread({SMALL}, call)
    in_thread(128, call)
    """
    small, enough = run_python(program).splitlines()
    assert small.startswith(REFUSAL)
    assert enough == "ran"


def test_workers_do_not_take_the_size_set_for_python_threads():
    program = f"""{PRELUDE}
    call = with_a_large_frame()
    threading.stack_size({SMALL} << 10)
    for _ in range(20):
        call()
    print(threading.stack_size() >> 10)
    """
    assert run_python(program, LANEWISE_NUM_THREADS=4) == str(SMALL)


def test_opening_a_device():
    assert run_python(f"{PRELUDE}\n    in_thread({SMALL}, lw.devices)").startswith(REFUSAL)
