"""What the examples share: ONNX Runtime, and a timer for two ways of doing one job."""

import os
import statistics
import time

import lanewise as lw

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads this as it is imported.
import onnxruntime

ROUNDS = 3
SECONDS_PER_TURN = 0.3


def open_session(path):
    """An ONNX Runtime session, with as many threads as lanewise has."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = lw.get_num_threads()
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def compare_times(job, ours, incumbent, theirs):
    """Prints the median time of each function. Both have run before, so nothing compiles here."""
    our_times, their_times = [], []
    for _ in range(ROUNDS):
        our_times += time_turn(ours)
        their_times += time_turn(theirs)
    our_time, their_time = statistics.median(our_times), statistics.median(their_times)
    print(
        f"{job}: lanewise {1000 * our_time:.2f} ms, {incumbent} {1000 * their_time:.2f} ms "
        f"({their_time / our_time:.2f} times as fast)"
    )


def time_turn(function):
    """The seconds that each call took, in a turn of at least one call."""
    time.sleep(0.1)  # The other engine's threads spin for a while before they sleep.
    times = []
    while sum(times) < SECONDS_PER_TURN:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return times
