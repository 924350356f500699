"""What a caller passes: the arguments, the results, the shapes that depend on data, the sizes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.driver.executables.bounds import Bounds
from lanewise.driver.signature import Signature
from lanewise.ir.dtypes import INDEX, as_dtype
from lanewise.ir.expressions import Expr, constant
from lanewise.ir.memory import Buffer
from lanewise.ir.sizes import Atom, Shape, Size, symbols_of
from lanewise.runtime.executable import Executable, Result


class CParameter(NamedTuple):
    name: str
    shape: Shape
    dtype: np.dtype[Any]


class Limit(NamedTuple):
    """A call is refused if a size is above its limit, before arithmetic on it can wrap around."""

    size: Size
    most: int
    message: str


class Export(NamedTuple):
    """An executable, with what only its front end knows."""

    name: str
    executable: Executable
    arguments: Sequence[CParameter]
    result_names: Sequence[str]
    limits: Sequence[Limit] = ()
    size_nodes: Mapping[Atom, str] = {}  # The node that sets each size that depends on data.
    # Assumptions with this message only prevent overflow, so they are far too loose to be bounds.
    overflow_message: str = ""


class COutput(NamedTuple):
    result: Result
    buffer: Buffer  # If the shape depends on data, this has the largest that it can be.
    shape: Buffer | None  # The real shape then goes here.


class CInterface:
    def __init__(self, export: Export) -> None:
        executable = export.executable
        self.bounds = Bounds(executable, export.name, export.size_nodes, export.overflow_message)
        self.arguments = [self._buffer(parameter) for parameter in export.arguments]
        self.outputs = []
        for name, result in zip(export.result_names, executable.results, strict=True):
            buffer = self._buffer(CParameter(name, result.shape, result.dtype))
            is_known = symbols_of(result.shape).issubset(executable.symbols)
            shape = None if is_known else Buffer(f"{name}_shape", INDEX, [len(result.shape)])
            self.outputs.append(COutput(result, buffer, shape))
        results = [output.buffer for output in self.outputs]
        results += [output.shape for output in self.outputs if output.shape is not None]
        changed = [self.arguments[number] for number in executable.changed]
        self.signature = Signature(
            (*self.arguments, *results),
            tuple(self.bounds.given.values()),
            frozenset([*changed, *results]),
        )

    def _buffer(self, parameter: CParameter) -> Buffer:
        """A complex array has a last axis of 2."""
        shape: list[Expr] = [self.bounds.most(size) for size in parameter.shape]
        if parameter.dtype.kind != "c":
            return Buffer(parameter.name, as_dtype(parameter.dtype), shape)
        part = as_dtype(np.finfo(parameter.dtype).dtype)
        return Buffer(parameter.name, part, [*shape, constant(2)])
