import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lanewise as lw
from lanewise import kernel as k
from tests.support.softmax import sample
from tests.support.tools import run_python

THREADED = """
        x = np.random.default_rng(0).random((512, 2048), np.float32)
        expected = lw.softmax(x)
"""


@k.define(counts=k.array("int32", "rows", "columns"))
def count_visits(counts):
    for row in k.parallel_loop(counts.shape[0]):
        for column in k.parallel_loop(counts.shape[1]):
            counts[row, column] += 1


@pytest.mark.parametrize("count", [1, 2, 7])
def test_each_iteration_runs_once(threads, count):
    threads(count)
    visit = lw.build(count_visits)
    for shape in [(0, 3), (1, 1000), (2, 3), (63, 65), (100_003, 1)]:
        counts = np.zeros(shape, np.int32)
        for _ in range(50):
            visit(counts)
        assert (counts == 50).all()


def test_concurrent_callers(threads):
    threads(3)
    inputs = [sample((200, 1000 + number), np.float32, number) for number in range(6)]
    expected = list(map(lw.softmax, inputs))
    with ThreadPoolExecutor(6) as callers:
        for number, result in enumerate(callers.map(lw.softmax, inputs * 30)):
            assert np.array_equal(result, expected[number % 6])


def test_large_calls_release_the_gil():
    @k.define(flags=k.array("int64", 2))
    def wait_for_python(flags):
        flags[0] = 1
        spins = k.Variable(0)
        for _ in k.while_loop(lambda: (flags[spins.get() >> 62 | 1] == 0) & (spins.get() < 2**33)):
            spins.set(spins.get() + 1)
        flags[0] = spins.get()

    flags = np.zeros(2, np.int64)
    caller = threading.Thread(target=lw.build(wait_for_python), args=(flags,))
    caller.start()
    while not flags[0]:
        time.sleep(0.001)
    flags[1] = 1
    caller.join()
    assert flags[0] < 2**33


def test_workers_work_and_then_sleep():
    program = """
        import time
        others = lambda: time.process_time() - time.thread_time()
        start = others()
        while others() - start < 0.05:
            lw.softmax(x)
        time.sleep(0.1)
        start = others()
        time.sleep(0.3)
        print(others() - start)
    """
    assert (
        float(run_python(THREADED + program, LANEWISE_NUM_THREADS=2, OPENBLAS_NUM_THREADS=1)) < 0.01
    )


def test_fork_while_other_threads_call():
    program = """
        import threading
        def call_for_ever():
            while True:
                lw.softmax(x)
        threading.Thread(target=call_for_ever, daemon=True).start()
        for _ in range(10):
            if not (child := os.fork()):
                os._exit(int(not all(np.array_equal(lw.softmax(x), expected) for _ in range(5))))
            print(os.waitpid(child, 0)[1], end="")
    """
    assert run_python(THREADED + program, LANEWISE_NUM_THREADS=3) == "0" * 10


def test_calls_at_exit():
    program = """
        import atexit
        atexit.register(lambda: print(np.array_equal(lw.softmax(x), expected)))
    """
    assert run_python(THREADED + program, LANEWISE_NUM_THREADS=4) == "True"


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no affinity")
def test_affinity_limits_the_threads():
    program = "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); print(lw.get_num_threads())"
    assert run_python(program, LANEWISE_NUM_THREADS="") == "1"


@pytest.mark.parametrize(
    ("count", "error"), [(0, ValueError), (10**6, ValueError), (1.5, TypeError)]
)
def test_bad_thread_counts(count, error):
    with pytest.raises(error, match="n is"):
        lw.set_num_threads(count)


def test_a_thread_that_keeps_alone_does_not_hold_back_the_others():
    program = """
        import threading, time
        from lanewise.runtime import pool, threads
        def is_shared():
            threads.state[pool.MEMBERS] = 0
            for _ in range(2 * pool.JOBS_TO_WAKE):
                lw.softmax(x)
            return threads.state[pool.MEMBERS] > 1
        with threads.alone():
            other = threading.Thread(target=lambda: print(is_shared()))
            other.start()
            other.join()
            with threads.alone():
                print(is_shared())
            print(is_shared())
        print(is_shared())
    """
    output = run_python(THREADED + program, LANEWISE_NUM_THREADS=2)
    assert output.split() == ["True", "False", "False", "True"]


def test_a_count_that_is_set_during_first_use_is_kept():
    program = """
        from lanewise.runtime import threads
        threads.default_threads = lambda: lw.set_num_threads(5) or 2
        print(lw.get_num_threads())
    """
    assert run_python(program) == "5"


def test_first_uses_at_once_link_one_pool():
    program = """
        import threading, time
        from lanewise.runtime import support
        linked, link = [], support.Library
        support.Library = lambda *arguments: linked.append(time.sleep(0.2)) or link(*arguments)
        users = [threading.Thread(target=support.describer) for _ in range(4)]
        for user in users:
            user.start()
        for user in users:
            user.join()
        print(len(linked))
    """
    assert run_python(program) == "1"
