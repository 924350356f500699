import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lanewise.ir.dtypes import DType
from lanewise.ops.geometry import Geometry
from lanewise.ops.layout import along

dimensions = st.lists(st.tuples(st.integers(1, 4), st.integers(-12, 12)), min_size=1, max_size=4)


def offsets(runs):
    steps = [[index * stride for index in range(size)] for size, stride in runs]
    return [sum(offsets) for offsets in itertools.product(*steps)]


def geometry(runs):
    return Geometry(*zip(*runs, strict=True), DType.float32)


@given(dimensions, st.sets(st.integers(0, 3)))
def test_a_layout_reaches_the_same_problems(runs, axes):
    layout = along(axes, geometry(runs))
    walked = [[(run.size, run.strides[0]) for run in axis] for axis in layout.axes]
    inside = [run for axis, run in enumerate(runs) if axis in axes]
    outside = [run for axis, run in enumerate(runs) if axis not in axes]
    assert sorted(offsets(walked.pop(1))) == sorted(offsets(inside))
    assert sorted(offsets(itertools.chain(*walked))) == sorted(offsets(outside))


@given(dimensions)
def test_spans_and_overlap(runs):
    reached = offsets(runs)
    assert geometry(runs).span(False)[:2] == (4 * min(reached), 4 * max(reached) + 4)
    assert geometry(runs).may_overlap_itself or len(np.unique(reached)) == len(reached)


def test_a_transpose_is_walked_as_columns():
    transposed = Geometry((50, 30), (1, 50), DType.float32)
    layout = along({1}, transposed)
    assert layout.sizes == [1, 30, 50]
    assert layout.structure.contiguous == (True,)
