"""The schedules that people write for GPUs."""

import numpy as np
import pytest

import lanewise as lw
from lanewise import kernel as k
from lanewise import te
from tests.support.fourier import signal

BX, BY, TX, TY = map(te.thread_axis, ("blockIdx.x", "blockIdx.y", "threadIdx.x", "threadIdx.y"))


def run(schedule, tensors, gpu, *arrays):
    """The arrays afterwards, and the program."""
    function, on_device = (
        lw.build(schedule, tensors, gpu.kind),
        [lw.to_device(x, gpu) for x in arrays],
    )
    function(*on_device)
    return [array.numpy() for array in on_device], function.get_source("ir")


def test_classic_tiled_matmul(gpu):
    n = te.var("n")
    a, b, r = te.placeholder((n, n), name="a"), te.placeholder((n, n)), te.reduce_axis((0, n))
    c = te.compute((n, n), lambda i, j: te.sum(a[r, i] * b[r, j], axis=r))
    s = te.create_schedule(c.op)
    shared = [s.cache_read(source, "shared", [c]) for source in (a, b)]
    private = [s.cache_read(source, "local", [c]) for source in shared]
    total = s.cache_write(c, "local")
    loops = []
    for axis, block, thread in zip(c.op.axis, (BY, BX), (TY, TX), strict=True):
        outer, rest = s[c].split(axis, 16)
        virtual, rest = s[c].split(rest, nparts=2)
        loops.append((outer, virtual, *s[c].split(rest, nparts=4)))
        for loop, bound in zip(loops[-1], (block, te.thread_axis("vthread"), thread), strict=False):
            s[c].bind(loop, bound)
    s[c].reorder(*(loop for pair in zip(*loops, strict=True) for loop in pair))
    s[total].compute_at(s[c], loops[1][2])
    outer, inner = s[total].split(total.op.reduce_axis[0], 8)
    s[total].reorder(outer, inner, *total.op.axis)
    for tile, registers in zip(shared, private, strict=True):
        s[tile].compute_at(s[total], outer)
        s[registers].compute_at(s[total], inner)
        columns, lanes = s[tile].split(tile.op.axis[1], 4)
        s[tile].bind(s[tile].split(tile.op.axis[0], nparts=4)[0], TY)
        s[tile].bind(columns, TX)
        s[tile].vectorize(lanes)
    x, y = signal((37, 37), "f4"), signal((37, 37), "f4", 1)
    (*_, result), program = run(s, [a, b, c], gpu, x, y, x * 0)
    np.testing.assert_allclose(result, x.T @ y, atol=1e-4)
    assert program.count("'shared')") == program.count("barrier()") == 2


@pytest.mark.parametrize("threads", [4, 6, 64])
def test_classic_reduction_across_threads(gpu, threads):
    a, r = te.placeholder((te.var("n"), m := te.var("m"))), te.reduce_axis((0, m))
    b = te.compute(a.shape[:1], lambda i: te.sum(a[i, r], axis=r, init=10.0))
    s = te.create_schedule(b.op)
    parts = s.rfactor(b, s[b].split(r, threads)[1])
    for loop, bound in zip(s[b].split(s[b].op.axis[0], 2), (BX, TY), strict=True):
        s[b].bind(loop, bound)
    s[b].bind(s[b].op.reduce_axis[0], TX)
    s[parts].compute_at(s[b], s[b].op.reduce_axis[0])
    s[b].set_store_predicate(TX.var.equal(0))
    x = signal((7, 150), "f4")
    (_, result), program = run(s, [a, b], gpu, x, x[:, 0])
    np.testing.assert_allclose(result, x.sum(1) + 10, atol=1e-4)
    assert "barrier()" in program or "exchange(" in program


def mean_of_rows():
    """The threads along x share each row's sum, inside a stage whose own threads are along y."""
    a, r = te.placeholder((11, 203)), te.reduce_axis((0, 203))
    sums = te.compute((11,), lambda i: te.sum(a[i, r], axis=r), "sums")
    means = te.compute((11,), lambda i: sums[i] / 203, "means")
    s = te.create_schedule(means.op)
    parts = s.rfactor(sums, s[sums].split(r, 8)[1])
    block, row = s[means].split(means.op.axis[0], 4)
    s[means].bind(block, BX)
    s[means].bind(row, TY)
    s[means].set_store_predicate(TX.var.equal(0))
    s[sums].compute_at(s[means], row)
    s[sums].bind(s[sums].op.reduce_axis[0], TX)
    s[parts].compute_at(s[sums], s[sums].op.reduce_axis[0])
    return s, a, sums, means


def test_a_store_predicate_may_name_the_thread_of_an_attached_reduction(gpu):
    s, a, _, means = mean_of_rows()
    x = signal((11, 203), "f4")
    (_, result), program = run(s, [a, means], gpu, x, x[:, 0])
    np.testing.assert_allclose(result, x.mean(1), atol=1e-5)
    assert "barrier()" in program or "exchange(" in program


@pytest.mark.parametrize(
    "act",
    [
        lambda s, sums, means: s[sums].compute_root(),
        lambda s, sums, means: s[means].set_store_predicate(TY.var.equal(0)),
        lambda s, sums, means: s[means].set_store_predicate(False),
    ],
)
def test_a_store_predicate_must_leave_no_result_unwritten(act):
    s, a, sums, means = mean_of_rows()
    act(s, sums, means)
    with pytest.raises(lw.Error, match=r"'means'.*unwritten"):
        lw.lower(s, [a, means])


def test_classic_scan_and_several_kernels(gpu):
    x, state = te.placeholder((5, 70)), te.placeholder((5, 70))
    first = te.compute((1, 70), lambda _, i: x[0, i])
    step = te.compute((5, 70), lambda t, i: state[t - 1, 69 - i] + x[t, i])
    scan = te.scan(first, step, state)
    s = te.create_schedule(scan.op)
    for tensor in (first, step):
        for loop, bound in zip(s[tensor].split(tensor.op.axis[1], 8), (BX, TX), strict=True):
            s[tensor].bind(loop, bound)
    expected = (given := signal((5, 70), "f4")).copy()
    for t in range(1, 5):
        expected[t] += expected[t - 1, ::-1]
    np.testing.assert_array_equal(run(s, [x, scan], gpu, given, given * 0)[0][1], expected)


def gather():
    x, indices = (
        te.placeholder((9,), name="x */ \\"),
        te.placeholder((5000,), "int32", name="kernel"),
    )
    y = te.compute((5000,), lambda i: x[indices[i]], name="barrier")
    s = te.create_schedule(y.op)
    s[y].bind(y.op.axis[0], TX)  # More than any device allows a block.
    return s, [x, indices, y]


def test_an_index_is_checked_on_the_device(gpu):
    x, indices = np.arange(9, dtype="f4"), np.arange(5000, dtype="i4") % 9
    assert np.array_equal(run(*gather(), gpu, x, indices, x[indices] * 0)[0][2], indices)
    with pytest.raises(IndexError):
        run(*gather(), gpu, x, indices * 10**8, x[indices])


def test_arguments_are_checked(gpu):
    function, x, indices = lw.build(*gather(), gpu.kind), np.ones(9, "f4"), np.zeros(5000, "i4")
    good = [lw.to_device(array, gpu) for array in (x, indices, x[indices])]
    for number, bad, words in [
        (0, x, "is on cpu"),
        (1, good[2], "dtype"),
        (0, good[2], "overlaps"),
    ]:
        with pytest.raises(lw.Error, match=words):
            function(*good[:number], bad, *good[number + 1 :])
    assert function.time_evaluator(function.entry_name, gpu, 1)(*good).mean > 0
    with pytest.raises(lw.Error, match="must be on the CPU"):
        lw.build(te.create_schedule((tensors := gather()[1])[2].op), tensors)(*good)


def test_kernels_in_the_kernel_language(gpu):
    @k.define(x=k.array("float32", "n", 8), out=k.array("float32", "n"))
    def by_blocks(x, out):
        for row, thread in k.grid(x.shape[0], 8):
            (total,) = k.across_threads(lambda a, b: [a[0] + b[0]], [x[row, thread]], thread, 8, 8)
            with k.when(thread == 0):
                out[row] = total

    @k.define(x=k.array("float32", "n", 8), out=k.array("float32", "n"))
    def for_a_cpu(x, out):
        for row in k.parallel_loop(x.shape[0]):
            out[row] = k.across_lanes(lambda a, b: a + b, x[row, k.chunk(0, 8)])

    x = np.arange(40, dtype="f4").reshape(5, 8)
    for kernel in (by_blocks, for_a_cpu):
        assert np.array_equal(run(kernel, None, gpu, x, x[:, 0])[0][1], x.sum(1))
    with pytest.raises(lw.Error, match="built for a GPU"):
        lw.build(by_blocks)
