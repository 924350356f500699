"""The Fourier transform of `tvm.topi`."""

from __future__ import annotations

from lanewise import te
from lanewise.ir.errors import ProgramError
from lanewise.ops.fourier.operator import Transform
from lanewise.ops.stages import as_stages


def dft(re: te.Tensor, im: te.Tensor, inverse: bool = False) -> list[te.Tensor]:
    """Over the last axis. Its tables are constants of the function, so that axis must be too."""
    if not re.ndim:
        raise ProgramError(f"{re} and {im} must have at least one axis")
    operator = Transform("split", re.ndim - 1, None, bool(inverse), power=float(bool(inverse)))
    return as_stages(operator, [re, im], "dft")
