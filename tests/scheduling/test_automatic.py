"""Automatic schedules, with the cost model's options and with random ones.

LANEWISE_FUZZ=first:last chooses the seeds.
"""

import os
import random

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import lanewise as lw
from lanewise import te
from lanewise.codegen.choices import Choices
from lanewise.driver.targets import any_target
from lanewise.scheduling.analysis import TypicalSizes
from lanewise.scheduling.automatic import draft
from lanewise.scheduling.measuring import arguments_of
from tests.support.guard import guarded
from tests.support.programs import Known, random_program

FIRST, LAST = map(int, os.environ.get("LANEWISE_FUZZ", "0:60").split(":"))


class Maker:
    """Inputs of small whole numbers, whose sums are exact in any order."""

    def __init__(self, seed):
        self.random, self.inputs = random.Random(seed), {}
        self.rng = np.random.default_rng(seed)
        self.dtype = self.random.choice(["float32", "float32", "float64", "int32"])

    def size(self, most=70):
        return self.random.choice([self.random.randint(1, most), self.random.randint(1, most), 1])

    def input(self, name, *shape):
        tensor = te.placeholder(shape, self.dtype, name)
        self.inputs[tensor] = self.rng.integers(-3, 4, shape).astype(self.dtype)
        return tensor, self.inputs[tensor]


def dense(make):
    batch, m, n = make.size(3), make.size(), make.size(150)
    depth = make.random.choice([make.size(), 2500])
    (A, a), (B, b) = make.input("A", batch, m, depth), make.input("B", n, depth)
    (Bias, bias), k = make.input("Bias", n), te.reduce_axis((0, depth), "k")
    C = te.compute((batch, m, n), lambda t, i, j: te.sum(A[t, i, k] * B[j, k], axis=k), "C")
    D = te.compute(C.shape, lambda t, i, j: C[t, i, j] + Bias[j], "D")
    E = te.compute(C.shape, lambda t, i, j: te.max(D[t, i, j], 0), "E")
    return Known(E, np.maximum(a @ b.T + bias, 0))


def convolution(make):
    channels, filters, side = make.size(40), make.size(), make.size(20)
    taps, stride = make.random.choice([1, 3]), make.random.choice([1, 2])
    (X, x), (W, w) = (
        make.input("X", channels, side, side),
        make.input("W", filters, channels, taps, taps),
    )

    def padded(c, y, z):
        is_inside = te.all(y >= 1, y <= side, z >= 1, z <= side)
        return te.if_then_else(is_inside, X[c, y - 1, z - 1], te.const(0, X.dtype))

    P = te.compute((channels, side + 2, side + 2), padded, "P")
    c, dy, dz = (te.reduce_axis((0, n)) for n in (channels, taps, taps))
    windows = sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1)]), (taps, taps), (1, 2))
    wanted = np.einsum("cyzij,fcij->fyz", windows[:, ::stride, ::stride], w)

    def body(f, y, z):
        return te.sum(P[c, y * stride + dy, z * stride + dz] * W[f, c, dy, dz], axis=[c, dy, dz])

    return Known(te.compute(wanted.shape, body, "Y"), wanted)


def blur(make):
    rows, columns = make.size(300), make.size(9000 if make.random.random() < 0.2 else 700)
    (X, x), k = make.input("X", rows + 2, columns + 2), te.reduce_axis((0, 3), "k")
    U = te.compute((rows + 2, columns), lambda i, j: te.sum(X[i, j + k], axis=k), "U")
    V = te.compute((rows, columns), lambda i, j: U[i, j] + U[i + 1, j] + U[i + 2, j], "V")
    return Known(V, sliding_window_view(x, (3, 3)).sum((2, 3)))


def centred_rows(make):
    rows, columns = make.size(), make.random.choice([make.size(), 200_000 // make.size()])
    X, x = make.input("X", rows, columns)
    j, k = te.reduce_axis((0, columns), "j"), te.reduce_axis((0, columns), "k")
    M = te.compute((rows,), lambda i: te.max(X[i, j], axis=j), "M")
    D = te.compute(X.shape, lambda i, j: X[i, j] - M[i], "D")
    S = te.compute((rows,), lambda i: te.sum(D[i, k], axis=k), "S")
    return Known(S, (x - x.max(1, keepdims=True)).sum(1))


def total(make):
    X, x = make.input("X", make.size(900), make.size(900))
    i, j = (te.reduce_axis((0, n)) for n in x.shape)
    return Known(te.compute((), lambda: te.sum(X[i, j], axis=[i, j]), "T"), x.sum())


PROGRAMS = [dense, convolution, blur, centred_rows, total]


def with_random_options(outputs, target, generator):
    """Twice, since one option may bring up other knobs."""
    picked = {}
    for _ in range(2):
        choices = Choices(picked)
        draft(outputs, any_target(target).with_choices(choices), TypicalSizes({}))
        picked = {knob: generator.choice(x) for knob, x in choices.offered.items()} | picked
    return draft(
        outputs, any_target(target).with_choices(Choices(picked)), TypicalSizes({})
    ).schedule


def check(schedule, inputs, outputs, target="cpu"):
    tensors = [*inputs, *(known.tensor for known in outputs)]
    given = [*inputs.values(), *(np.full(np.shape(known.value), 99) for known in outputs)]
    hosts = [np.asarray(x, tensor.dtype) for x, tensor in zip(given, tensors, strict=True)]
    arrays = [guarded(x) if target == "cpu" else lw.to_device(x, target) for x in hosts]
    lw.build(schedule, tensors, target)(*arrays)
    for result, known in zip(arrays[len(inputs) :], outputs, strict=True):
        result = result if target == "cpu" else result.numpy()
        assert np.array_equal(result, known.value), str(schedule)


def case(seed):
    if seed % 3 == 0:
        inputs, outputs = random_program(random.Random(seed))
        return dict(inputs), outputs
    make = Maker(seed)
    result = PROGRAMS[seed % len(PROGRAMS)](make)
    return make.inputs, [result]


@pytest.mark.parametrize("seed", range(FIRST, LAST))
def test_an_automatic_schedule_never_changes_a_result(seed):
    inputs, outputs = case(seed)
    tensors = [known.tensor for known in outputs]
    check(te.auto_schedule(tensors), inputs, outputs)
    check(with_random_options(tensors, "cpu", random.Random(seed)), inputs, outputs)


@pytest.mark.parametrize("seed", range(FIRST, FIRST + (LAST - FIRST) // 10))
def test_on_a_gpu(gpu, seed):
    inputs, outputs = case(seed)
    if gpu.kind == "vulkan" and outputs[0].tensor.dtype == "float64":
        pytest.skip("WGSL has no float64")
    tensors = [known.tensor for known in outputs]
    check(te.auto_schedule(tensors, target=gpu.kind), inputs, outputs, gpu.kind)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize("seed", range(15))
def test_it_prints_as_calls_that_make_it_again(seed, target):
    inputs, outputs = case(seed)
    result = outputs[0].tensor
    schedule, plain = te.auto_schedule(result, target=target), te.create_schedule(result)
    names = {x.name: x for stage in plain.stages for x in stage.op.outputs}
    first_line = str(schedule).splitlines()[0]
    names[first_line[first_line.index("[") + 1 : first_line.index(".op")]] = result
    exec(str(schedule), {"te": te}, names)
    again, first = (lw.lower(x, [*inputs, *result.op.outputs]) for x in (names["s"], schedule))
    assert str(again) == str(first)


def square_product(n, name="A"):
    A, k = te.placeholder((n, n), name=name), te.reduce_axis((0, n), "k")
    B = te.placeholder((n, n), name="B")
    return te.compute((n, n), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), "C")


def test_a_gpus_threads_share_a_row_that_is_read_beside_its_centre():
    X, centre = te.placeholder((50, 9000), name="X"), te.placeholder((50,), name="centre")
    k = te.reduce_axis((0, 9000), "k")
    S = te.compute((50,), lambda i: te.sum(X[i, k] - centre[i], axis=k), "S")
    assert 'bind(k_inner, te.thread_axis("threadIdx.x"))' in str(te.auto_schedule(S, target="cuda"))


def test_a_product_gets_the_classic_levers():
    text = str(te.auto_schedule(square_product(8192)))
    assert all(x in text for x in ("rfactor", "cache_read", "unroll", "vectorize", "parallel"))
    assert '"shared"' in str(te.auto_schedule(square_product(512), target="cuda"))


def test_a_name_stays_text():
    text = str(te.auto_schedule(square_product(512, "print('hello')\n"), target="cuda"))
    assert "print(" not in text


@pytest.mark.parametrize("n", [96, te.var("n")])
def test_a_measured_schedule(n):
    C, a = square_product(n), np.random.default_rng(0).integers(0, 9, (96, 96)).astype("f4")
    schedule = te.auto_schedule(C, seconds=1, sizes={"n": 96})
    check(schedule, dict.fromkeys(arguments_of(schedule)[:-1], a), [Known(C, a @ a)])


def test_measuring_needs_every_size():
    with pytest.raises(lw.Error, match="a value for 'n'"):
        te.auto_schedule(square_product(te.var("n")), seconds=1)
