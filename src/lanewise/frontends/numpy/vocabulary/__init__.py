"""What NumPy's functions, methods and operators do to traced arrays.

A *handler* takes the arguments of the NumPy function that it stands for. If it raises `TypeError`
or `UntraceableError`, NumPy runs the call instead, and so gives its own result or its own error.
"""

# Importing each module registers its handlers, or adds its members to `TracedArray`.
from lanewise.frontends.numpy.vocabulary import (  # noqa: F401
    arithmetic,
    assignment,
    attributes,
    creation,
    elementwise,
    indexing,
    joining,
    linear_algebra,
    operators,
    ordering,
    protocols,
    reductions,
    scans,
    shapes,
)
