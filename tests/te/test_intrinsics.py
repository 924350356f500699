import numpy as np
import pytest

import lanewise as lw
from lanewise import kernel as k
from lanewise import te

ROW = k.chunk(0, 4)


def difference(dtype="float32"):
    a, b = te.placeholder((2, 4), dtype, "a"), te.placeholder((2, 4), dtype, "b")
    return te.compute((2, 4), lambda i, j: (a[i, j] - b[i, j]).astype(dtype), "c").op


def by_rows(value, rows=2):
    def kernel(ins, outs):
        for row in k.loop(rows):
            outs[0][row, ROW] = value(*ins, outs[0], row)

    return kernel


def overwrites(ins, outs):
    ins[0][0, 0] = 1.0


def uses_threads(ins, outs):
    for row in k.parallel_loop(2):
        outs[0][row, ROW] = ins[0][row, ROW] - ins[1][row, ROW]


def wrong_on_wide_vectors(a, b, c, row):
    return a[row, ROW] - b[row, ROW] * (k.lanes("float32") // 4)


@k.define(a=k.array("int32", 2, 4), b=k.array("int32", 2, 4), c=k.array("int32", 2, 4))
def on_integers(a, b, c):
    pass


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (by_rows(lambda a, b, c, row: b[row, ROW] - a[row, ROW]), r"inputs \(a, b\), c\[0, 0\] is"),
        (by_rows(lambda a, b, c, row: a[row, ROW] - b[row, ROW], rows=1), r"c\[1, 0\] is"),
        (by_rows(lambda a, b, c, row: c[row, ROW] + a[row, ROW] - b[row, ROW]), "does not compute"),
        (by_rows(lambda a, b, c, row: k.rint(a[row, ROW] - b[row, ROW])), "does not compute"),
        (by_rows(wrong_on_wide_vectors), "does not compute"),
        (by_rows(lambda a, b, c, row: a[0, ROW.moved(4 * row)] - b[row, ROW]), "outside 'a'"),
        (overwrites, "writes to an input"),
        (uses_threads, "one thread"),
        (on_integers, "array of int32"),
        (lambda ins, outs: 1, "return nothing"),
        ((overwrites, None, overwrites), "not a reduction"),
        (None, "needs a kernel"),
    ],
)
def test_a_kernel_must_compute_what_is_declared(kernel, words):
    with pytest.raises(lw.Error, match=f"intrinsic 'minus'.*{words}"):
        te.decl_tensor_intrin(difference(), kernel, "minus")


def test_saturation_is_not_wrapping():
    def saturated(a, b, c, row):
        wide = a[row, ROW].astype("int16") - b[row, ROW].astype("int16")
        return k.minimum(k.maximum(wide, -128), 127).astype("int8")

    with pytest.raises(lw.Error, match="does not compute"):
        te.decl_tensor_intrin(difference("int8"), by_rows(saturated))


def total(n=4, **options):
    x, r = te.placeholder((n,), name="x"), te.reduce_axis((0, n))
    where = {"where": x[r] > 0} if options.get("is_masked") else {}
    return x, te.compute((1,), lambda _: te.sum(x[r], r, **where), "total")


def add_lanes(ins, outs):
    outs[0][0] = k.across_lanes(lambda a, b: a + b, ins[0][ROW])


@pytest.mark.parametrize(
    ("kernels", "words"),
    [((add_lanes, add_lanes, None), "its reset"), ((add_lanes, None, add_lanes), "its update")],
)
def test_each_kernel_of_a_reduction_is_checked(kernels, words):
    with pytest.raises(lw.Error, match=f"{words} does not compute"):
        te.decl_tensor_intrin(total()[1].op, kernels)


def test_an_open_size_is_checked_where_it_is_used():
    intrinsic = te.decl_tensor_intrin(total(te.var("n"))[1].op, add_lanes)

    def build(length):
        x, y = total(length)
        s = te.create_schedule(y.op)
        s[y].tensorize(y.op.axis[0], intrinsic)
        return lw.build(s, [x, y])

    out = np.zeros(1, "f4")
    build(4)(np.arange(4, dtype="f4"), out)
    assert out[0] == 6
    for length in (5, te.var("m")):
        with pytest.raises(lw.Error, match="does not compute"):
            build(length)


def test_illegal_declarations():
    x, rows = te.placeholder((4,)), te.placeholder((4,), "int32")
    doubled, factor = x * 2, te.var("factor", "float32")
    for op, words in [
        (x.op, "by a compute"),
        ((doubled + 1).op, "only placeholders"),
        (te.compute((4,), lambda i: x[rows[i]]).op, "depend on data"),
        (te.compute((4,), lambda i: x[i] * factor).op, "scalar_params"),
        (te.compute((4,), lambda i: x[i + 1]).op, "reads outside"),
        (total(is_masked=True)[1].op, "no `where`"),
    ]:
        with pytest.raises(lw.Error, match=words):
            te.decl_tensor_intrin(op, add_lanes)
