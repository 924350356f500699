"""The arithmetic that every softmax kernel shares.

A kernel takes four steps for each row:

1. It loads the elements as *keys*: values in the compute dtype, with beta's sign applied.
2. It finds their maximum.
3. It sums the exponentials `exp(rate * (key - maximum))` into a total.
4. It finishes each element with the row's *factor*: `1 / total`, or `log(total)`.

Subtracting before scaling keeps large inputs and large betas exact. No special value needs a
branch: a NaN or +inf makes its exponential NaN, and so the total. A row of -inf has a total of 0.
"""

from __future__ import annotations

import math
from enum import StrEnum

from lanewise import kernel as k
from lanewise.ir.dtypes import DType
from lanewise.kernel.elementary import LOG2_E, decay, log_of_normal
from lanewise.kernel.trace import scalar_parameter


class Kind(StrEnum):
    softmax = "softmax"
    log_softmax = "log_softmax"
    logsumexp = "logsumexp"


class Scaling(StrEnum):
    """How much work beta needs."""

    none = "none"
    positive = "positive"  # It multiplies the difference from the maximum.
    general = "general"  # It is split into three factors, so that nothing overflows.

    @classmethod
    def of(cls, beta: float, kind: Kind) -> Scaling:
        if beta == 1:
            return cls.none
        # A difference that overflows to -inf must still give the right result once it is scaled.
        least = 2.0**-100 if kind is Kind.softmax else 1.0
        return cls.positive if least <= beta <= 2.0**100 else cls.general


def scaling_arguments(
    beta: float, scaling: Scaling, source: DType, compute: DType
) -> dict[str, float]:
    """Values for a `SoftmaxFormula`'s parameters, with `before * after * rate == beta`.

    `before` multiplies a key before the maximum is subtracted, and `after` multiplies the
    difference. `binary_rate` is `rate * log2(e)`, and `error` is what rounding it lost.
    """
    before, after, rate = math.copysign(1, beta), 1.0, abs(beta)
    if scaling is Scaling.general:
        largest_exponent = compute.exponent_bias * 3 // 4
        power = 2.0 ** min(max(math.frexp(rate)[1] - 1, -largest_exponent), largest_exponent)
        rate /= power
        if rate < 2.0**-largest_exponent:  # Every finite product is far below rounding.
            power, rate = 0.0, 1.0
        if power < 1 and not has_integer_keys(source):
            before *= power
        else:
            after = power
    binary_rate = float(compute.numpy.type(rate * LOG2_E))
    error = rate * LOG2_E - binary_rate
    return {
        "before": before,
        "after": after,
        "rate": rate,
        "binary_rate": binary_rate,
        "error": error,
    }


def has_integer_keys(source: DType) -> bool:
    """A float would round 64-bit integers, so they are subtracted first and converted after."""
    return source.is_integer and source.bits == 64


class SoftmaxFormula:
    """Create it while a kernel is traced, since it declares the parameters that beta needs."""

    def __init__(
        self, kind: Kind, scaling: Scaling, source: DType, compute: DType, bits: int
    ) -> None:
        """`bits` is the width of the result, which says how precise an exponential must be."""
        self.kind, self.scaling, self.dtype, self.bits = kind, scaling, compute, bits
        self.key_dtype = source if has_integer_keys(source) else compute
        self.lanes = k.lanes(compute)
        self.keeps_elements = kind is not Kind.logsumexp
        if scaling is not Scaling.none:
            self.rate, self.binary_rate, self.error = (
                scalar_parameter(name, compute) for name in ("rate", "binary_rate", "error")
            )
        if scaling is Scaling.general:
            self.before, self.after = (
                scalar_parameter(name, compute) for name in ("before", "after")
            )

    def lowest(self, lanes: int) -> k.Expr:
        """Where a running maximum starts. It is finite, so `key - maximum` is never -inf + inf."""
        return k.constant(self.key_dtype.lowest, self.key_dtype, lanes)

    def key(self, element: k.Expr) -> k.Expr:
        key = element.astype(self.key_dtype)
        if self.scaling is not Scaling.general:
            return key
        if self.key_dtype.is_integer:
            return k.where(self.before < 0, ~key, key)
        return k.where(abs(key) == math.inf, key, key * self.before)

    def exponential(self, key: k.Expr, maximum: k.Expr) -> k.Expr:
        difference = self._difference(key, maximum)
        if self.scaling is Scaling.none:
            return decay(difference, bits=self.bits)
        error = self.error if self.dtype is DType.float32 else None
        return decay(difference, self.binary_rate, error, bits=self.bits)

    def kept(self, key: k.Expr, maximum: k.Expr) -> k.Expr:
        """What `finish` needs of an element."""
        if self.kind is Kind.softmax:
            return self.exponential(key, maximum)
        difference = self._difference(key, maximum)
        return difference if self.scaling is Scaling.none else difference * self.rate

    def factor(self, maximum: k.Expr, total: k.Expr) -> k.Expr:
        """What `finish` needs of a row. For log-sum-exp it is the result."""
        if self.kind is Kind.softmax:
            return 1 / total
        if self.kind is Kind.log_softmax:
            return k.where(total > 0, log_of_normal(total), math.nan)
        return k.where(
            total > 0, maximum.astype(self.dtype) + log_of_normal(total), total - math.inf
        )

    def finish(self, kept: k.Expr, factor: k.Expr) -> k.Expr:
        return kept * factor if self.kind is Kind.softmax else kept - factor

    def _difference(self, key: k.Expr, maximum: k.Expr) -> k.Expr:
        if self.key_dtype.is_integer:
            difference = 0 - (maximum - key).view(DType.uint64).astype(self.dtype)
        elif self.kind is Kind.logsumexp:
            difference = k.where(key == maximum, 0, key - maximum)  # So that +inf gives +inf.
        else:
            difference = key - maximum
        return difference * self.after if self.scaling is Scaling.general else difference
