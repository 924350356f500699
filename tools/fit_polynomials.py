"""Derives the polynomials of the math functions. It needs mpmath and SciPy.

python tools/fit_polynomials.py > src/lanewise/kernel/fits.py
"""

import textwrap
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np
from scipy.optimize import linprog

mp.mp.dps = 60
POINTS = 240
HEADER = '''"""Minimax polynomials, constant term first. Written by tools/fit_polynomials.py."""

from lanewise.ir.dtypes import DType

Fit = dict[DType, tuple[float, ...]]

# fmt: off'''


class Problem(NamedTuple):
    """`sample` maps a point to the variable, the wanted value, and the weight of an error there."""

    name: str
    meaning: str
    sample: Callable
    single: tuple  # The number of terms, then the ends of the interval.
    double: tuple


def expm1(r):
    return r, (mp.expm1(r) - r) / r**2, r**2 / abs(mp.expm1(r))


def odd(function):
    return lambda x: (x**2, (function(x) - x) / x**3, x**3 / function(x))


def cosine(x):
    return x**2, (mp.cos(x) - 1) / x**2, x**2 / mp.cos(x)


def atanh_tail(s):
    return s**2, (mp.atanh(s) - s - s**3 / 3) / s**5, s**4


def erf(x):
    return x, -mp.log(mp.erfc(x)) / x - 1, x * mp.erfc(x) / mp.erf(x)


def erfc(x):
    ratio, scaled = x / (x + 3), (1 + 2 * x) * mp.erfc(x) * mp.exp(x**2)
    return ratio - 0.5, (scaled - 1) / ratio, ratio / scaled


def erfc_by_ratio(ratio):
    return erfc(3 * ratio / (1 - ratio))


def cbrt(f):
    return f, mp.cbrt(1 + f), 1 / mp.cbrt(1 + f)


PROBLEMS = [
    Problem("EXPM1", "expm1(x) = x + x**2 P(x)", expm1, (5, -0.347, 0.347), (10, -0.347, 0.347)),
    Problem("SIN", "sin(x) = x + x**3 P(x**2)", odd(mp.sin), (3, 0, 0.8), (6, 0, 0.79)),
    Problem("COS", "cos(x) = 1 + x**2 P(x**2)", cosine, (4, 0, 0.8), (7, 0, 0.79)),
    Problem("ASIN", "asin(x) = x + x**3 P(x**2)", odd(mp.asin), (5, 0, 0.5), (12, 0, 0.5)),
    Problem("ATAN", "atan(x) = x + x**3 P(x**2)", odd(mp.atan), (8, 0, 1), (19, 0, 1)),
    Problem("ATANH", "atanh(x) = x + x**3 P(x**2)", odd(mp.atanh), (3, 0, 0.172), (7, 0, 0.172)),
    Problem(
        "ATANH_TAIL",
        "atanh(x) = x + x**3 / 3 + x**5 P(x**2)",
        atanh_tail,
        (3, 0, 0.172),
        (7, 0, 0.172),
    ),
    Problem("ERF", "-log(erfc(x)) = x + x P(x)", erf, (8, 0, 4), (23, 0, 6)),
    Problem(
        "ERFC",
        "(1 + 2 x) exp(x**2) erfc(x) = 1 + u P(u - 1/2), where u = x / (x + 3)",
        erfc_by_ratio,
        (9, 0, 0.775),
        (22, 0, 0.905),
    ),
    Problem("CBRT", "cbrt(1 + x) = P(x)", cbrt, (3, -0.293, 0.415), (6, -0.293, 0.415)),
]


def orthonormal(columns):
    """An orthonormal basis, and the length of what each column adds to those before it."""
    basis, lengths = [], []
    for column in columns:
        rest = without(column, basis)
        lengths.append(mp.sqrt(rest @ rest))
        basis.append(rest / lengths[-1])
    return basis, lengths


def without(vector, basis):
    for direction in basis:
        vector = vector - direction * (direction @ vector)
    return vector


def last_minimax_coordinate(basis, wanted):
    """Least squares leaves a residual so small that a linear program in float64 can finish."""
    residual = without(wanted, basis)
    scale = max(abs(residual))
    matrix, bounds = np.array(basis, float).T, (residual / scale).astype(float)
    slack = -np.ones((POINTS, 1))
    solution = linprog(
        [0] * len(basis) + [1],
        np.block([[matrix, slack], [-matrix, slack]]),
        np.concatenate([bounds, -bounds]),
        bounds=(None, None),
    )
    return basis[-1] @ wanted + scale * solution.x[-2]


def fit(sample, terms, low, high, dtype):
    """Each coefficient is rounded in turn, and the later ones make up for it."""
    places = ((1 - mp.cospi((index + mp.mpf(0.5)) / POINTS)) / 2 for index in range(POINTS))
    variable, value, weight = np.array([sample(low + (high - low) * t) for t in places]).T
    columns = [weight * variable**power for power in reversed(range(terms))]
    (basis, lengths), wanted, coefficients = orthonormal(columns), weight * value, []
    while basis:
        coefficients.append(dtype(last_minimax_coordinate(basis, wanted) / lengths.pop()))
        wanted = wanted - columns.pop() * mp.mpf(float(coefficients[-1]))
        basis.pop()
    return coefficients, float(max(abs(wanted)))


def main():
    print(HEADER)
    for problem in PROBLEMS:
        print(f"\n# {problem.meaning}\n{problem.name}: Fit = {{")
        for dtype, (terms, low, high) in (np.float32, problem.single), (np.float64, problem.double):
            coefficients, error = fit(problem.sample, terms, low, high, dtype)
            print(
                f"    DType.{dtype.__name__}: (  # Relative error {error:.0e} on [{low}, {high}]."
            )
            lines = textwrap.wrap(", ".join(map(str, coefficients)) + ",", 92)
            print(textwrap.indent("\n".join(lines), " " * 8) + "\n    ),")
        print("}")


if __name__ == "__main__":
    main()
