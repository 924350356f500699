import numpy as np
import pytest

from lanewise import tvm
from lanewise.tvm import te, topi
from tests.support.fourier import assert_close, exact, signal


@pytest.mark.parametrize("shape", [(5, 12), (2, 3, 37), (2000,)])
@pytest.mark.parametrize("name", ["fft", "ifft"])
def test_dft(shape, name):
    parts = [te.placeholder(shape, name=each) for each in ("re", "im")]
    outputs = topi.dft(*parts, name == "ifft")
    function = tvm.build(topi.generic.schedule_extern(outputs), [*parts, *outputs], "llvm")
    x, (re, im) = signal(shape, "c8"), np.empty((2, *shape), "f4")
    function(x.real.copy(), x.imag.copy(), re, im)
    assert_close(re + 1j * im, exact(name, x), 2)


def test_dft_needs_constant_shapes():
    x = te.placeholder((te.var("n"),))
    with pytest.raises(tvm.TVMError, match="constant shapes"):
        topi.dft(x, x, False)
