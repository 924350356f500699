import numpy as np
import pytest

import lanewise as lw
from lanewise import te


def transposing(n=8):
    x = te.placeholder((3, 5, n), name="x")
    staged = te.compute(x.shape, lambda i, j, c: x[i, j, c] + 1, "staged")
    y = te.compute((n, 5, 3), lambda c, j, i: staged[i, j, c], "y")
    return te.create_schedule(y.op), x, staged, y


def check(s, x, y, n=8, target="interpreter"):
    data, out = np.arange(15 * n, dtype="f4").reshape(3, 5, n), np.empty((n, 5, 3), "f4")
    lw.build(s, [x, y], target)(data, out)
    assert np.array_equal(out, data.T + 1)


@pytest.mark.parametrize(
    ("alignments", "size"),
    [
        ([(1, 8, 0)], 3 * 5 * 8),
        ([(1, 2, 1)], 3 * 5 * 9),
        ([(0, 32, 4)], 3 * 68),
        ([(0, 16, 0), (1, 8, 3)], 3 * 64),
        ([(2, 2, 0)], 3 * 5 * 16),
    ],
)
def test_a_stride_is_the_least_that_is_aligned(alignments, size):
    s, x, staged, y = transposing()
    for dimension, factor, offset in alignments:
        s[staged].storage_align(staged.op.axis[dimension], factor, offset)
    assert f"allocate(float32, {size}," in str(lw.lower(s, [x, y]))
    check(s, x, y)


@pytest.mark.parametrize("target", ["interpreter", "cpu"])
def test_a_symbolic_stride(target):
    s, x, staged, y = transposing(te.var("n"))
    s[staged].storage_align(staged.op.axis[1], 16, 1)
    s[staged].vectorize(staged.op.axis[2])
    check(s, x, y, 19, target)


def test_a_shared_tile_is_padded_against_bank_conflicts(gpu):
    x = te.placeholder((16, 16))
    y = te.compute((16, 16), lambda i, j: x[j, i])
    s = te.create_schedule(y.op)
    tile = s.cache_read(x, "shared", [y])
    block = s[y].fuse(*s[y].tile(*y.op.axis, 8, 8)[:2])
    s[y].bind(block, te.thread_axis("blockIdx.x"))
    s[tile].compute_at(s[y], block)
    s[tile].storage_align(tile.op.axis[0], 2, 1)
    for tensor in (y, tile):
        s[tensor].bind(s[tensor].leaf_iter_vars[-1], te.thread_axis("threadIdx.x"))
    function, data = lw.build(s, [x, y], gpu.kind), np.arange(256, dtype="f4").reshape(16, 16)
    function(lw.to_device(data, gpu), out := lw.to_device(data * 0, gpu))
    assert "72, 'shared')" in function.get_source("ir")
    assert np.array_equal(out.numpy(), data.T)


def test_memory_that_others_lay_out_is_not_padded():
    s, x, staged, y = transposing()
    s[staged].storage_align(staged.op.axis[1], 2, 1)
    with pytest.raises(lw.Error, match=r"'staged'.*argument"):
        lw.lower(s, [x, staged, y])
    z = lw.softmax(staged)
    s = te.create_schedule(z.op)
    s[staged].storage_align(staged.op.axis[1], 2, 1)
    with pytest.raises(lw.Error, match=r"'staged'.*needs it dense"):
        lw.lower(s, [x, z])


def test_illegal_alignments():
    s, _, staged, _ = transposing()
    outer, _ = s[staged].split(staged.op.axis[0], 2)
    with pytest.raises(lw.Error, match="not one of its dimensions"):
        s[staged].storage_align(outer, 2, 1)
    with pytest.raises(lw.Error, match="at least 1"):
        s[staged].storage_align(staged.op.axis[0], 0, 0)
