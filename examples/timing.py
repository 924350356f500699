"""Times two ways of doing one job."""

import statistics
import timeit


def compare(job, ours, name, theirs):
    """They take turns, and each gets its median."""
    rounds = [[timeit.timeit(call, number=3) / 3 for call in (ours, theirs)] for _ in range(7)]
    own, other = (1e3 * statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"{job}: lanewise {own:.3g} ms, {name} {other:.3g} ms ({other / own:.1f} times as fast)")
