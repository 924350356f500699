"""Fourier transforms. This module can stand in for `numpy.fft`, and is a `scipy.fft` backend."""

from numpy.fft import fftfreq, fftshift, ifftshift, rfftfreq

from lanewise.api import scipy_backend as _scipy
from lanewise.api.fourier import (
    dft,
    fft,
    fft2,
    fftn,
    hfft,
    ifft,
    ifft2,
    ifftn,
    ihfft,
    irfft,
    irfft2,
    irfftn,
    rfft,
    rfft2,
    rfftn,
)
from lanewise.api.spectrogram import istft, stft

__all__ = [
    "dft", "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn",
    "ifftshift", "ihfft", "irfft", "irfft2", "irfftn", "istft", "rfft", "rfft2", "rfftfreq",
    "rfftn", "stft",
]  # fmt: skip

__ua_domain__, __ua_function__ = _scipy.DOMAIN, _scipy.answer
