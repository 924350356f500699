"""Small LiteRT graphs, with each operator in the types that LiteRT has kernels for."""

from tests.support.litert import detection, elementwise, movement, products, programs, recurrent  # noqa: F401
from tests.support.litert.table import CASES

BY_NAME = {case.name: case for case in CASES}
assert len(BY_NAME) == len(CASES), "two cases have one name"
