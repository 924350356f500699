"""Elementwise functions on one element, under NumPy's names."""
