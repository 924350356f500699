"""How many threads this process should use, and how much cache each has."""

import functools
import math
import operator
import os
from pathlib import Path, PurePosixPath

MOST_THREADS = 1024


def default_threads() -> int:
    """`LANEWISE_NUM_THREADS`, or else the cores that affinity and container quotas leave us.

    Dask, joblib and torchrun give each worker process its share in `OMP_NUM_THREADS`.
    """
    if text := os.environ.get("LANEWISE_NUM_THREADS", "").strip():
        if not text.isdecimal():
            raise ValueError(f"LANEWISE_NUM_THREADS is {text!r}, but must be a whole number")
        return checked_threads(int(text), "LANEWISE_NUM_THREADS")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    share = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    most = int(share) if share.isdecimal() and int(share) else MOST_THREADS
    return math.ceil(min(cores or 1, cpu_quota(), most, MOST_THREADS))


def checked_threads(count: int, argument: str) -> int:
    if isinstance(count, bool) or not hasattr(count, "__index__"):
        raise TypeError(f"{argument} is {count!r}, but must be an integer")
    if not 1 <= count <= MOST_THREADS:
        raise ValueError(f"{argument} is {count}, but must be from 1 to {MOST_THREADS}")
    return operator.index(count)


def cpu_quota(root: Path = Path("/")) -> float:
    """The tightest limit, in cores, of this process's control groups and their parents."""
    mount, limits = root / "sys/fs/cgroup", [math.inf]
    groups = [line.split(":", 2) for line in _read(root / "proc/self/cgroup").splitlines()]
    for _, controllers, group in groups:
        if controllers and "cpu" not in controllers.split(","):
            continue
        # In a container the group's path may not exist, and the limit is then at the top.
        path = PurePosixPath(group.lstrip("/"))
        for folder in (path, *path.parents):
            if controllers:
                files = [
                    mount / "cpu" / folder / f"cpu.cfs_{name}_us" for name in ("quota", "period")
                ]
            else:
                files = [mount / folder / "cpu.max"]
            match " ".join(map(_read, files)).split():
                case [quota, period] if quota.isdecimal():
                    limits.append(int(quota) / int(period))
    return min(limits)


@functools.cache
def cache_bytes() -> int:
    """Of a core's second cache. Where the system does not say, a size that most cores have."""
    size = _read(Path("/sys/devices/system/cpu/cpu0/cache/index2/size")).strip()
    return int(size[:-1]) << 10 if size.endswith("K") else 512 << 10


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
