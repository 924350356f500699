import re
import textwrap

import numpy as np
import pytest

import lanewise as lw
from lanewise import te
from lanewise.codegen.targets import TARGETS
from tests.support.machines import name_of


class Blur:
    def __init__(self, n=64):
        self.x = x = te.placeholder((n + 2, n + 2), name="x")
        self.r = r = te.reduce_axis((0, 3), "r")
        self.wide = wide = te.compute((n + 2, n), lambda i, j: x[i, j] + x[i, j + 2], "wide")
        self.y = y = te.compute((n, n), lambda i, j: te.sum(wide[i + r, j], axis=r), "y")
        self.z = te.compute((n, n), lambda i, j: y[i, j] + wide[i, j], "z")
        self.s = te.create_schedule(y.op)
        self.i, self.j = y.op.axis

    def lower(self):
        return str(lw.lower(self.s, [self.x, self.y]))

    def check(self, target="cpu", n=64):
        data, out = (
            np.random.default_rng(0).integers(0, 9, (n + 2, n + 2)).astype("f4"),
            np.empty((n, n), "f4"),
        )
        lw.build(self.s, [self.x, self.y], target)(data, out)
        wide = data[:, :-2] + data[:, 2:]
        assert np.array_equal(out, wide[:-2] + wide[1:-1] + wide[2:])


def buffers(text):
    return {name: int(size) for name, size in re.findall(r"(\w+) = allocate\(\w+, (\d+)", text)}


def test_the_loop_nest_is_readable():
    x = te.placeholder((10,), name="x")
    y = te.compute((10,), lambda i: x[i] * 2, "y")
    s = te.create_schedule(y.op)
    s[y].parallel(s[y].split(y.op.axis[0], factor=4)[0])
    expected = """\
        def twice(x: float32[10], y: float32[10]):
            for i_outer in parallel(3):
                for i_inner in range(minimum(4, 10 - i_outer * 4)):
                    y[i_outer * 4 + i_inner] = x[i_outer * 4 + i_inner] * 2.0"""
    assert str(lw.lower(s, [x, y], name="twice")) == textwrap.dedent(expected)


@pytest.mark.parametrize("n", [64, te.var("n")])
@pytest.mark.parametrize(("level", "size"), [(1, 10 * 16), (2, 3 * 16), (3, 3)])
def test_attachment_shrinks_a_buffer(n, level, size):
    b = Blur(n)
    b.s[b.wide].compute_at(b.s[b.y], b.s[b.y].tile(b.i, b.j, 8, 16)[level])
    assert buffers(b.lower())["wide"] == size
    b.check(n=64 if isinstance(n, int) else 21)


def test_attachment_under_a_fused_and_split_loop():
    b = Blur()
    outer, _ = b.s[b.y].split(b.s[b.y].fuse(b.i, b.j), 16)
    b.s[b.wide].compute_at(b.s[b.y], outer)
    assert buffers(b.lower())["wide"] == 3 * 16
    b.check()


def test_caches():
    b = Blur()
    written, cached = b.s.cache_write(b.y, "local"), b.s.cache_read(b.x, "local", [b.wide])
    assert b.s[written].op.reduce_axis[0] is b.r
    tile_loop = b.s[b.y].tile(b.i, b.j, 4, 8)[1]
    for tensor in (written, b.wide, cached):
        b.s[tensor].compute_at(b.s[b.y], tile_loop)
    assert buffers(b.lower()) == {"x_local": 60, "wide": 48, "y_local": 32, "y_local_total": 1}
    b.check()


@pytest.mark.parametrize("factor_axis", [0, 1, -1])
def test_rfactor_lets_a_reduction_use_threads_and_lanes(factor_axis):
    x = te.placeholder((3, te.var("n")), "int32")
    r = te.reduce_axis((0, x.shape[1]))
    y = te.compute((3,), lambda i: te.sum(x[i, r], axis=r, init=5))
    s = te.create_schedule([y.op, y.op])
    parts = s.rfactor(y, s[y].split(r, factor=16)[1], factor_axis)
    assert parts.shape == ((16, 3) if factor_axis == 0 else (3, 16))
    s[parts].parallel(parts.op.axis[0])
    s[parts].vectorize(parts.op.axis[1])
    data, out = np.arange(3003, dtype=np.int32).reshape(3, -1), np.empty(3, np.int32)
    lw.build(s, [x, y])(data, out)
    assert np.array_equal(out, data.sum(1) + 5)


def test_inlining_does_not_change_rounding():
    a, r = te.placeholder((64, 50)), te.reduce_axis((0, 50))
    products = te.compute(a.shape, lambda i, j: a[i, j] * a[i, j])
    y = te.compute((64,), lambda i: te.sum(products[i, r], axis=r))
    s, data, results = (
        te.create_schedule(y.op),
        np.random.default_rng(0).random((64, 50), np.float32),
        np.empty((2, 64), "f4"),
    )
    before = lw.lower(s, [a, y])
    s[products].compute_inline()
    lw.build(before)(data, results[0])
    lw.build(s, [a, y])(data, results[1])
    assert "allocate(float32, 3200" in str(before)
    assert np.array_equal(*results)


@pytest.mark.parametrize("target", TARGETS, ids=name_of)
def test_vectorize_gives_vector_code(target):
    x = te.placeholder((te.var("n"),))
    y = te.compute(x.shape, lambda i: te.tanh(x[i]) + te.exp(x[i]))
    s = te.create_schedule(y.op)
    s[y].vectorize(s[y].split(y.op.axis[0], 16)[1])
    assembly = lw.build(s, [x, y], target.name).get_source("asm")
    assert re.search(r"mulps|fmul\tv", assembly)
    assert not re.search(r"mulss|fmul\ts|\tcall|\tbl\t", assembly)


def test_gpu_bindings_lower_and_print():
    b = Blur(16)
    shared = b.s.cache_read(b.wide, "shared", [b.y])
    block, thread = b.s[b.y].split(b.j, 8)
    x, y = te.thread_axis("threadIdx.x"), te.thread_axis((0, 3), "threadIdx.y")
    for axis, bound in [
        (b.i, te.thread_axis("vthread")),
        (block, te.thread_axis("blockIdx.x")),
        (thread, x),
        (b.r, y),
    ]:
        b.s[b.y].bind(axis, bound)
    b.s[b.y].reorder(block, b.i)
    b.s[b.y].set_store_predicate(y.var.equal(0))
    b.s[shared].compute_at(b.s[b.y], thread)
    assert "for j_outer in blockIdx.x(2):" in b.lower()
    assert "allocate(float32, 144, 'shared')" in b.lower()
    with pytest.raises(lw.Error, match=r"stage 'y'.*Idx"):
        b.check(n=16)
    b.check("interpreter", n=16)


def test_an_attached_argument_is_still_written_whole():
    b = Blur()
    corner = te.compute((2,), lambda i: b.y[i, i])
    s, out = te.create_schedule(corner.op), np.zeros((64, 64), "f4")
    s[b.y].compute_at(s[corner], corner.op.axis[0])
    s[b.wide].compute_at(s[b.y], b.j)
    lw.build(s, [b.x, b.y, corner])(np.ones((66, 66), "f4"), out, np.zeros(2, "f4"))
    assert (out == 6).all()


@pytest.mark.parametrize(
    ("change", "size"),
    [
        (lambda b: b.s[b.y].split(b.i, 5), 3 * 64),
        (lambda b: b.s[b.y].split(b.s[b.y].split(b.i, 8)[1], nparts=2), 3 * 64),
        (lambda b: b.s[b.y].tile(b.i, b.j, 4, 8), 3 * 8),
        (lambda b: b.s[b.y].fuse(b.i, b.j), 3),
        (lambda b: b.s[b.y].vectorize(b.s[b.y].split(b.i, 4)[1]), 6 * 64),
    ],
)
def test_an_attachment_follows_its_axis_through_a_split_or_a_fuse(change, size):
    b = Blur()
    b.s[b.wide].compute_at(b.s[b.y], b.i)
    change(b)
    assert buffers(b.lower())["wide"] == size
    b.check()


def test_hints_are_accepted_and_change_nothing():
    b = Blur()
    b.s[b.wide].compute_at(b.s[b.y], b.i)
    before = b.lower()
    b.s[b.wide].double_buffer()
    b.s[b.y].pragma(b.i, "unroll_explicit", False)
    for hint in ("launch_point", "stride_pattern", "barrier_when_finish"):
        b.s[b.y].pragma(b.i, f"parallel_{hint}")
    assert b.lower() == before


def attached_then_cached(b):
    b.s[b.wide].compute_at(b.s[b.y], b.r)
    b.s.cache_write(b.y, "local")


def attached_outside_a_consumer(b):
    b.s = te.create_schedule(b.z.op)
    b.s[b.wide].compute_at(b.s[b.y], b.i)


def attached_to_a_producer(b):
    b.s = te.create_schedule(b.z.op)
    b.s[b.y].compute_at(b.s[b.wide], b.wide.op.axis[0])


@pytest.mark.parametrize(
    ("act", "words"),
    [
        (lambda b: b.s[b.y].parallel(b.r), "'y'.*reduction axis.*rfactor"),
        (lambda b: b.s[b.y].vectorize(b.r), "'y'.*reduction axis"),
        (lambda b: b.s[b.y].bind(b.r, te.thread_axis("blockIdx.x")), "'y'.*reduction axis"),
        (lambda b: b.s[b.y].fuse(b.j, b.r), "'y'.*mix"),
        (lambda b: b.s[b.y].fuse(b.i, b.r), "'y'.*next to"),
        (lambda b: b.s[b.y].split(b.i, 0), "'y'.*positive"),
        (lambda b: b.s[b.wide].split(b.i, 2), "'wide'.*not one of its loops"),
        (lambda b: b.s[b.y].reorder(b.i, b.i), "'y'.*twice"),
        (lambda b: b.s[b.y].compute_inline(), "'y'.*output"),
        (lambda b: b.s[b.x].compute_inline(), "'x'.*only a compute"),
        (lambda b: b.s[b.y].unroll(b.i), "'y'.*cannot be unrolled"),
        (lambda b: b.s[b.y].set_store_predicate(b.i < 3), "'y'.*unwritten"),
        (lambda b: b.s[b.y].pragma(b.i, "debug_skip_region"), "'y'.*pragma"),
        (lambda b: b.s.rfactor(b.y, b.i), "'y'.*not a reduction"),
        (lambda b: b.s.cache_read(b.x, "local", [b.y]), "'y'.*does not read"),
        (lambda b: b.s.cache_read(b.x, "texture", [b.wide]), "scope"),
        (lambda b: b.s[b.z], "not in this schedule"),
        (lambda b: lw.lower(b.s, [b.y]), "'x'.*among the arguments"),
        (attached_then_cached, "'wide'.*cache_write or rfactor"),
        (attached_outside_a_consumer, "'wide'.*'z' reads it outside"),
        (attached_to_a_producer, "'y'.*attached to 'wide'"),
    ],
)
def test_illegal_schedules(act, words):
    b = Blur(te.var("n"))
    with pytest.raises(lw.Error, match=words):
        act(b)
        b.lower()


def test_a_scan_keeps_its_order():
    state = te.placeholder((9, 4))
    y = te.scan(
        te.compute((1, 4), lambda t, j: 1.0),
        te.compute((9, 4), lambda t, j: state[t - 1, j]),
        state,
    )
    with pytest.raises(lw.Error, match="scan axis"):
        te.create_schedule(y.op)[y].parallel(y.op.scan_axis)


def test_limits():
    b = Blur(4096)
    b.s[b.y].unroll(b.i)
    b.s[b.y].unroll(b.j)
    with pytest.raises(lw.Error, match="limit"):
        lw.build(b.s, [b.x, b.y])
    stages = [te.placeholder((2**40,), "int8")]
    for _ in range(40):
        stages.append(
            te.compute(
                (stages[-1].shape[0] // 2,), lambda i: stages[-1][2 * i] + stages[-1][2 * i + 1]
            )
        )
    s = te.create_schedule(stages[-1].op)
    for stage in stages[1:-1]:
        s[stage].compute_inline()
    with pytest.raises(lw.Error, match="limit"):
        lw.lower(s, [stages[0], stages[-1]])


@pytest.mark.parametrize("inlined", [False, True])
def test_a_long_chain(inlined):
    stages = [te.placeholder((9000,), "int32")]
    for _ in range(300):
        stages.append(stages[-1] + 1)
    s, out = te.create_schedule(stages[-1].op), np.empty(9000, np.int32)
    for stage in stages[1:-1] * inlined:
        s[stage].compute_inline()
    lw.build(s, [stages[0], stages[-1]])(np.zeros_like(out), out)
    assert (out == 300).all()
