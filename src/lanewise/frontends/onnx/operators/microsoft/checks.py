"""These operators have no schemas in ONNX, so they check their own operands."""

from __future__ import annotations

from lanewise.frontends.models.source import ModelError, UnsupportedError
from lanewise.graph.nodes import Value
from lanewise.graph.types import is_floating


def require_floats(first: Value, *others: Value | None) -> None:
    dtypes = {operand.dtype for operand in (first, *others) if operand is not None}
    if len(dtypes) > 1 or not is_floating(first.dtype):
        raise ModelError(
            f"its inputs must be of one float type, and not {sorted(map(str, dtypes))}"
        )


def require_signed_integers(*operands: Value | None) -> None:
    if any(operand is not None and operand.dtype.kind != "i" for operand in operands):
        raise ModelError("its indices, lengths and masks must be signed integers")


def refuse(**uses: object) -> None:
    """Each keyword is an option that is not supported, and is true if the node uses it."""
    if used := [name for name, is_used in uses.items() if is_used]:
        raise UnsupportedError(f"its use of {' and '.join(used)} is not supported")
