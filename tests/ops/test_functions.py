"""The tables of elementwise functions, against NumPy, SciPy and mpmath."""

import functools
import itertools

import numpy as np
import pytest
import scipy.special

from lanewise import kernel as k
from lanewise.codegen.kernels import gpu_source
from lanewise.codegen.llvm.machine import assembly, object_code
from lanewise.codegen.targets import amd_target, gpu_target, nvidia_target
from lanewise.ir.dtypes import DType, as_dtype
from lanewise.ir.expressions import Var, apply
from lanewise.ir.interpreter import evaluate
from lanewise.kernel.trace import Group, buffer_parameter, tracing
from lanewise.ops.functions.complex import COMPLEX
from lanewise.ops.functions.real import REAL
from lanewise.runtime.gpu.functions import DeviceFunction
from tests.support.machines import COMPILED, NATIVE, AsC, name_of
from tests.support.tools import need_module

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

every_precision = pytest.mark.parametrize("dtype", ["float32", "float64"])

# The most units in the last place by which each function may be wrong.
BOUNDS = {
    **dict.fromkeys(("cbrt", "power"), 1),
    **dict.fromkeys(("exp", "exp2", "log", "log1p", "log2", "log10", "hypot"), 2),
    **dict.fromkeys(("sin", "cos", "arccos"), 2),
    **dict.fromkeys(("expm1", "sinh", "cosh", "tanh", "expit", "erf"), 3),
    **dict.fromkeys(("arcsin", "arctan", "arctan2", "arcsinh", "arccosh", "arctanh"), 3),
    **dict.fromkeys(("tan", "erfc"), 4),
    "fmod": 0,
}
BINARY = ("power", "arctan2", "hypot", "fmod")
# The floats that are nearest to a multiple of π/2, in some ranges.
HARD_ANGLES = [252.89820861816406, 16367173 * 2.0**72, 6381956970095103 * 2.0**797]
COUNT = 2048


def edges(dtype):
    info = np.finfo(dtype)
    sizes = [0, 0.5, 1, 2, 3, 2.5, 1 - info.epsneg, 1 + info.eps, 1 / info.eps + 1, 1e30]
    sizes += [info.max, info.tiny, info.smallest_subnormal, np.inf, np.nan]
    return np.array([*sizes, *(-size for size in sizes)], dtype)


def samples(dtype, random, count):
    """Random bits, each ordinary scale, and the places where some function is delicate."""
    info, share = np.finfo(dtype), count // 8
    signs = random.choice([-1, 1], share)
    parts = [
        random.integers(0, 256, share * info.bits // 8, np.uint8).view(dtype) + 0,
        random.uniform(-1, 1, share),
        random.uniform(-6, 6, share),
        random.uniform(-30, 30, share),
        random.uniform(-1.01, 1.01, share) * np.log(info.smallest_subnormal),
        signs * 2 ** random.uniform(-30, 50, share),
        signs + random.normal(size=share) * 2 ** random.uniform(-info.nmant, 0, share),
        np.rint(2 ** random.uniform(0, info.nmant, share)) * (np.pi / 2),
    ]
    return np.concatenate(parts).astype(dtype)


def operands_of(name, dtype, count):
    random = np.random.default_rng(0)
    x, y = samples(dtype, random, count), random.permutation(samples(dtype, random, count))
    if name == "power":  # Most results should be in range, and many near its ends.
        logarithms = random.uniform(-1, 1, count) * np.log(np.finfo(dtype).smallest_subnormal)
        y = np.where(random.random(count) < 0.8, logarithms / np.log(abs(x)), y)
        y = np.where(x < 0, np.rint(y), y)
    first, second = np.reshape(np.meshgrid(edges(dtype), edges(dtype)), (2, -1))
    x, y = np.concatenate([x, first, HARD_ANGLES]), np.concatenate([y, second, HARD_ANGLES])
    return [x.astype(dtype), y.astype(dtype)][: 2 if name in BINARY else 1]


def need_long_double():
    if np.finfo(np.longdouble).nmant < 63:
        pytest.skip("the reference needs a long double that is wider than float64")


def exact_result(name, operands):
    if operands[0].dtype == np.float64:
        need_long_double()
    wide = [x.astype(np.float64 if x.dtype == np.float32 else np.longdouble) for x in operands]
    if name == "expit":
        return np.exp(np.minimum(wide[0], 0)) / (1 + np.exp(-abs(wide[0])))
    if name not in ("erf", "erfc"):
        return getattr(np, name)(*wide)
    result = getattr(scipy.special, name)(wide[0].astype(float)).astype(wide[0].dtype)
    if operands[0].dtype == np.float64:
        mpmath, chosen = need_module("mpmath"), (abs(wide[0]) < 28) & (wide[0] != 0)
        with mpmath.workdps(25):
            result[chosen] = [str(getattr(mpmath, name)(x)) for x in operands[0][chosen].tolist()]
    return result


@functools.cache
def cases(dtype, count=COUNT):
    """For each function, its operands and its exact results."""
    operands = {name: operands_of(name, dtype, count) for name in BOUNDS}
    return {name: (given, exact_result(name, given)) for name, given in operands.items()}


def units_wrong(result, exact):
    """Infinite where a NaN, an infinity or the sign of a zero is wrong."""
    rounded, info = exact.astype(result.dtype), np.finfo(result.dtype)
    exponent = np.maximum(np.frexp(exact)[1] - 1, info.minexp)
    exponent = np.where(exact == 0, info.minexp, exponent)
    error = abs(result - exact) / np.ldexp(exact.dtype.type(1), exponent - info.nmant)
    error = np.where(np.isfinite(rounded) & np.isfinite(result), error, np.inf)
    error[~np.isfinite(rounded) & ((result == rounded) | (np.isnan(result) & np.isnan(exact)))] = 0
    error[(exact == 0) & ((result != 0) | (np.signbit(result) != np.signbit(exact)))] = np.inf
    return error


def traced(calls, target):
    """A kernel that makes each call, which is a function and its arrays. Also its arguments."""
    dtype, length = as_dtype(calls[0][1][0].dtype), len(calls[0][1][0])
    rows = np.array([array for _, arrays in calls for array in arrays])
    with tracing(target.vector_bytes, target.group) as trace:
        source, results = (k.Array(buffer_parameter(name, dtype)) for name in ("source", "results"))
        starts = itertools.count(0, length)
        sources = [[next(starts) for _ in arrays] for _, arrays in calls]
        if target.group:
            chunks = (k.chunk(index, 1) for index in k.grid_loop(length))
        else:
            lanes = 1 if target.is_source else k.lanes(dtype)
            chunks = (k.chunk(start, lanes, length - start) for start in k.loop(0, length, lanes))
        for chunk in chunks:
            for row, (function, _) in enumerate(calls):
                values = [k.let(source[chunk.moved(start)]) for start in sources[row]]
                results[chunk.moved(row * length)] = function(*values)
    return trace.function("test"), [rows.ravel(), np.zeros(len(calls) * length, dtype.numpy)]


def run(machine, calls):
    function, arrays = traced(calls, machine.target)
    machine.run(function, [arrays])
    return arrays[1].reshape(len(calls), -1)


def run_on_device(backend, calls):
    function, arrays = traced(calls, backend.target)
    there = list(map(backend.queue.upload, arrays))
    DeviceFunction(function, backend, backend.target).bind([])(backend.queue, there)
    return there[1].numpy().reshape(len(calls), -1)


def real_calls(dtype, count=COUNT):
    return [(REAL[name], operands) for name, (operands, _) in cases(dtype, count).items()]


def assert_accurate(results, dtype, flushes=False):
    for (name, (operands, exact)), result in zip(cases(dtype, COUNT).items(), results, strict=True):
        error = units_wrong(result, exact)
        if flushes:
            for values in (*operands, exact):
                error[(values != 0) & (abs(values) < np.finfo(dtype).tiny * 2**26)] = 0
        worst = error.argmax()
        assert error[worst] <= BOUNDS[name], (name, [x[worst] for x in operands], result[worst])


@every_precision
@pytest.mark.parametrize("machine", [*COMPILED, AsC()], ids=name_of)
def test_accuracy(machine, dtype):
    assert_accurate(run(machine, real_calls(dtype)), dtype)


@every_precision
def test_accuracy_on_a_device(gpu, dtype):
    results = run_on_device(gpu.backend, real_calls(dtype))
    assert_accurate(results, dtype, flushes=gpu.kind == "vulkan")


@every_precision
@pytest.mark.parametrize("target", [nvidia_target("nvptx"), amd_target()], ids=["nvptx", "rocm"])
def test_targets_with_no_c_library_compile_them(target, dtype):
    _, text = gpu_source(traced(real_calls(dtype), target)[0], target)
    assert object_code(text, target) if target.architecture == "rocm" else assembly(text, target)
    assert all("@llvm." in line for line in text.splitlines() if line.startswith("declare"))


def test_float32_needs_no_float64():
    target = gpu_target("vulkan", "small", Group(256, 16 << 10))
    assert "f64" not in gpu_source(traced(real_calls("float32"), target)[0], target)[1]


@every_precision
@pytest.mark.parametrize("machine", NATIVE, ids=name_of)
def test_results_that_people_count_on_are_exact(machine, dtype):
    digits, wholes = np.finfo(dtype).nmant + 1, range(1, 200)
    powers = [(base, n, base**n) for base in wholes for n in range(40) if base**n < 2**digits]
    tables = {
        "power": powers + [(n * n, 0.5, n) for n in wholes] + [(2, -n, 0.5**n) for n in range(140)],
        "log10": [(10**n, n) for n in range(30) if 5**n < 2**digits],
        "log2": [(2.0**n, n) for n in range(-149, 128)],
        "exp2": [(n, 2.0**n) for n in range(-149, 128)],
        "cbrt": [(-(n**3), -n) for n in wholes],
        "arctan": [(1, np.pi / 4), (np.inf, np.pi / 2)],
        "arctan2": [(0, -1, np.pi), (1, -0.0, np.pi / 2), (1, -1, 3 * np.pi / 4)],
        "arcsin": [(1, np.pi / 2)],
        "arccos": [(-1, np.pi), (0, np.pi / 2)],
        **{name: [(0, 1)] for name in ("cos", "cosh", "erfc")},
        **{name: [(40, 1), (np.inf, 1)] for name in ("erf", "tanh", "expit")},
    }
    length = len(tables["power"])
    columns = [np.array((rows * length)[:length], dtype).T for rows in tables.values()]
    calls = [(REAL[name], table[:-1]) for name, table in zip(tables, columns, strict=True)]
    for name, table, result in zip(tables, columns, run(machine, calls), strict=True):
        np.testing.assert_array_equal(result, table[-1], name)


@every_precision
def test_a_constant_base_or_exponent(dtype):
    x, constants = operands_of("sin", dtype, COUNT)[0], [0, 1, 2, 3, 4, -1, -2, 0.5, -0.5, 1.5, 10]
    calls = [(lambda x, y=y: apply("pow", x, y), [x]) for y in constants]
    calls += [(lambda x, base=base: apply("pow", base, x), [x]) for base in constants]
    pairs = [[x, np.full_like(x, y)] for y in constants]
    pairs += [pair[::-1] for pair in pairs]
    for pair, result in zip(pairs, run(NATIVE[-1], calls), strict=True):
        assert units_wrong(result, exact_result("power", pair)).max() <= 2


def test_a_slow_path_leaves_the_other_lanes_alone():
    x = np.random.default_rng(0).uniform(0, 1000, 256).astype(np.float32)
    mixed = np.where(np.arange(256) % 2, x, -1e30).astype(np.float32)
    functions = REAL["sin"], lambda x: x % 0.7, lambda x: apply("pow", x, 1.3)
    alone, beside = (run(NATIVE[-1], [(call, [y]) for call in functions]) for y in (x, mixed))
    np.testing.assert_array_equal(alone[:, 1::2], beside[:, 1::2])


def test_a_slow_path_in_a_long_vector_of_a_changing_variable():
    x = np.where(np.arange(150) == 149, 1e20, np.arange(150)).astype(np.float32)
    with tracing() as trace:
        array = k.Array(buffer_parameter("x", DType.float32))
        value = k.Variable(array[k.chunk(0, 150)])
        for _ in range(2):
            value.set(apply("cos", value.var))
        array[k.chunk(0, 150)] = value.get()
    expected = np.cos(np.cos(x))
    NATIVE[-1].run(trace.function("test"), [[x]])
    np.testing.assert_allclose(x, expected, 1e-6)


def interpreted(function, *arrays):
    variables = [Var("x", as_dtype(array.dtype), len(array)) for array in arrays]
    result = function(*variables)
    return np.resize(evaluate(result, dict(zip(variables, arrays, strict=True))), len(arrays[0]))


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint16", "int64", "float16", "float32", "float64"]
)
def test_every_real_function_has_the_meaning_of_its_ufunc(dtype):
    dtype = np.dtype(dtype)
    values = (
        edges(dtype) if dtype.kind == "f" else np.array([0, 1, 2, 7, -1, -3, -128]).astype(dtype)
    )
    for name, function in REAL.items():
        ufunc = getattr(np, name, None) or getattr(scipy.special, name)
        if not any(loop.startswith(dtype.char * ufunc.nin + "->") for loop in ufunc.types):
            continue
        operands = [grid.ravel() for grid in np.meshgrid(*[values] * ufunc.nin)]
        if name == "power" and dtype.kind == "i":
            operands[1] = abs(operands[1] // 2)
        if name == "reciprocal" and dtype.kind != "f":  # NumPy's result for 0 varies by machine.
            operands[0] = operands[0][operands[0] != 0]
        result, expected = interpreted(function, *operands), ufunc(*operands)
        assert result.dtype == expected.dtype, name
        if expected.dtype.kind != "f" or name == "nextafter":
            np.testing.assert_array_equal(result, expected, name)
        else:
            info = np.finfo(dtype)
            floor = info.eps if name.startswith("logaddexp") else info.tiny  # Its terms may cancel.
            np.testing.assert_allclose(result, expected, 4 * info.eps, floor, err_msg=name)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("integer", [np.int32, np.int64])
def test_ldexp_rounds_once(dtype, integer):
    random, reach = np.random.default_rng(0), 2.5 * np.finfo(dtype).maxexp
    x = np.concatenate([samples(dtype, random, COUNT), edges(dtype)])
    exponents = random.uniform(-reach, reach, len(x)).astype(integer)
    exponents[:2] = np.iinfo(np.int32).min, np.iinfo(np.int32).max
    np.testing.assert_array_equal(interpreted(REAL["ldexp"], x, exponents), np.ldexp(x, exponents))


CIRCULAR = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
ANALYTIC = (*CIRCULAR, *(f"arc{name}" for name in CIRCULAR), "exp", "log", "log2", "log10", "sqrt")


def as_complex(re, im):
    return np.stack([re, im], axis=-1).view(np.result_type(re, np.complex64)).ravel()


def compiled_complex(names, z):
    calls = [
        (lambda re, im, name=name, part=part: COMPLEX[name]((re, im))[part], [z.real, z.imag])
        for name in names
        for part in range(2)
    ]
    parts = run(NATIVE[-1], calls)
    return zip(names, map(as_complex, parts[::2], parts[1::2]), strict=True)


@every_precision
def test_complex_functions_are_accurate_in_each_part(dtype):
    need_long_double()
    z = as_complex(*operands_of("hypot", dtype, COUNT))
    for name, result in compiled_complex(ANALYTIC, z):
        exact = getattr(np, name)(z.astype(np.clongdouble))
        for part in (np.real, np.imag):
            # C leaves some signs open where there is a NaN, or an angle that is infinite.
            is_open = np.isnan(z) | np.isnan(exact) | (np.isinf(z) & (name in (*CIRCULAR, "exp")))
            found, wanted = (np.where(is_open, abs(part(w)), part(w)) for w in (result, exact))
            error = units_wrong(found, wanted)
            worst = error.argmax()
            assert error[worst] <= 8, (name, z[worst], result[worst], exact[worst])


@every_precision
def test_complex_functions_that_keep_digits_near_zero(dtype):
    mpmath, random = need_module("mpmath"), np.random.default_rng(0)
    z = as_complex(*(random.normal(size=(2, 200)) * 2 ** random.uniform(-40, 2, 200)).astype(dtype))
    references = {"expm1": mpmath.expm1, "log1p": mpmath.log1p, "exp2": lambda w: 2**w}
    for name, result in compiled_complex(references, z):
        with mpmath.workdps(40):
            exact = [complex(references[name](mpmath.mpc(w))) for w in z.tolist()]
        np.testing.assert_allclose(result, exact, 6 * np.finfo(dtype).eps, err_msg=name)


@pytest.mark.parametrize(
    "name",
    [
        *("less", "less_equal", "greater", "greater_equal", "maximum", "minimum", "fmax", "fmin"),
        *("logical_and", "logical_or", "logical_xor", "logical_not", "rint"),
    ],
)
def test_complex_order_and_truth(name):
    ufunc, values = getattr(np, name), np.array([0, 1.5, -2.5, np.inf, np.nan])
    grids = [grid.ravel() for grid in np.meshgrid(*[values] * (2 * ufunc.nin))]
    expected = ufunc(*map(as_complex, grids[::2], grids[1::2]))

    def part_of(part, *reals):
        return COMPLEX[name](*zip(reals[::2], reals[1::2], strict=True))[part]

    parts = [expected] if expected.dtype == bool else [expected.real, expected.imag]
    for part, wanted in enumerate(parts):
        np.testing.assert_array_equal(interpreted(functools.partial(part_of, part), *grids), wanted)
