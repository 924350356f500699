"""The arithmetic that every softmax kernel shares.

A kernel loads *keys*, finds each row's *peak*, sums the *weights* exp(rate * (key - peak)) into
a *total*, and finishes each element with a *factor* made from the two. Subtracting before scaling
is what keeps large inputs and large betas exact. No special value needs a branch: a NaN or +inf
makes its own weight NaN, and with it the total; a row of -inf has a total of 0.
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
    positive = "positive"  # It multiplies the gap from the peak.
    general = "general"  # It is split into three factors, so that nothing overflows.

    @classmethod
    def of(cls, beta: float, kind: Kind) -> Scaling:
        if beta == 1:
            return cls.none
        # A gap that overflows to -inf must still give the right result once it is scaled.
        least = 2.0**-100 if kind is Kind.softmax else 1.0
        return cls.positive if least <= beta <= 2.0**100 else cls.general


def scaling_arguments(
    beta: float, scaling: Scaling, source: DType, compute: DType
) -> dict[str, float]:
    """Values for a `SoftmaxFormula`'s parameters, with `before * after * rate == beta`."""
    before, after, rate = math.copysign(1, beta), 1.0, abs(beta)
    if scaling is Scaling.general:
        reach = compute.exponent_bias * 3 // 4
        power = 2.0 ** min(max(math.frexp(rate)[1] - 1, -reach), reach)
        rate /= power
        if rate < 2.0**-reach:  # Every finite product is far below rounding.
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
    """Only the gaps between 64-bit integers fit a float, not the integers themselves."""
    return source.is_integer and source.bits == 64


class SoftmaxFormula:
    """Made while a kernel is traced, since it adds the parameters that beta needs."""

    def __init__(
        self, kind: Kind, scaling: Scaling, source: DType, compute: DType, bits: int
    ) -> None:
        """`bits` is the width of the result, which says how precise a weight must be."""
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
        """Where a peak starts. It is finite, so that a gap from it is never -inf + inf."""
        return k.constant(self.key_dtype.lowest, self.key_dtype, lanes)

    def key(self, element: k.Expr) -> k.Expr:
        key = element.astype(self.key_dtype)
        if self.scaling is not Scaling.general:
            return key
        if self.key_dtype.is_integer:
            return k.where(self.before < 0, ~key, key)
        return k.where(abs(key) == math.inf, key, key * self.before)

    def weight(self, key: k.Expr, peak: k.Expr) -> k.Expr:
        gap = self._gap(key, peak)
        if self.scaling is Scaling.none:
            return decay(gap, bits=self.bits)
        error = self.error if self.dtype is DType.float32 else None
        return decay(gap, self.binary_rate, error, bits=self.bits)

    def kept(self, key: k.Expr, peak: k.Expr) -> k.Expr:
        """What `finish` needs of an element."""
        if self.kind is Kind.softmax:
            return self.weight(key, peak)
        gap = self._gap(key, peak)
        return gap if self.scaling is Scaling.none else gap * self.rate

    def factor(self, peak: k.Expr, total: k.Expr) -> k.Expr:
        """What `finish` needs of a row. For log-sum-exp it is the result."""
        if self.kind is Kind.softmax:
            return 1 / total
        if self.kind is Kind.log_softmax:
            return k.where(total > 0, log_of_normal(total), math.nan)
        return k.where(total > 0, peak.astype(self.dtype) + log_of_normal(total), total - math.inf)

    def finish(self, kept: k.Expr, factor: k.Expr) -> k.Expr:
        return kept * factor if self.kind is Kind.softmax else kept - factor

    def _gap(self, key: k.Expr, peak: k.Expr) -> k.Expr:
        if self.key_dtype.is_integer:
            gap = 0 - (peak - key).view(DType.uint64).astype(self.dtype)
        elif self.kind is Kind.logsumexp:
            gap = k.where(key == peak, 0, key - peak)  # So that +inf gives +inf.
        else:
            gap = key - peak
        return gap * self.after if self.scaling is Scaling.general else gap
