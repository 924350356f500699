"""The limits of a GPU's block of threads. Targets hold them, and load without the IR."""

from typing import NamedTuple


class Group(NamedTuple):
    """What a GPU allows one block."""

    threads: int
    shared_bytes: int
    subgroup: int = 1  # Threads that can exchange values directly.
    arrays: int = 1024  # That one kernel may use.

    @property
    def usual(self) -> int:
        """A good number of threads, which is a power of two."""
        return min(256, 1 << self.threads.bit_length() - 1)
