"""The error function and its complement, for float32 and float64."""

from __future__ import annotations

from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Expr, minimum, multiply_add, where
from lanewise.kernel import fits
from lanewise.kernel.elementary import exp_of_negative, polynomial, signed_like, split_exp
from lanewise.kernel.exact import exact_product

# From these sizes up, erf rounds to 1, and erfc to 0.
_ERF_LIMIT = {DType.float32: 4, DType.float64: 6}
_ERFC_LIMIT = {DType.float32: 10.25, DType.float64: 27.5}


def erf(x: Expr) -> Expr:
    """Computed as -expm1(log(erfc |x|)). That logarithm is so smooth that one polynomial fits."""
    size = minimum(_ERF_LIMIT[x.dtype], abs(x))
    exponent = multiply_add(size, polynomial(size, fits.ERF[x.dtype]), size)
    power, excess = split_exp(exponent, rate=-1)
    return signed_like(x, multiply_add(power, excess, 1 - power))


def erfc(x: Expr, is_fused: bool) -> Expr:
    """exp(-x**2) / (1 + 2 |x|), times a factor that stays between 1 and 1.3."""
    size = minimum(_ERFC_LIMIT[x.dtype], abs(x))
    ratio = size / (size + 3)
    excess = ratio * polynomial(ratio - 0.5, fits.ERFC[x.dtype])
    gaussian = exp_of_negative(*exact_product(size, -size, is_fused))
    tail = multiply_add(gaussian, excess, gaussian) / multiply_add(size, 2, 1)
    return where(x < 0, 2 - tail, tail)
