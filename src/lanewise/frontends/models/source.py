"""What a model's format must offer, for the rest to be written once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from lanewise.ir.errors import Error

if TYPE_CHECKING:  # A saved model runs without these.
    from lanewise.graph.nodes import Value
    from lanewise.ops.quantization import Quantization


class ModelError(Error, ValueError):
    """A model's file is damaged, or breaks a rule of its format."""


class UnsupportedError(Error, NotImplementedError):
    """A model is valid, but needs something that lanewise lacks."""


class MissingFileError(Error, FileNotFoundError):
    """A model's file, or one that it refers to, is not there."""


class UnreadableFileError(Error, OSError):
    """The system refuses to read a model's file, or one that it refers to."""


class UnwritableFileError(Error, OSError):
    """A model cannot be saved under a path."""


class OutOfMemoryError(Error, MemoryError):
    """A call needs more memory than can be had."""


class Port(NamedTuple):
    """An input or output of a model, as its file declares it."""

    name: str
    # An open size is its name, or None if it has none. The shape is None if even the rank is open.
    shape: tuple[int | str | None, ...] | None
    dtype: np.dtype[Any] | None
    quantization: Quantization | None = None


class Source(Protocol):
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    draws_random_numbers: bool

    def translate(
        self, inputs: Mapping[str, Value | NDArray[Any]], entropy: Value | None
    ) -> list[Value]:
        """Adds the model's work to the graph that is being built. An array is a constant.

        `entropy` is two uint64: one that is drawn for the model, and the number of the call.
        """
