"""A softmax in Triton, as a peer: one program for each row."""

from typing import Any

import triton
import triton.language as tl

_LONGEST_BLOCK = 16384


@triton.jit  # type: ignore[untyped-decorator]
def _rows(x, out, length, size: tl.constexpr, fits: tl.constexpr):  # type: ignore[no-untyped-def]
    first, lanes = tl.program_id(0).to(tl.int64) * length, tl.arange(0, size)
    if fits:
        keys = tl.load(x + first + lanes, lanes < length, -float("inf")).to(tl.float32)
        weights = tl.exp(keys - tl.max(keys))
        tl.store(out + first + lanes, weights / tl.sum(weights), lanes < length)
    else:
        peak, total = -float("inf"), 0.0
        for start in range(0, length, size):
            at = start + lanes
            keys = tl.load(x + first + at, at < length, -float("inf")).to(tl.float32)
            raised = tl.maximum(peak, tl.max(keys))
            total = total * tl.exp(peak - raised) + tl.sum(tl.exp(keys - raised))
            peak = raised
        for start in range(0, length, size):
            at = start + lanes
            keys = tl.load(x + first + at, at < length, 0.0).to(tl.float32)
            tl.store(out + first + at, tl.exp(keys - peak) / total, at < length)


def triton_softmax(x: Any) -> Any:
    (rows, length), out = x.shape, x.new_empty(x.shape)
    size = min(triton.next_power_of_2(length), _LONGEST_BLOCK)
    _rows[(rows,)](x, out, length, size, length <= size, num_warps=min(max(size // 512, 1), 16))
    return out
