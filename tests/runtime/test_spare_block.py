"""A kernel's very large scratch memory is kept for the next call."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import lanewise as lw
from lanewise import kernel as k


@k.define(x=k.array("int64", "length"), out=k.array("int64", "length"), words="int64")
def through_scratch(x, out, words):
    """The two ends of the scratch memory pass `x` on."""
    scratch = k.allocate(x.dtype, words, "scratch")
    for position in k.loop(x.shape[0]):
        scratch[position], scratch[words - 1 - position] = x[position], x[position]
    for position in k.loop(x.shape[0]):
        out[position] = scratch[position] + scratch[words - 1 - position]


def test_threads_never_share_the_block_or_get_one_too_small():
    kernel = lw.build(through_scratch)

    def call(number):
        x, out = np.full(100_000, number), np.empty(100_000, np.int64)
        megabytes = (40, 1, 200, 33, 300, 90)[number % 6]
        kernel(x, out, megabytes << 17)
        return np.all(out == 2 * number)

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(call, range(120)))
