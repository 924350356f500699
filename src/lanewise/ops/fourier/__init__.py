"""Fourier transforms. There is one, forward and complex; the others are arranged around it."""
