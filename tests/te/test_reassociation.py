"""A schedule that rearranges a reduction's terms gives a plain loop's result, or is refused."""

import functools
from types import SimpleNamespace

import numpy as np
import pytest

import lanewise as lw
from lanewise import te

ROWS, LENGTH = 6, 23
PYTHON = SimpleNamespace(
    if_then_else=lambda test, a, b: a if test else b, min=min, max=max, exp=np.exp, log=np.log
)


def argmax(keeps_total):
    def combine(m, a, b):
        return tuple(m.if_then_else(keeps_total(a[1], b[1]), a[n], b[n]) for n in range(2))

    return combine


def running_mean(m, a, b):
    count = a[0] + b[0]
    return count, a[1] + (b[1] - a[1]) * b[0] / count


def online_softmax(m, a, b):
    largest = m.max(a[0], b[0])
    return largest, a[1] * m.exp(a[0] - largest) + b[1] * m.exp(b[0] - largest)


def scalar(function):
    return lambda m, a, b: (function(m, a[0], b[0]),)


# The dtype, the function of `te` or PYTHON and two tuples, the identity, and the terms.
ANY_ORDER = {
    "product": ("float64", scalar(lambda m, t, v: t * v), [1], "x"),
    "xor": ("int32", scalar(lambda m, t, v: t ^ v), [0], "x"),
    "modular sum": ("int32", scalar(lambda m, t, v: (t + v) % 7), [0], "x"),
    "maximum from 0": ("float32", scalar(lambda m, t, v: m.max(t, v)), [0], "x"),
    "log of sum": ("float32", scalar(lambda m, t, v: m.log(m.exp(t) + m.exp(v))), [-np.inf], "x"),
    "first argmax": ("float32", argmax(lambda t, v: t >= v), [-1, -1e30], "yx"),
    "last argmax": ("int32", argmax(lambda t, v: t > v), [-1, -(2**31)], "yx"),
    "running mean": ("float32", running_mean, [0, 0], "1x"),
    "online softmax": ("float32", online_softmax, [-np.inf, 0], "x1"),
}
IN_RUNS = {"affine": ("int64", lambda m, a, b: (a[0] * b[0], a[1] * b[0] + b[1]), [1, 0], "xy")}
IN_ONE_PASS = {
    "squares": ("float32", scalar(lambda m, t, v: t + v * v), [0], "x"),
    "difference": ("int32", scalar(lambda m, t, v: t - v), [0], "x"),
    "sum from 1": ("int32", scalar(lambda m, t, v: t + v), [1], "x"),
    "count": ("int32", scalar(lambda m, t, v: t + m.if_then_else(v > 0, 1, 0)), [0], "x"),
}
IN_ORDER = {
    "horner": ("int64", scalar(lambda m, t, v: t * 2 + v), [0], "x"),
    "slow decay": ("float32", scalar(lambda m, t, v: t * 0.999999 + v), [0], "x"),
    "saturating": ("int32", scalar(lambda m, t, v: m.min(t + v, 1_000_000)), [0], "x"),
}
REDUCERS = ANY_ORDER | IN_RUNS | IN_ONE_PASS | IN_ORDER


class Case:
    def __init__(self, name):
        dtype, combine, identity, terms = REDUCERS[name]
        random = np.random.default_rng(0)
        self.data = {
            "x": random.choice([-2, -1, 1, 2], (ROWS, LENGTH)).astype(dtype),
            "y": random.integers(0, 99, (ROWS, LENGTH)).astype(dtype),
        }
        columns = [self.data.get(term, np.ones((ROWS, LENGTH))).tolist() for term in terms]
        in_python = functools.partial(combine, PYTHON)
        self.expected = [
            functools.reduce(in_python, zip(*row, strict=True), identity)
            for row in zip(*columns, strict=True)
        ]
        inputs = {key: te.placeholder((ROWS, LENGTH), dtype, key) for key in self.data}
        reducer = te.comm_reducer(functools.partial(combine, te), lambda *_: identity)
        axis = te.reduce_axis((0, LENGTH))

        def body(i):
            one = te.const(1, dtype)
            return reducer([one if term == "1" else inputs[term][i, axis] for term in terms], axis)

        self.op = te.create_schedule(te.compute((ROWS,), body)).outputs[0]
        self.tensors, self.schedule = (
            [*inputs.values(), *self.op.outputs],
            te.create_schedule(self.op),
        )
        self.stage = self.schedule[self.op]
        self.outer, self.inner = self.stage.split(axis, 4)

    def rfactor(self, axis):
        parts = self.schedule.rfactor(self.op.output(0), axis)
        if self.op.num_outputs == 1:
            return self.schedule[parts]
        assert len(parts) == self.op.num_outputs
        return self.schedule[parts[0]]

    def check(self, device=None):
        arrays = [
            *self.data.values(),
            *(np.zeros(ROWS, out.dtype.numpy) for out in self.op.outputs),
        ]
        arrays = [lw.to_device(array, device or "cpu") for array in arrays]
        lw.build(self.schedule, self.tensors, device.kind if device else "cpu")(*arrays)
        results = np.transpose([array.numpy() for array in arrays[2:]])
        np.testing.assert_allclose(results, self.expected, 1e-5, 1e-5)


def factor_inner(case):
    parts = case.rfactor(case.inner)
    parts.vectorize(parts.op.axis[0])


def factor_outer(case):
    parts = case.rfactor(case.outer)
    parts.parallel(parts.op.axis[0])


def factor_twice(case):
    case.rfactor(case.outer)
    case.rfactor(case.stage.split(case.stage.op.reduce_axis[0], 4)[1])
    case.schedule.cache_write(case.op.output(0), "local")


def reorder(case):
    case.stage.reorder(case.inner, case.outer, case.op.axis[0])


def reorder_and_fuse(case):
    case.stage.reorder(case.inner, case.outer)
    case.stage.fuse(case.inner, case.outer)


def keep_order(case):
    case.stage.reorder(case.stage.fuse(case.outer, case.inner), case.op.axis[0])
    case.stage.vectorize(case.op.axis[0])


ACCEPTED = {
    factor_inner: ANY_ORDER,
    factor_twice: ANY_ORDER,
    factor_outer: ANY_ORDER | IN_RUNS,
    reorder: ANY_ORDER | IN_ONE_PASS,
    reorder_and_fuse: ANY_ORDER | IN_ONE_PASS,
    keep_order: REDUCERS,
}


@pytest.mark.parametrize("name", REDUCERS)
@pytest.mark.parametrize("change", ACCEPTED)
def test_right_or_refused(change, name):
    case = Case(name)
    if name in ACCEPTED[change]:
        change(case)
        case.check()
    else:
        with pytest.raises(lw.Error, match="its reducer"):
            change(case)
            case.check()


@pytest.mark.parametrize("name", ["squares", "affine", "first argmax", "online softmax"])
def test_threads_share_only_what_they_may(gpu, name):
    case = Case(name)
    case.stage.bind(case.op.axis[0], te.thread_axis("blockIdx.x"))
    case.stage.bind(case.inner, te.thread_axis("threadIdx.x"))
    case.check(gpu)


def test_the_classic_argmax_across_threads(gpu):
    case = Case("first argmax")
    parts = case.rfactor(case.inner)
    case.stage.bind(case.stage.op.axis[0], te.thread_axis("blockIdx.x"))
    case.stage.bind(case.stage.op.reduce_axis[0], te.thread_axis("threadIdx.x"))
    parts.compute_at(case.stage, case.stage.op.reduce_axis[0])
    case.check(gpu)


def test_a_reducer_that_reads_a_tensor_is_rewritten_and_checked():
    x, rates = te.placeholder((3, 4)), te.placeholder((te.var("n"),))
    axis = te.reduce_axis((0, 4))

    def body(i):
        return te.comm_reducer(lambda t, v: t * rates[i] + v, lambda _: 0.0)(x[i, axis], axis)

    y = te.compute((3,), body)
    schedule = te.create_schedule(y.op)
    with pytest.raises(lw.Error, match="its reducer"):
        schedule.rfactor(y, axis)
    schedule.cache_read(rates, "local", [schedule.cache_write(y, "local")])
    function, out = lw.build(schedule, [x, rates, y]), np.zeros(3, "f4")
    function(np.ones((3, 4), "f4"), np.float32([1, 2, 3]), out)
    assert out.tolist() == [4, 15, 40]
    with pytest.raises(IndexError):
        function(np.ones((3, 4), "f4"), np.float32([1, 2]), out)
