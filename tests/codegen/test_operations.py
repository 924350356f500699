"""Every vector operation, at every tail length, against the interpreter and a guard page."""

import sys

import numpy as np
import pytest

from lanewise import kernel as k
from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import apply
from lanewise.ir.memory import load
from lanewise.ir.operations import APPROXIMATED, OPERATIONS
from lanewise.ir.statements import Store
from lanewise.kernel.trace import buffer_parameter, emit, scalar_parameter, tracing
from tests.support.machines import COMPILED, AsC, Interpreter, name_of

every_machine = pytest.mark.parametrize("machine", [*COMPILED, AsC()], ids=name_of)
every_dtype = pytest.mark.parametrize("dtype", list(DType))


def values(dtype, count, seed):
    """Edge cases, small numbers and random bits."""
    random = np.random.default_rng(seed)
    if dtype is DType.bool:
        return random.random(count) < 0.5
    edges = [0, 1, 2, 7, dtype.highest, dtype.lowest] + [-1] * (dtype.kind != "uint")
    if dtype.is_float:
        edges += [-0.0, 0.5, -1.5, 2.5, np.inf, -np.inf, np.nan, 6e-8, 1e-40, 88.5, -100.0]
    small = random.uniform(0 if dtype.kind == "uint" else -60, 60, count).astype(dtype.numpy)
    bits = random.integers(0, 256, count * dtype.bytes, np.uint8).view(dtype.numpy)
    choices = np.stack([random.choice(np.array(edges, dtype.numpy), count), small, bits])
    return choices[random.integers(0, 3, count), np.arange(count)]


def compare(machine, dtype, expressions):
    """`expressions` maps three vectors of `dtype` to a dictionary of results."""
    lanes = machine.target.vector_bytes // dtype.bytes
    with tracing(machine.target.vector_bytes) as trace:
        inputs = [k.Array(buffer_parameter(name, dtype)) for name in "abc"]
        outputs, length = {}, scalar_parameter("length")
        for piece in k.vector_loop(length, lanes=lanes):
            for name, value in expressions(*(source[piece] for source in inputs)).items():
                if name not in outputs:
                    outputs[name] = k.Array(buffer_parameter(name, value.dtype))
                outputs[name][piece] = value
        trace.parameters.append(trace.parameters.pop(3))
    results = []
    for runner in (machine, Interpreter(machine.target)):
        calls = [
            [
                *(values(dtype, length, 3 * length + number) for number in range(3)),
                *(np.zeros(length, output.dtype.numpy) for output in outputs.values()),
                length,
            ]
            for length in [*range(2 * lanes), 12 * lanes]
        ]
        runner.run(trace.function("test"), calls)
        results.append([np.concatenate(column) for column in list(zip(*calls, strict=True))[3:-1]])
    for name, result, expected in zip(outputs, *results, strict=True):
        assert_same(name, result, expected, outputs[name].dtype)


def assert_same(name, result, expected, dtype):
    if not dtype.is_float:
        np.testing.assert_array_equal(result, expected, name)
        return
    with np.errstate(all="ignore"):
        result, expected = result.astype(np.float64), expected.astype(np.float64)
    if name == "hypot" and sys.platform == "win32":
        # The reference there overflows on some results that should round to the largest float.
        largest = dtype.highest
        expected = np.where(np.isinf(expected) & (result == largest), largest, expected)
    if name in ("multiply_add", *APPROXIMATED):
        unit = 2.0**-dtype.fraction_bits
        floor = unit * 2.0 ** (2 - dtype.exponent_bias)
        np.testing.assert_allclose(result, expected, 4 * unit, floor, err_msg=name)
    else:
        np.testing.assert_array_equal(result, expected, name)
        if name not in ("minimum", "maximum"):
            assert (np.signbit(result) == np.signbit(expected))[expected == 0].all(), name


@pytest.mark.costly
@every_machine
@every_dtype
def test_elementwise_operations(machine, dtype):
    def expressions(a, b, c):
        operands = dict.fromkeys(OPERATIONS, (a, b, c))
        if dtype.is_float:  # Where targets may differ: a NaN on the left, and a second rounding.
            operands["minimum"] = operands["maximum"] = (k.where(a == a, a, c * 0 == 0), b)
            operands["multiply_add"] = tuple(k.minimum(100, abs(operand)) for operand in (a, b, c))
            operands["hypot"] = operands["pow"] = (a + 0, b + 0)  # Quiet NaNs only.
        elif dtype.is_integer:
            operands["quotient"] = (a, k.maximum(b, 1))
        return {"where": k.where(a < b, a, c)} | {
            name: apply(name, *operands[name][: operation.arity])
            for name, operation in OPERATIONS.items()
            if dtype.kind in operation.kinds
        }

    compare(machine, dtype, expressions)


@every_machine
@every_dtype
def test_casts(machine, dtype):
    def cast(a, result):
        if dtype.is_float and result.is_integer:  # Out of range, any value will do.
            a = k.where((a < min(result.highest, 60000)) & (a >= max(result.lowest, -60000)), a, 1)
        if result is DType.bfloat16 and dtype.bits >= 32:  # The reference rounds twice.
            a = k.where(a == a, a, 0).astype("float32")
        return a.astype(result)

    compare(machine, dtype, lambda a, b, c: {result: cast(a, result) for result in DType})


@every_machine
@pytest.mark.parametrize("dtype", [DType.uint8, DType.int16, DType.uint32, DType.int64])
def test_moves_between_lanes(machine, dtype):
    def expressions(a, b, c):
        lanes, random = a.lanes, np.random.default_rng(0)
        indices = b.view(dtype.unsigned)
        results = {
            "one source": k.shuffle([a], random.integers(0, lanes, lanes).tolist()),
            "three sources": k.shuffle([a, b, c], random.integers(0, 3 * lanes, lanes).tolist()),
            "splat": k.splat(k.lane(a, lanes - 1), lanes),
            "iota": a + k.iota(lanes, dtype),
            "view": (a.view("uint8") + 1).view(dtype),
            "lookup": k.lookup(a, indices),
            "byte_sums": k.byte_sums(a.view("uint8")).view(dtype),
            "partition": k.partition(a, b < c),
            "mask_bits": k.splat(
                k.mask_bits(b < c).astype(dtype) + k.count_lanes(b < c).astype(dtype), lanes
            ),
            "across": k.splat(k.across_lanes(k.maximum, a), lanes),
        }
        if dtype is DType.uint8:
            table = k.concatenate([a + c * part for part in range(256 // lanes)])
            results["table"] = k.lookup(table, indices)
        if isinstance(machine, AsC):  # Only plans for a CPU's own instructions use the others.
            return {
                name: results[name] for name in results.keys() - {"lookup", "byte_sums", "table"}
            }
        return results

    compare(machine, dtype, expressions)


@every_machine
@pytest.mark.parametrize(
    "dtype", [DType.bool, DType.uint8, DType.float16, DType.float32, DType.int64]
)
def test_gathers_scatters_and_masks(machine, dtype):
    lanes = machine.target.vector_bytes // 4
    with tracing() as trace:
        source, gathered, scattered, masked = (
            k.Array(buffer_parameter(name, dtype)) for name in "abcd"
        )
        length = scalar_parameter("length")
        for piece in k.vector_loop(length, lanes=lanes):
            mirrored = piece.at(length - 1 - piece.positions)
            gathered[piece], scattered[mirrored] = source[mirrored], source[piece]
            mask = (piece.positions < length) & (piece.positions % 3 == 0)
            emit(
                Store(
                    masked.buffer, piece.start, load(source.buffer, piece.start, lanes, mask), mask
                )
            )
    calls = [
        [values(dtype, length, length), *np.zeros((3, length), dtype.numpy), length]
        for length in range(2 * lanes + 1)
    ]
    machine.run(trace.function("test"), calls)
    for source, gathered, scattered, masked, length in calls:
        assert gathered.tobytes() == scattered.tobytes() == source[::-1].tobytes()
        assert (
            masked.tobytes()
            == np.where(np.arange(length) % 3, source.dtype.type(0), source).tobytes()
        )
