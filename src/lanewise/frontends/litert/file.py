"""What a LiteRT file says, as plain Python. Its weights are views of the file's bytes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from lanewise.graph.types import Element

ABSENT = -1  # In place of a tensor's index, for an optional operand that is left out.


class FileQuantization(NamedTuple):
    """How a tensor's integers stand for reals.

    There is one scale, one for each channel of the axis, or one for each block of the last axis.
    """

    scales: NDArray[Any]  # Of float32.
    zero_points: NDArray[Any]  # Of the same shape.
    axis: int = 0
    block_size: int = 0


@dataclass(eq=False)
class FileTensor:
    name: str  # The file's, which may be empty or repeated.
    shape: tuple[int, ...]
    signature: tuple[int, ...]  # The shape, with -1 for each open size.
    type_name: str
    dtype: Element | None  # None for strings, handles and whatever else holds no numbers.
    quantization: FileQuantization | None
    data: NDArray[Any] | None
    is_variable: bool
    key: str = ""  # A name that no other tensor of its subgraph has.

    @property
    def is_quantized(self) -> bool:
        return self.quantization is not None and self.dtype is not None and self.dtype.kind in "iu"


class FileOperator(NamedTuple):
    title: str  # A builtin's name, or a custom operator's own.
    label: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    intermediates: tuple[int, ...]  # Tensors that only say how inner values are quantized.
    options: Mapping[str, Any]  # By the schema's names. A custom operator's bytes are `custom`.

    @property
    def subgraphs(self) -> list[int]:
        return [value for name, value in self.options.items() if name.endswith("subgraph_index")]


class Subgraph(NamedTuple):
    tensors: list[FileTensor]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    operators: list[FileOperator]  # In the order in which they run.


class SignatureDef(NamedTuple):
    """An entry point, with its own names for the tensors of a subgraph."""

    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


class LiteRtFile(NamedTuple):
    subgraphs: list[Subgraph]  # The first is the main one.
    signatures: dict[str, SignatureDef]
