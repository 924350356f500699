"""Every plan, on every target, against a guard page."""

from collections import defaultdict

import numpy as np
import pytest

from lanewise.codegen.targets import TARGETS
from lanewise.ir.dtypes import DType, as_dtype
from lanewise.ops.geometry import Geometry
from lanewise.ops.quantization import Quantization
from lanewise.ops.softmax.formula import Kind
from lanewise.ops.softmax.operator import SoftmaxOperator
from lanewise.ops.softmax.plan import SoftmaxAlgorithm
from tests.support.machines import EVERY_SHAPE, NATIVE, WIDEST, Emulated, Interpreter, name_of
from tests.support.softmax import assert_close, reference, sample

ROWS = [(37, 3), (70, 10), (9, 33), (11, 130), (3, 257), (5, 1000), (2, 20001)]
COLUMNS = [(2, 16, 37), (3, 5, 1), (1, 1100, 70), (9, 300, 3)]


def launch_for(operator, shape, dtype, target):
    source = Geometry.dense(shape, as_dtype(dtype), range(len(shape)))
    (result,) = operator.results(source)
    return operator.launch([source, result], target), result


def check(machine, kind, dtype, shapes, beta=1.0, plan=None, out_dtype=None):
    """Along axis 1. Returns the algorithms that ran."""
    quantization = Quantization(0.05 if dtype.bits == 8 else 3e-4, 3) if dtype.is_integer else None
    operator, calls = (
        SoftmaxOperator(Kind(kind), (1,), beta, quantization, out_dtype),
        defaultdict(list),
    )
    for shape in shapes:
        launch, result = launch_for(operator, shape, dtype, machine.target)
        x = sample(shape, dtype.numpy, seed=sum(shape))
        if dtype.is_float and shape[0] > 2:
            x[0, -1], x[1, 0], x[2, :-1] = np.nan, np.inf, -np.inf
        recipe = launch.recipe._replace(plan=plan or launch.recipe.plan)
        calls[recipe].append((x, np.zeros(result.shape, result.dtype.numpy), launch.scalars))
    for recipe, group in calls.items():
        function = recipe.trace(machine.target)
        names = [parameter.name for parameter in function.parameters[2:]]
        machine.run(
            function, [[x.ravel(), y.ravel(), *map(scalars.get, names)] for x, y, scalars in group]
        )
        for x, y, _ in group:
            assert_close(
                kind, y, reference(kind, x, 1, beta * (quantization.scale if quantization else 1))
            )
    return {recipe.plan.algorithm for recipe in calls}


@pytest.mark.parametrize("machine", [*EVERY_SHAPE, Interpreter(WIDEST)], ids=name_of)
@pytest.mark.parametrize("kind", list(Kind))
def test_every_float_plan(machine, kind):
    assert check(machine, kind, DType.float32, ROWS + COLUMNS) == set(SoftmaxAlgorithm) - {
        SoftmaxAlgorithm.table
    }


@pytest.mark.costly
@pytest.mark.parametrize("machine", EVERY_SHAPE, ids=name_of)
@pytest.mark.parametrize(
    ("kind", "dtype", "beta"),
    [
        ("softmax", DType.float16, 1.0),
        ("log_softmax", DType.bfloat16, 0.5),
        ("softmax", DType.float64, -2.0),
        ("softmax", DType.uint8, 1.0),
        ("log_softmax", DType.int8, 2.0),
        ("softmax", DType.int16, 1.0),
    ],
)
def test_other_dtypes(machine, kind, dtype, beta):
    check(
        machine,
        kind,
        dtype,
        [(37, 3), (9, 50), (5, 1000), (2, 20001), (2, 16, 37), (1, 300, 9)],
        beta,
    )


@pytest.mark.parametrize("machine", EVERY_SHAPE, ids=name_of)
def test_every_tail(machine):
    lengths = [*range(49, 65), *range(300, 365), *range(10240, 10305)]
    shapes = [(3, length) for length in lengths] + [(2, 5, columns) for columns in range(2, 130)]
    shapes += [(2, 300 + columns, columns) for columns in range(2, 90)]
    check(machine, "softmax", DType.float32, shapes)


@pytest.mark.parametrize(
    "machine", [*EVERY_SHAPE[-2:], NATIVE[-1], Interpreter(WIDEST)], ids=name_of
)
@pytest.mark.parametrize("kind", ["softmax", "log_softmax"])
@pytest.mark.parametrize(
    ("dtype", "out_dtype"), [(DType.uint8, DType.uint8), (DType.int8, DType.uint8)]
)
def test_table(machine, kind, dtype, out_dtype):
    operator = SoftmaxOperator(Kind(kind), (1,), 1.0, Quantization(0.05, 0))
    plan = launch_for(operator, (3, 256), dtype, WIDEST)[0].recipe.plan
    assert plan.algorithm is SoftmaxAlgorithm.table
    shapes = [(2, length) for length in range(256, 321, 1 if isinstance(machine, Emulated) else 7)]
    beta = 0.1 if dtype is out_dtype else 4.0
    check(machine, kind, dtype, [*shapes, (1, 2**15)], beta, plan, out_dtype)


@pytest.mark.parametrize("target", TARGETS, ids=name_of)
def test_lengths_share_kernels(target):
    shapes = [(1 + length * 7 % 50, length) for length in range(1, 2001)]
    for axis in (0, 1):
        operator = SoftmaxOperator(Kind.softmax, (axis,))
        recipes = {launch_for(operator, shape, "float32", target)[0].recipe for shape in shapes}
        assert len(recipes) <= 60
