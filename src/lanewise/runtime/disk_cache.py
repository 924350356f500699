"""Compiled kernels on disk. Whatever goes wrong here only costs a compilation.

A file is a SHA-256 of its key and contents, then the contents. It holds code that will run, so
only a folder that nobody else can write is used.
"""

from __future__ import annotations

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

LIMIT_BYTES = 128 << 20
_SUFFIX = ".kernel"


class DiskCache:
    def __init__(self, folder: Path, limit: int = LIMIT_BYTES) -> None:
        self.folder, self.limit = folder, limit
        self._room = 0  # How much may be written before the folder is measured again.

    @classmethod
    def default(cls) -> DiskCache:
        import platformdirs

        root = os.environ.get("LANEWISE_CACHE_DIR") or platformdirs.user_cache_dir("lanewise")
        return cls(Path(os.path.abspath(os.path.expanduser(root))) / "kernels")

    def is_private(self) -> bool:
        try:
            status = self.folder.stat()
        except OSError:
            return False
        # Windows has no such bits; there the user's profile is private.
        return os.name == "nt" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)

    def read(self, key: str) -> bytes | None:
        path = self._path(key)
        try:
            data = path.read_bytes() if self.is_private() else b""
        except OSError:
            return None
        if data[:32] != _checksum(key, data[32:]):
            return None
        with suppress(OSError):
            path.touch()  # The least recently used go first.
        return data[32:]

    def write(self, key: str, contents: bytes) -> None:
        with suppress(OSError):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self.is_private():
                return
            # With the same suffix, a file that a crash leaves behind is evicted in its turn.
            descriptor, temporary = tempfile.mkstemp(_SUFFIX, dir=self.folder)
            with open(descriptor, "wb") as file:
                file.write(_checksum(key, contents) + contents)
            os.replace(temporary, self._path(key))
            self._room -= len(contents) + 32
            if self._room < 0:
                self._room = self.limit // 16
                self.shrink(self.limit - self._room)

    def entries(self) -> dict[Path, os.stat_result]:
        found = {}
        for path in self.folder.glob(f"*{_SUFFIX}"):
            with suppress(OSError):  # Another process may have just removed it.
                found[path] = path.stat()
        return found

    def shrink(self, size: int) -> None:
        """Remove the least recently used kernels until the rest fit in `size` bytes."""
        newest_first = sorted(self.entries().items(), key=lambda entry: -entry[1].st_mtime_ns)
        for path, status in newest_first:
            size -= max(status.st_size, 1)
            if size < 0:
                path.unlink(missing_ok=True)

    def _path(self, key: str) -> Path:
        return self.folder / (hashlib.sha256(key.encode()).hexdigest()[:40] + _SUFFIX)


def _checksum(key: str, contents: bytes) -> bytes:
    return hashlib.sha256(key.encode() + contents).digest()
