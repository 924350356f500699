"""The hosts that run an executable, on graphs that are built by hand."""

import os
import sys
import tracemalloc
from typing import NamedTuple

import numpy as np
import pytest

import lanewise as lw
from lanewise import kernel as k
from lanewise.graph.nodes import building
from lanewise.graph.types import TensorType
from lanewise.ir.sizes import Atom, size_of
from lanewise.kernel.trace import scalar_parameter, tracing
from lanewise.ops.composites.statistics import reduce
from lanewise.ops.primitives.control import branch, check, size_from, while_loop
from lanewise.ops.primitives.elementwise import elementwise
from lanewise.ops.primitives.sources import constant, iota, literal
from lanewise.runtime.devices import CPU
from lanewise.runtime.entry import MOST_ARGUMENTS, OVERLAP, Span
from lanewise.runtime.executable import Executable, KernelCall
from lanewise.runtime.launch import Launch
from lanewise.runtime.workspaces import Workspace
from lanewise.transforms.interface import Argument, Output
from lanewise.transforms.pipeline import compile_graph
from tests.support.tools import run_python


def compiled(function, arrays, device=CPU, outputs=None):
    with building() as graph:
        inputs = [graph.input(TensorType(array.shape, array.dtype)) for array in arrays]
        graph.outputs = list(function(*inputs))
    arguments = [
        Argument(number, tuple(stride // array.itemsize for stride in array.strides))
        for number, array in enumerate(arrays)
    ]
    outputs = outputs or [Output()] * len(graph.outputs)
    return compile_graph(graph, arguments, outputs, device.target)


def runner(function, *arrays):
    run = compiled(function, arrays).bind({}, arrays)
    return lambda *given: run([np.asarray(array) for array in given])


def count_to(limit):
    """It holds memory on the heap while it loops."""
    positions = iota([size_from(elementwise("minimum", limit, 100_000))], 0)
    (ramp,) = branch(limit > 0, lambda x: [x + 1], lambda x: [x], positions)
    (count,) = while_loop(
        limit > 0, lambda done, end: [done + 1 < end, done + 1], [literal(0, "int64")], limit
    )
    return [count, ramp]


def test_control_flow():
    count, ramp = runner(count_to, np.array(0))(5)
    assert count == 5 and ramp.tolist() == [1, 2, 3, 4, 5]


INTERRUPTED = f"""
        import signal, threading, tracemalloc
        sys.path.insert(0, {os.getcwd()!r})
        from tests.runtime.test_executable import *
        def interrupts(call):
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            try:
                call()
            except KeyboardInterrupt:
                return True
"""
needs_alarms = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no interval timer")


@needs_alarms
def test_a_signal_ends_a_loop():
    program = """
        run = runner(count_to, np.array(0))
        tracemalloc.start()
        print(interrupts(lambda: run(2**62)), tracemalloc.get_traced_memory()[0] < 400_000)
        print(run(3)[0], flush=True)
        def in_child():  # The thread that forks becomes the child's main thread.
            if not os.fork():
                print(interrupts(lambda: run(2**62)), flush=True)
                os._exit(0)
            os.wait()
        threading.Thread(target=in_child).start()
    """
    assert run_python(INTERRUPTED + program).split() == ["True", "True", "3", "True"]


@needs_alarms
def test_a_signal_ends_a_call_between_kernels():
    program = """
        x = np.zeros(1 << 24)
        executable = compiled(lambda x: [x + 1], [x], outputs=[Output(replaces=0)])
        executable.steps *= 10_000
        run = executable.bind({}, [x])
        print(interrupts(lambda: run([x])), x[0] < 10_000, x.min() == x.max())
    """
    assert run_python(INTERRUPTED + program).split() == ["True"] * 3


def test_a_failed_call_frees_its_heap():
    def checked_ramp(count):
        ramp = iota([size_from(count)], 0) * 3
        check(ramp < 1000, ValueError, "the ramp is too high")
        return [ramp]

    run = runner(checked_ramp, np.array(0))
    assert run(3)[0].tolist() == [0, 3, 6]
    tracemalloc.start()
    try:
        for _ in range(3):
            with pytest.raises(ValueError, match="too high"):
                run(1_000_000)
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 1_000_000 and peak >= 8_000_000
    with pytest.raises(MemoryError):
        run(2**61)


class Refusing(NamedTuple):
    """A kernel that fails unless its scalars add up to 0."""

    message: str
    scalars: int = 1
    plan: str = ""

    def trace(self, target):
        with tracing() as trace:
            terms = [scalar_parameter(f"term_{number}") for number in range(self.scalars)]
            k.check(k.Variable(_total(terms)).get() == 0, self.message)
        return trace.kernel("refusing")


def _total(terms):
    half = len(terms) // 2
    return _total(terms[:half]) + _total(terms[half:]) if half else terms[0]


def one_call(launches, symbols=()):
    return Executable(
        CPU.target, 0, frozenset(), symbols, [KernelCall(launches, [], "", {}, [])], [], 0
    )


def test_a_failure_is_that_of_the_variant_that_ran():
    length = size_of(symbol := Atom("length"))
    short, long = (Launch(Refusing(name), {"term_0": 1}, (), 0) for name in ("short", "long"))
    variants = [short._replace(condition=10 - length), long._replace(condition=length - 9)]
    executable = one_call(variants, (symbol,))
    for size, message in [(3, "short"), (30, "long"), (4, "short")]:
        with pytest.raises(ValueError, match=message):
            executable.bind({symbol: size}, [])([])


def test_a_kernel_with_very_many_arguments():
    count = 2 * MOST_ARGUMENTS
    scalars = {f"term_{number}": 1 for number in range(1, count)} | {"term_0": 1 - count}
    assert one_call([Launch(Refusing("wrong", count), scalars, (), 0)]).bind({}, [])([]) == []


def test_a_call_with_very_many_arrays():
    arrays = [np.full(3, float(number)) for number in range(MOST_ARGUMENTS + 10)]
    results = runner(lambda *inputs: [x + x for x in inputs], *arrays)(*arrays)
    np.testing.assert_array_equal(results, 2 * np.array(arrays))


def centred_executable(length, device):
    """It has a constant and a temporary, and writes to its second argument."""
    x = np.arange(6 * length, dtype="f4").reshape(6, length) % 7
    weights = np.arange(length, dtype="f4")

    def centred(x, _):
        return [(x - reduce(x, "max", [0])) * constant(weights)]

    executable = compiled(centred, [x, x], device, [Output(replaces=1)])
    spans = [Span(0, x.nbytes, written) for written in (False, True)]
    return executable, spans, x, (x - x.max(0)) * weights


def check_prepared_calls(device):
    workspace, calls = Workspace(), []
    for length in (40, 5000):  # The second moves the first one's temporaries.
        executable, spans, x, expected = centred_executable(length, device)
        calls.append((executable.prepare(spans, workspace, device), x, expected))
    assert workspace.nbytes >= 4 * 5000
    for bound, x, expected in calls:
        source, result = lw.to_device(x, device), lw.Array.empty(x.shape, x.dtype, device)
        assert not bound.function(source.data, result.data)
        np.testing.assert_array_equal(result.numpy(), expected)
    return calls


def test_prepared_calls_share_a_workspace():
    bound, x, _ = check_prepared_calls(CPU)[0]
    assert bound.function(x, x) == OVERLAP


def test_prepared_calls_share_a_workspace_on_a_device(gpu):
    check_prepared_calls(gpu)


def test_a_prepared_call_cannot_allocate_results():
    with pytest.raises(ValueError, match="write its results to its arguments"):
        compiled(lambda x: [x + x], [np.ones(3)]).prepare([Span(0, 24, False)], Workspace())
