"""Models that are written in ONNX's text syntax, and a cap on what a test may spend."""

import os
import signal
from contextlib import contextmanager
from pathlib import Path

import onnx.parser
import pytest
from onnx import numpy_helper

import lanewise as lw

needs_real_models = pytest.mark.skipif(
    os.environ.get("LANEWISE_TEST_MODELS") != "1", reason="LANEWISE_TEST_MODELS is not 1"
)


def model_of(text, opset=18, **initializers):
    """`text` is a graph without its name: `(float[n] x) => (float[n] y) { y = Relu(x) }`."""
    header = f'<ir_version: 9, opset_import: ["" : {opset}, "other" : 1]>'
    model = onnx.parser.parse_model(f"{header} graph {text}")
    model.graph.initializer.extend(
        numpy_helper.from_array(array, name) for name, array in initializers.items()
    )
    return model


@contextmanager
def refused(kind, match=None):
    """A refusal is an `lw.Error`, and also the built-in `kind`."""
    with pytest.raises(kind, match=match) as caught:
        yield
    assert isinstance(caught.value, lw.Error), repr(caught.value)


class OutOfTime(BaseException):
    """Like Ctrl-C, it is no `Exception`, so nothing takes it for a refusal."""


@contextmanager
def capped(seconds=60, more_bytes=2 << 30):
    """Limits the processor time, and on Linux how much the address space may grow."""
    if not Path("/proc/self/statm").exists():
        yield
        return
    import resource

    def expire(number, frame):
        raise OutOfTime

    held = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    limits, handler = resource.getrlimit(resource.RLIMIT_AS), signal.signal(signal.SIGPROF, expire)
    if limits[0] == resource.RLIM_INFINITY or held + more_bytes < limits[0]:
        resource.setrlimit(resource.RLIMIT_AS, (held + more_bytes, limits[1]))
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_AS, limits)
