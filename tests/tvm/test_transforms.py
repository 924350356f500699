import numpy as np
import pytest

import lanewise as lw
from lanewise import tvm
from lanewise.tvm import te, topi
from tests.support.fourier import assert_close, exact, signal


@pytest.mark.parametrize("shape", [(5, 12), (2, 3, 37), (2000,)])
@pytest.mark.parametrize("name", ["fft", "ifft"])
def test_dft(shape, name):
    parts = [te.placeholder(shape, name=part) for part in ("re", "im")]
    outputs = topi.dft(*parts, name == "ifft")
    function = tvm.build(topi.generic.schedule_extern(outputs), [*parts, *outputs], "llvm")
    x, (re, im) = signal(shape, "c8"), np.empty((2, *shape), "f4")
    function(x.real.copy(), x.imag.copy(), re, im)
    assert_close(re + 1j * im, exact(name, x), 2)


def test_dft_needs_constant_shapes():
    x = te.placeholder((te.var("n"),))
    with pytest.raises(tvm.TVMError, match="constant shapes"):
        topi.dft(x, x, False)


def test_dft_of_any_number_of_rows():
    rows = te.var("rows")
    parts = [te.placeholder((rows, 12), name=name) for name in ("re", "im")]
    outputs = topi.dft(*parts)
    function = tvm.build(topi.generic.schedule_extern(outputs), [*parts, *outputs], "llvm")
    for count in (1, 37):
        x, (re, im) = signal((count, 12), "c8"), np.empty((2, count, 12), "f4")
        function(x.real.copy(), x.imag.copy(), re, im)
        assert_close(re + 1j * im, exact("fft", x), 2)


def test_softmax_over_symbolic_axes_that_are_apart():
    x = te.placeholder((te.var("a"), te.var("b"), te.var("c")))
    y = lw.softmax(x, axis=(0, 2))
    function = tvm.build(te.create_schedule(y.op), [x, y], "llvm")
    for shape in [(3, 4, 5), (1, 1, 1), (2, 0, 3), (70, 2, 90)]:
        values = signal(shape, "f4")
        function(values, result := np.empty_like(values))
        weights = np.exp(values.astype(float))
        np.testing.assert_allclose(result, weights / weights.sum((0, 2), keepdims=True), 1e-5)
