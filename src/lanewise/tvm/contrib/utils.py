"""`tvm.contrib.utils`."""

import os
import shutil
import tempfile
import weakref
from pathlib import Path

from lanewise.tvm.aliasing import missing


class TempDirectory:
    """A folder that goes when this object does."""

    def __init__(self) -> None:
        self.temp_dir = tempfile.mkdtemp()
        self.path = Path(self.temp_dir)
        self.remove = weakref.finalize(self, shutil.rmtree, self.temp_dir, ignore_errors=True)

    def relpath(self, name: str) -> str:
        return os.path.join(self.temp_dir, name)

    def listdir(self) -> list[str]:
        return os.listdir(self.temp_dir)

    def __truediv__(self, name: str) -> Path:
        return self.path / name


tempdir = TempDirectory
__getattr__ = missing(__name__)
