"""The limits on a model's file and its nodes, and the errors that name them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from lanewise.frontends.models.guesses import NeedsValueError
from lanewise.frontends.models.known import KnownTensor
from lanewise.frontends.models.operands import MOST_AXES
from lanewise.frontends.models.source import ModelError, UnsupportedError
from lanewise.frontends.models.wording import suggestion
from lanewise.graph.nodes import Value
from lanewise.ir.errors import ArgumentError, Error
from lanewise.ir.sizes import OpenSizeError
from lanewise.runtime.executable import located

MOST_NODES = 1_000_000
MOST_DEPTH = 64  # Of subgraphs and function calls.
LFS_POINTER = b"version https://git-lfs"
_MOST_LABELS = 5  # In a message, for each operator.

# What translating a node may raise, if the node is at fault.
NODE_FAULTS = (
    Error,
    NeedsValueError,
    ArithmeticError,
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
)


def refuse_lfs_pointer(content: bytes | memoryview) -> None:
    if content[: len(LFS_POINTER)] == LFS_POINTER:
        raise ModelError("the model is a Git LFS pointer: fetch its content with `git lfs pull`")


def checked_result(result: Value) -> Value | KnownTensor:
    """A node's result, as its elements if they are known."""
    if result.ndim > MOST_AXES:
        raise UnsupportedError(f"its result has {result.ndim} axes, and the limit is {MOST_AXES}")
    if any(isinstance(size, int) and size < 0 for size in result.shape):
        raise ModelError(f"its result would have the shape {result.shape}")
    return KnownTensor.behind(result) or result


def error_in_node(error: Exception, title: str, label: str) -> Exception:
    """The error, naming the innermost node. Python's own errors mean that the node is invalid."""
    if isinstance(error, OpenSizeError) or hasattr(error, "node"):
        return error
    if not isinstance(error, Error | NeedsValueError):
        error = ModelError(f"its inputs or attributes are invalid ({error})")
    error.args = (located(f"{title}: {error}", [label]),)
    vars(error)["node"] = label
    return error


def unsupported_operators_error(labels_by_title: Mapping[str, Sequence[str]]) -> UnsupportedError:
    """One message for all the operators that lanewise lacks, with their nodes."""
    lines = ["these operators are not supported:"]
    for title, labels in sorted(labels_by_title.items()):
        shown = ", ".join(map(repr, labels[:_MOST_LABELS]))
        rest = len(labels) - _MOST_LABELS
        lines.append(f"  {title}, in {shown}" + (f" and {rest:,} more" if rest > 0 else ""))
    lines.append(
        "Export the model without them, or stop before them with lw.compile(..., outputs=[...]). "
        "The manual lists the supported operators."
    )
    return UnsupportedError("\n".join(lines))


def unknown_output_error(name: str, values: Iterable[str], declared: Sequence[str]) -> Error:
    """For a name in `outputs=` that is none of the graph's `values`."""
    return ArgumentError(
        f"outputs has {name!r}, but the graph has no such value. "
        f"Its declared outputs are {list(declared)}{suggestion(name, values)}"
    )
