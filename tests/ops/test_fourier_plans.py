"""Every transform kernel, on every target, against a guard page."""

import numpy as np
import pytest

from lanewise.ops.fourier.operator import Transform
from lanewise.ops.fourier.plan import FourierAlgorithm
from lanewise.ops.fourier.short_time import Frames
from tests.support.fourier import assert_close, exact, signal
from tests.support.machines import EVERY_SHAPE, WIDEST, Interpreter, name_of, run_operators

every_machine = pytest.mark.parametrize("machine", [*EVERY_SHAPE, Interpreter(WIDEST)], ids=name_of)


@pytest.mark.costly
@every_machine
@pytest.mark.parametrize(
    "name, kind, dtype",
    [("ifft", "complex", "c8"), ("rfft", "from_real", "f8"), ("irfft", "to_real", "c8")],
)
def test_transforms(machine, name, kind, dtype):
    shapes = [(31, 12), (1, 18, 19), (1, 450), (1, 134)]
    if not isinstance(machine, Interpreter):
        shapes += [(1, 45, 5), (31, 34), (1, 18_000), (1, 1001), *((47, n) for n in (6, 20, 30))]
    inputs = [signal(shape, dtype) for shape in shapes]
    inverse = name.startswith("i")
    calls = [(Transform(kind, 1, x.shape[1], inverse, float(inverse)), x) for x in inputs]
    outputs, plans = run_operators(machine, calls)
    assert {plan.algorithm for plan in plans} == {FourierAlgorithm.lanes, FourierAlgorithm.matrix}
    for x, (result,) in zip(inputs, outputs, strict=True):
        assert_close(result, exact(name, x, x.shape[1], 1), 2)


@every_machine
def test_frames(machine):
    x, window = signal((2, 101), "f4"), signal((24,), "f4")
    ((result,),), _ = run_operators(machine, [(Frames(7, 12, "reflect"), x, window)])
    padded = np.pad(x, ((0, 0), (12, 12)), "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, 24, 1)[:, ::7]
    assert_close(result, exact("rfft", frames * window))
