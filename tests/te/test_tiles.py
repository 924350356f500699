import numpy as np
import pytest

import lanewise as lw
from lanewise import kernel as k
from lanewise import te


def tensorized(x, y, intrinsic):
    s = te.create_schedule(y.op)
    s[y].tensorize(s[y].tile(*y.op.axis, 4, 4)[2], intrinsic)
    return lw.lower(s, [x, y])


@pytest.mark.parametrize("target", ["cpu", "interpreter"])
def test_a_kernel_may_gather_and_have_tables_and_scratch(target):
    def transpose(ins, outs):
        order = k.constants(np.arange(4))
        staged = k.allocate("float32", 4)
        for row in k.loop(4):
            ins[0].prefetch((row + 8, 0))
            staged[k.chunk(0, 4)] = ins[0][order[k.chunk(0, 4)], row]
            outs[0][row, k.chunk(0, 4)] = staged[k.chunk(0, 4)]

    tile, x = te.placeholder((4, 4)), te.placeholder((12, 9))
    intrinsic = te.decl_tensor_intrin(te.compute((4, 4), lambda i, j: tile[j, i]).op, transpose)
    y = te.compute((9, 12), lambda i, j: x[j, i])
    data, out = np.arange(108, dtype="f4").reshape(12, 9), np.empty((9, 12), "f4")
    lw.build(tensorized(x, y, intrinsic), target=target)(data, out)
    assert np.array_equal(out, data.T)


def test_an_index_that_samples_miss_is_still_checked():
    def copy(ins, outs):
        for row in k.loop(4):
            stray = (ins[0][row, 0] > 1000).astype("int64")
            outs[0][row, k.chunk(0, 4)] = ins[0][row, k.chunk(stray, 4)]

    tile, x = te.placeholder((4, 4), name="tile"), te.placeholder((8, 8))
    intrinsic = te.decl_tensor_intrin(te.compute((4, 4), lambda i, j: tile[i, j]).op, copy)
    function = lw.build(tensorized(x, te.compute((8, 8), lambda i, j: x[i, j]), intrinsic))
    with pytest.raises(IndexError, match="outside 'tile'"):
        function(np.full((8, 8), 2000, "f4"), np.empty((8, 8), "f4"))
