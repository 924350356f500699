"""What NumPy's functions, methods and operators do to traced arrays.

A *handler* takes the arguments of the NumPy function that it stands for. If it raises `TypeError`
or `UntraceableError`, NumPy runs the call instead, and so gives its own result or its own error.
"""

from lanewise.frontends.numpy.vocabulary import (
    creation,
    elementwise,
    indexing,
    joining,
    linear_algebra,
    operators,
    protocols,
    reductions,
    shapes,
    tensors,
)

__all__ = [
    "creation",
    "elementwise",
    "indexing",
    "joining",
    "linear_algebra",
    "operators",
    "protocols",
    "reductions",
    "shapes",
    "tensors",
]
