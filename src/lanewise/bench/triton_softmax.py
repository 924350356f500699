"""A softmax in Triton, as a peer: one program for each row."""

from typing import Any

import triton
import triton.language as tl

_LONGEST_BLOCK = 16384


@triton.jit  # type: ignore[untyped-decorator]
def _rows(x, out, length, size: tl.constexpr, fits: tl.constexpr):  # type: ignore[no-untyped-def]
    first, lanes = tl.program_id(0).to(tl.int64) * length, tl.arange(0, size)
    if fits:
        logits = tl.load(x + first + lanes, lanes < length, -float("inf")).to(tl.float32)
        exponentials = tl.exp(logits - tl.max(logits))
        tl.store(out + first + lanes, exponentials / tl.sum(exponentials), lanes < length)
    else:
        maximum, total = -float("inf"), 0.0
        for start in range(0, length, size):
            positions = start + lanes
            logits = tl.load(x + first + positions, positions < length, -float("inf")).to(
                tl.float32
            )
            new_maximum = tl.maximum(maximum, tl.max(logits))
            total = total * tl.exp(maximum - new_maximum) + tl.sum(tl.exp(logits - new_maximum))
            maximum = new_maximum
        for start in range(0, length, size):
            positions = start + lanes
            logits = tl.load(x + first + positions, positions < length, 0.0).to(tl.float32)
            tl.store(out + first + positions, tl.exp(logits - maximum) / total, positions < length)


def triton_softmax(x: Any) -> Any:
    (rows, length), out = x.shape, x.new_empty(x.shape)
    size = min(triton.next_power_of_2(length), _LONGEST_BLOCK)
    _rows[(rows,)](x, out, length, size, length <= size, num_warps=min(max(size // 512, 1), 16))
    return out
