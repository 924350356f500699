"""A spelled-out log-softmax keeps its digits, and what only looks like one keeps its meaning."""

import numpy as np
import pytest

import lanewise as lw
from tests.support.model_text import model_of

X = np.array([[0, -20, -30], [4, 4, 1], [-np.inf, 2, -25]], np.float32)


@pytest.mark.parametrize(
    ("peak", "peak_axis", "total"),
    [("Max", 1, "Sum"), ("Max", 0, "Sum"), ("Mean", 1, "Sum"), ("Max", 1, "Mean")],
)
def test_the_logarithm_of_a_total_weight(peak, peak_axis, total):
    text = f"""(float[n, m] x) => (y) {{
        peak = Reduce{peak}(x, peak_axis)
        gaps = Sub(x, peak)
        weights = Exp(gaps)
        total = Reduce{total}(weights, axis)
        y = Log(total)
    }}"""
    model = model_of(text, peak_axis=np.array([peak_axis]), axis=np.array([1]))
    with np.errstate(invalid="ignore"):
        gaps = X.astype(float) - getattr(np, peak.lower())(X, peak_axis, keepdims=True)
        expected = np.log(getattr(np, total.lower())(np.exp(gaps), 1, keepdims=True))
    is_matched = (peak, peak_axis, total) == ("Max", 1, "Sum")
    np.testing.assert_allclose(lw.compile(model)(X), expected, 1e-3, 0 if is_matched else 1e-6)
