"""What a user's type checker sees."""

from mypy import api

PROGRAM = """
from typing import Any, assert_type
import numpy as np
from numpy.typing import NDArray
import lanewise as lw

@lw.jit
def scaled(x: NDArray[Any], by: float) -> NDArray[Any]:
    return lw.softmax(x, beta=by)

def use(x: NDArray[np.int8], there: lw.Array) -> None:
    assert_type(lw.softmax(x), NDArray[Any])
    assert_type(lw.fft.rfft([1.0, 2.0]), NDArray[Any])
    assert_type(lw.topk(there, 3), tuple[lw.Array, lw.Array])
    lw.softmax(x, beta="hot")  # type: ignore[arg-type]
    lw.fft.fft2(x, size=3)  # type: ignore[call-arg]
    scaled(x)  # type: ignore[call-arg]
"""


def test_results_and_mistakes_are_known():
    report, errors, status = api.run(["--strict", "--config-file=", "-c", PROGRAM])
    assert status == 0, report + errors
