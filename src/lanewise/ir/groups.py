"""The limits of a GPU's thread block, in a file apart so that targets load without the IR."""

from typing import NamedTuple


class Group(NamedTuple):
    """What a GPU allows one thread block, which OpenCL calls a work-group."""

    threads: int
    shared_bytes: int
    subgroup: int = 1  # The threads of a warp, which can exchange values without memory.
    arrays: int = 1024  # The most buffers that one kernel may take.

    @property
    def usual(self) -> int:
        """A good number of threads, which is a power of two."""
        return min(256, 1 << self.threads.bit_length() - 1)
