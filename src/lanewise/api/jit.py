"""`lw.jit`, whose traced arrays take NumPy's Fourier transforms to be lanewise's."""

from __future__ import annotations

from lanewise.api import fourier
from lanewise.frontends.numpy.constants import constant
from lanewise.frontends.numpy.jitted import Jitted, jit
from lanewise.frontends.numpy.vocabulary.registry import handles

__all__ = ["Jitted", "constant", "jit"]

for _name in ("fft", "ifft", "rfft", "irfft"):
    for _suffix in ("", "2", "n"):
        handles(f"fft.{_name}{_suffix}")(getattr(fourier, _name + _suffix))
for _name in ("hfft", "ihfft"):
    handles(f"fft.{_name}")(getattr(fourier, _name))
