import operator

import numpy as np
import pytest

import lanewise as lw
from lanewise import kernel as k
from lanewise import te
from tests.support import intrinsics
from tests.support.guard import guarded


def numbers(*shape, dtype="f4"):
    return np.random.default_rng(sum(shape)).integers(-5, 6, shape).astype(dtype)


def run(schedule, tensors, inputs, shape, target="cpu"):
    out = guarded(np.full(shape, 99, tensors[-1].dtype.numpy))
    lw.build(schedule, tensors, target)(*map(guarded, inputs), out)
    return out


class Product:
    """Tiled by 2 rows, 8 columns and 4 terms."""

    def __init__(self, n=6, m=16, depth=12, term=operator.mul, reducer=te.sum, **options):
        self.a, self.b = te.placeholder((n, depth), name="A"), te.placeholder((depth, m), name="B")
        r = te.reduce_axis((0, depth), "r")
        self.c = c = te.compute(
            (n, m), lambda i, j: reducer(term(self.a[i, r], self.b[r, j]), r, **options), "C"
        )
        self.s, self.tensors = te.create_schedule(c.op), [self.a, self.b, c]
        self.stage = self.s[c]
        self.outer, self.inner = zip(
            *map(self.stage.split, (*c.op.axis, r), (2, 8, 4)), strict=True
        )
        self.stage.reorder(*self.outer, *self.inner)

    def tensorize(self, **options):
        self.stage.tensorize(self.inner[0], intrinsics.product("float32", 2, 8, 4, **options))
        return str(lw.lower(self.s, self.tensors))

    def check(self, n=6, m=16, depth=12, start=0, target="cpu"):
        x, y = numbers(n, depth), numbers(depth, m)
        assert np.array_equal(run(self.s, self.tensors, [x, y], (n, m), target), x @ y + start)


@pytest.mark.parametrize("target", ["cpu", "interpreter"])
@pytest.mark.parametrize("resets", [True, False])
def test_whole_tiles_leave_only_the_kernels(target, resets):
    product = Product()
    text = product.tensorize(resets=resets)
    assert "tile_total" in text
    assert "r_inner" not in text and "check" not in text
    assert ("j_inner" in text) != resets
    product.check(target=target)


def test_a_body_alone_serves_a_reduction_that_fits_the_tile():
    product = Product(depth=4)
    product.stage.parallel(product.outer[0])
    assert "_inner" not in product.tensorize(resets=False, updates=False)
    product.check(depth=4)


@pytest.mark.parametrize("is_symbolic", [False, True])
def test_partial_tiles_keep_their_loops(is_symbolic):
    product = Product(*(map(te.var, "nmk") if is_symbolic else (7, 19, 10)))
    text = product.tensorize()
    assert "tile_total" in text and "r_inner" in text
    for sizes in [(7, 19, 10), *[(1, 3, 2), (4, 8, 0)] * is_symbolic]:
        product.check(*sizes)


def test_another_initial_value_skips_the_body_and_the_reset():
    product = Product(depth=4, init=3.0, term=lambda a, b: b * a)
    product.tensorize()
    product.check(depth=4, start=3)


def test_tiles_of_attached_and_padded_caches():
    product = Product()
    cache = product.s.cache_read(product.b, "local", [product.c])
    product.s[cache].compute_at(product.stage, product.outer[1])
    product.s[cache].storage_align(cache.op.axis[0], 16, 3)
    assert "allocate(float32, 228" in product.tensorize()
    product.check()


def test_each_thread_of_a_gpu_calls_the_kernel(gpu):
    product = Product(7, 19, 10)
    product.stage.bind(product.outer[0], te.thread_axis("blockIdx.x"))
    product.stage.bind(product.outer[1], te.thread_axis("threadIdx.x"))
    product.tensorize()
    x, y = numbers(7, 10), numbers(10, 19)
    arrays = [lw.to_device(array, gpu) for array in (x, y, numbers(7, 19))]
    lw.build(product.s, product.tensors, gpu.kind)(*arrays)
    assert np.array_equal(arrays[2].numpy(), x @ y)


def test_it_becomes_c_source():
    product = Product()
    product.tensorize()
    assert "tile_total" in lw.build(product.s, product.tensors, "c").get_source()


def test_an_open_size_takes_the_extent_of_its_loop():
    n = te.var("n")
    x = te.placeholder((3, n + 1))
    y = te.compute((3, n), lambda i, j: x[i, j + 1] - x[2 - i, j])
    s = te.create_schedule(y.op)
    s[y].tensorize(y.op.axis[1], intrinsics.elementwise("float32", operator.sub, 2))
    for length in (1, 2, 38):
        data = numbers(3, length)
        assert np.array_equal(
            run(s, [x, y], [data], (3, length - 1)), data[:, 1:] - data[::-1, :-1]
        )


def scaling():
    x, factor = te.placeholder((8,)), te.var("factor", "float32")

    @k.define(x=k.array("float32", 8), y=k.array("float32", 8), factor="float32")
    def scale(x, y, factor):
        y[k.chunk(0, 8)] = x[k.chunk(0, 8)] * factor

    declared = te.compute((8,), lambda i: x[i] * factor)
    return te.decl_tensor_intrin(declared.op, scale, scalar_params=[factor])


def test_a_scalar_and_a_row_may_come_from_data():
    table, weights = te.placeholder((5, 8)), te.placeholder((4,))
    rows = te.placeholder((4,), "int32")
    y = te.compute((4, 8), lambda i, j: weights[i] * table[rows[i], j])
    s, tensors = te.create_schedule(y.op), [table, weights, rows, y]
    s[y].tensorize(y.op.axis[1], scaling())
    x, w, chosen = numbers(5, 8), numbers(4), np.array([4, 0, 2, 2], "i4")
    assert np.array_equal(run(s, tensors, [x, w, chosen], (4, 8)), w[:, None] * x[chosen])
    with pytest.raises(IndexError):
        run(s, tensors, [x, w, chosen + 1], (4, 8))


def test_a_kernel_is_not_given_a_tile_that_overhangs_its_tensor():
    pairs = te.placeholder((8,))

    def evens(ins, outs):
        outs[0][k.chunk(0, 4)] = k.shuffle([ins[0][k.chunk(0, 8)]], [0, 2, 4, 6])

    x = te.placeholder((15,))
    y = te.compute((8,), lambda i: x[2 * i])
    s = te.create_schedule(y.op)
    intrinsic = te.decl_tensor_intrin(te.compute((4,), lambda i: pairs[2 * i]).op, evens)
    s[y].tensorize(s[y].split(y.op.axis[0], 4)[1], intrinsic)
    data = numbers(15)
    assert np.array_equal(run(s, [x, y], [data], (8,), "interpreter"), data[::2])


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (lambda x, i, j: x[i, j] + 2.0, "its loops compute"),
        (lambda x, i, j: x[i, j] * x[j, j], "its loops compute"),
        (lambda x, i, j: x[i, 7 - j] * 2.0, "its loops compute"),
        (lambda x, i, j: x[i, j // 2] * 2.0, "its loops compute"),
        (lambda x, i, j: x[j, i] * 2.0, "consecutive"),
        (lambda x, i, j: (x[i, j] * 2.0).astype("float64"), "float64"),
    ],
)
def test_another_body_is_refused(body, words):
    x = te.placeholder((8, 8))
    y = te.compute((8, 8), lambda i, j: body(x, i, j), "y")
    s = te.create_schedule(y.op)
    s[y].tensorize(y.op.axis[1], scaling())
    with pytest.raises(lw.Error, match=f"'y'.*cannot be tensorized.*{words}"):
        lw.lower(s, [x, y])


def test_one_declared_tensor_cannot_stand_for_two():
    row = te.placeholder((8,))

    def square(ins, outs):
        outs[0][k.chunk(0, 8)] = ins[0][k.chunk(0, 8)] * ins[0][k.chunk(0, 8)]

    x = te.placeholder((9,))
    y = te.compute((8,), lambda i: x[i] * x[i + 1])
    s = te.create_schedule(y.op)
    declared = te.compute((8,), lambda i: row[i] * row[i])
    s[y].tensorize(y.op.axis[0], te.decl_tensor_intrin(declared.op, square))
    with pytest.raises(lw.Error, match="its loops compute"):
        lw.lower(s, [x, y])


def attached_inside(product):
    cache = product.s.cache_read(product.a, "local", [product.c])
    product.s[cache].compute_at(product.stage, product.inner[0])


@pytest.mark.parametrize(
    ("options", "act", "words"),
    [
        ({"term": operator.add}, None, "its loops compute"),
        ({"reducer": te.max}, None, "its loops compute"),
        ({"m": 5}, None, r"extents \[2, 5\].*intrinsic has \[2, 8\]"),
        ({}, lambda p: p.tensorize(updates=False), "needs an update"),
        ({}, lambda p: p.stage.vectorize(p.outer[1]), "vectorized"),
        ({}, lambda p: p.stage.parallel(p.inner[1]), "parallel"),
        ({}, lambda p: p.stage.prefetch(p.a, p.inner[1], 1), "prefetches"),
        ({}, attached_inside, "attached inside"),
        ({}, lambda p: (p.tensorize(), p.stage.split(p.inner[0], 2)), "already tensorized"),
        ({}, lambda p: p.stage.tensorize(p.inner[0], "gemm"), "decl_tensor_intrin"),
    ],
)
def test_illegal_uses(options, act, words):
    product = Product(**options)
    with pytest.raises(lw.Error, match=f"'C'.*{words}"):
        if act:
            act(product)
        product.tensorize()
