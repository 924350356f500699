"""Complex functions at the ends of the range, on the unit circle, and at the special values."""

import itertools

import numpy as np
import pytest

import lanewise as lw

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SPECIAL = [0.0, -0.0, 1.0, -2.0, np.inf, -np.inf, np.nan]
every_complex = pytest.mark.parametrize("dtype", ["complex64", "complex128"])


def grid(parts, dtype):
    return np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)


def extremes(dtype):
    info = np.finfo(dtype)
    root = float(np.sqrt(info.max))
    sizes = [info.smallest_subnormal * 3, info.tiny * 1.5, 1 / root, 0.3, 0.43 * root, 1.03 * root]
    return grid([0, 1, *sizes, -0.6, info.max * 0.9, -info.max * 0.7], dtype)


def assert_accurate(ufunc, device, *operands, by_part=True, units=8):
    """Against NumPy in a wider type, wherever the result is finite in the narrow one."""
    info = np.finfo(operands[0].dtype)
    wide = np.complex128 if info.bits == 32 else np.clongdouble
    if np.finfo(wide).maxexp == info.maxexp:
        pytest.skip("long double is no wider than double")
    operands = [np.ascontiguousarray(operand) for operand in np.broadcast_arrays(*operands)]
    result, exact = lw.jit(ufunc)(*operands), ufunc(*(x.astype(wide) for x in operands))
    kept = np.maximum(abs(exact.real), abs(exact.imag)) < info.max * 0.999
    floor = info.smallest_subnormal * 2
    if device.kind == "vulkan":  # It may flush subnormals.
        floor = info.tiny
        for part in (part for operand in operands for part in (operand.real, operand.imag)):
            kept &= (part == 0) | (abs(part) >= info.tiny * 16)
    for part in (np.real, np.imag):
        bound = units * info.eps * abs(part(exact) if by_part else exact) + floor
        is_wrong = kept & ~(abs(part(result) - part(exact)) <= bound)
        assert not is_wrong.any(), [x[is_wrong][:4] for x in (*operands, result, exact)]


@every_complex
def test_the_ends_of_the_range(each_device, dtype):
    z = extremes(dtype)
    for ufunc in (np.abs, np.sqrt):
        assert_accurate(ufunc, each_device, z)
    for ufunc in (np.reciprocal, np.square, np.sign):
        assert_accurate(ufunc, each_device, z, by_part=False)
    for ufunc in (np.multiply, np.divide):
        assert_accurate(ufunc, each_device, z[:, None], z, by_part=False)


@every_complex
def test_exp_near_overflow(each_device, dtype):
    info = np.finfo(dtype)
    limit = np.log(info.max)
    re = np.array([limit + 0.28, limit + 5, 1.9 * limit, 2.1 * limit, -limit - 3, 0.5])
    im = np.array([0, 0.8, -2.4, np.pi / 2, 1e-3, info.tiny, info.smallest_subnormal])
    assert_accurate(np.exp, each_device, (re[:, None] + 1j * im).astype(dtype))


@every_complex
def test_log(each_device, dtype):
    angles = np.concatenate([np.linspace(0, 7, 500), np.logspace(-12, 0, 50)])
    circles = np.exp(1j * angles) * np.array([[1], [1 + 1e-6], [0.999], [0.71], [1.9]])
    z = np.concatenate([extremes(dtype), circles.ravel().astype(dtype)])
    if dtype == "complex128":  # Long double has too few digits to judge the unit circle.
        np.testing.assert_allclose(lw.jit(np.log)(z).real, np.log(z).real, 4e-15, 1e-320)
    else:
        assert_accurate(np.log, each_device, z)


@every_complex
def test_powers(each_device, dtype):
    z, whole = grid([0, 1, -1, 2, -3], dtype)[1:, None], np.arange(9).astype(dtype)
    z, whole = (array.copy() for array in np.broadcast_arrays(z, whole))
    np.testing.assert_array_equal(lw.jit(np.power)(z, whole), z**whole)
    exponents = np.array([-2, -1, 1, 2, 3, 0.25, -0.5, 0.3 + 0.1j], dtype)
    units = 4 * np.log(np.finfo(dtype).max)  # The exponent's rounding grows with the logarithm.
    assert_accurate(
        np.power, each_device, extremes(dtype)[1:, None], exponents, by_part=False, units=units
    )


@every_complex
@pytest.mark.parametrize(
    "ufunc", [np.sqrt, np.reciprocal, np.sign, np.multiply, np.divide, np.exp, np.log, np.angle]
)
def test_special_values(each_device, ufunc, dtype):
    z = grid(SPECIAL, dtype)
    z = z[z != 0] if ufunc is np.reciprocal else z  # NumPy's versions disagree on this one.
    operands = [z.repeat(len(z)), np.tile(z, len(z))] if getattr(ufunc, "nin", 1) == 2 else [z]
    result, expected = lw.jit(ufunc)(*operands), ufunc(*operands)
    # C leaves some signs open where an operand has no angle.
    has_signs = np.isfinite(operands[0].imag) | (ufunc not in (np.exp, np.sqrt))
    for part in (np.real, np.imag):
        np.testing.assert_allclose(abs(part(result)), abs(part(expected)), 1e-6)
        differs = np.signbit(part(result)) != np.signbit(part(expected))
        is_wrong = differs & has_signs & ~np.isnan(part(expected))
        assert not is_wrong.any(), [x[is_wrong] for x in (*operands, result, expected)]
