"""The best 100 of five million documents for each of four queries, beside NumPy."""

import numpy as np
from timing import compare

import lanewise as lw

K = 100
random = np.random.default_rng(0)
similarity = random.standard_normal((4, 5_000_000), np.float32)
freshness = random.random(5_000_000, np.float32)
is_visible = random.random(5_000_000) < 0.9


@lw.jit
def best(similarity, freshness, is_visible):
    """The adjusted scores are never stored: top-k computes them as it reads."""
    return lw.topk(np.where(is_visible, similarity + 0.1 * freshness, -np.inf), K)


def best_by_numpy(similarity, freshness, is_visible):
    scores = np.where(is_visible, similarity + 0.1 * freshness, -np.inf)
    found = np.argpartition(scores, -K)[:, -K:]
    found = np.take_along_axis(found, np.argsort(-np.take_along_axis(scores, found, 1)), 1)
    return np.take_along_axis(scores, found, 1), found


inputs = similarity, freshness, is_visible
(scores, documents), (expected_scores, expected) = best(*inputs), best_by_numpy(*inputs)
assert np.allclose(scores, expected_scores)
assert np.array_equal(np.sort(documents), np.sort(expected))
print("the first query's best documents:", documents[0, :5])
compare("retrieval", lambda: best(*inputs), "NumPy", lambda: best_by_numpy(*inputs))
