"""Users' kernels, compiled and interpreted."""

from operator import add

import numpy as np
import pytest

import lanewise as lw
from lanewise import kernel as k
from lanewise.ir.errors import ProgramError

both = pytest.mark.parametrize("target", ["cpu", "interpreter"])
vector = k.array("int64", "n")


def run(body, x, target="cpu"):
    lw.build(k.define(x=vector)(body), target=target)(x)
    return x


@both
def test_a_threaded_reduction(target):
    @k.define(
        x=k.array("float32", "rows", "length"), out=k.array("float32", "rows"), scale="float32"
    )
    def norms(x, out, scale):
        for row in k.parallel_loop(x.shape[0]):
            total = k.Sum("float32", k.lanes("float32"))
            for piece in k.vector_loop(x.shape[1], lanes=k.lanes("float32"), unroll=2):
                total.add(x[row, piece] * x[row, piece])
            out[row] = scale * k.sqrt(k.across_lanes(add, total.get()))

    x, out = np.random.default_rng(0).random((9, 77), np.float32), np.empty(9, np.float32)
    lw.build(norms, target=target)(x, out, 0.5)
    np.testing.assert_allclose(out, 0.5 * np.linalg.norm(x, axis=1), 1e-6)


@both
def test_while_and_branches(target):
    def collatz(x):
        for index in k.loop(x.shape[0]):
            value, steps = k.Variable(x[index]), k.Variable(0)
            for _ in k.while_loop(lambda value=value: value.get() != 1):
                with k.when(value.get() % 2 == 0):
                    value.set(value.get() // 2)
                with k.otherwise():
                    value.set(3 * value.get() + 1)
                steps.set(steps.get() + 1)
            x[index] = steps.get()

    assert run(collatz, np.array([1, 6, 27]), target).tolist() == [0, 8, 111]


@both
def test_a_read_keeps_its_value_after_a_write(target):
    def swap(x):
        x[0], x[1] = x[1], x[0]

    assert run(swap, np.array([1, 2]), target).tolist() == [2, 1]


def test_large_scratch_is_not_on_the_stack():
    def through_scratch(x):
        scratch = k.allocate("int64", 2**24)
        for index in k.loop(2**24):
            scratch[index] = index
        x[0] = scratch[x[0]]

    assert run(through_scratch, np.array([12345]))[0] == 12345
    with pytest.raises(MemoryError):
        run(lambda x: k.allocate("int64", x[0]).__setitem__(0, 1), np.array([2**60]))


@both
def test_accesses_and_conditions_are_checked(target):
    def follow(x):
        for index in k.parallel_loop(x.shape[0]):
            k.check(x[index] != 7, "seven is not allowed")
            k.let(x[x[index]])

    for index in (-1, 2, 2**62):
        with pytest.raises(IndexError, match="'x'"):
            run(follow, np.array([0, index]), target)
    with pytest.raises(ValueError, match="seven"):
        run(follow, np.array([0, 7]), target)


def leaks_a_loop_variable(x):
    for index in k.loop(3):
        x[index] = 0
    x[index] = 1


def shares_a_variable(x):
    total = k.Variable(0)
    for index in k.parallel_loop(3):
        total.set(index)


def breaks(x):
    for _ in k.loop(3):
        break


def stores_another_dtype(x):
    x[0] = x[0] * 0.5


@pytest.mark.parametrize(
    ("body", "error", "words"),
    [
        (leaks_a_loop_variable, ProgramError, "outside the block"),
        (shares_a_variable, ProgramError, "share"),
        (breaks, RuntimeError, "break"),
        (stores_another_dtype, TypeError, "astype"),
        (lambda x: x[0], TypeError, "returns nothing"),
        (lambda x: list(x), TypeError, "iterate"),
    ],
)
def test_mistakes_are_named(body, error, words):
    with pytest.raises(error, match=words):
        run(body, np.zeros(3, np.int64))


def test_the_interpreter_finds_an_unwritten_read():
    with pytest.raises(RuntimeError, match="before it is written"):
        run(
            lambda x: x.__setitem__(0, k.allocate("int64", 2)[1]),
            np.zeros(1, np.int64),
            "interpreter",
        )
