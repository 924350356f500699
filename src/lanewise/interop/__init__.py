"""Fits the operators to other libraries: Dask graphs and torch gradients."""
