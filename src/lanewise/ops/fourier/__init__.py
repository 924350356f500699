"""Fourier transforms. Kernels compute a forward complex transform, and reduce the others to it.

A kernel works on a *batch* of transforms at once, which are interleaved in its memory.
"""
