"""What every operator is, and what it answers with."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from numpy.typing import NDArray

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.expressions import Operand, as_index
from lanewise.ir.statements import Function
from lanewise.ops.geometry import Geometry
from lanewise.runtime.entry import Span
from lanewise.runtime.gpu.backend import Backend
from lanewise.runtime.kernels import Kernel, load_kernel

if TYPE_CHECKING:
    from lanewise.runtime.gpu.functions import DeviceFunction, Run

# Less work than this never wants a second thread. It keeps the GIL too, since taking that back
# could cost far more than the call.
SMALL_BYTES = 96 << 10
FEW_ROWS = 8

_device_tables: weakref.WeakKeyDictionary[object, dict[Backend, list[Any]]] = (
    weakref.WeakKeyDictionary()
)


def streaming(size: Operand) -> k.Expr:
    """About how many nanoseconds a pass over this many bytes takes."""
    return as_index(size) >> 4


def row_ranges(
    rows: k.Expr, cost: Operand, *, shareable: k.Expr
) -> Iterator[tuple[k.Expr, k.Expr]]:
    """Threads take whole rows, unless there are few, and they can share each row instead."""
    return k.parallel_ranges(rows, cost=k.where(shareable & (rows < FEW_ROWS), 0, cost))


def described(plan: Any) -> str:
    """A plan whose first field is its algorithm, with the other fields that are set."""
    chosen = [f"{name}={value}" for name, value in list(plan._asdict().items())[1:] if value]
    return f"{plan.algorithm.name}({', '.join(chosen)}): {plan.algorithm}"


class Recipe(Protocol):
    """A value that says all there is to know about a kernel. Its `repr` keys the cache."""

    @property
    def plan(self) -> object:
        """The algorithm, as `explain` prints it."""

    def trace(self, target: Target) -> Function: ...

    def __hash__(self) -> int: ...


class HasTables(Protocol):
    arrays: tuple[NDArray[Any], ...]


class Launch(NamedTuple):
    recipe: Recipe
    scalars: Mapping[str, int | float]  # By parameter name. Spare ones are ignored.
    spans: tuple[Span, ...]
    work: int  # In bytes, at the width that the kernel computes in.
    tables: HasTables | None = None

    @property
    def identity(self) -> str:
        """Names the kernel. Equality would not: named tuples of two classes may be equal."""
        kind = type(self.recipe)
        return f"{kind.__module__}.{kind.__qualname__} {self.recipe!r}"

    @property
    def constants(self) -> tuple[NDArray[Any], ...]:
        """Arrays that the kernel takes before the call's own."""
        return () if self.tables is None else self.tables.arrays

    def bind(
        self, target: Target, imports: Mapping[str, int] | None = None
    ) -> tuple[Kernel, Callable[..., int]]:
        """The kernel, and a native function of the arrays that runs it."""
        kernel, is_large = _kernel(self.identity, self.recipe, target), self.work >= SMALL_BYTES
        if imports:  # The same code, linked anew.
            kernel = Kernel(kernel.artifact, imports)
        names = kernel.artifact.parameters[len(self.constants) + len(self.spans) :]
        scalars = [self.scalars[name] for name in names]
        return kernel, kernel.bind(
            self.spans, scalars, releases_gil=is_large, threaded=is_large, tables=self.constants
        )

    def bind_on(self, backend: Backend) -> Run:
        """A function of a queue and the arrays."""
        from lanewise.runtime.gpu.functions import uploaded

        function = _device_function(self.identity, self.recipe, backend)
        names = function.program.host.parameters[len(self.constants) + len(self.spans) :]
        tables = []
        if self.tables is not None:
            copies = _device_tables.setdefault(self.tables, {})
            if backend not in copies:
                copies[backend] = [uploaded(backend, each) for each in self.constants]
            tables = copies[backend]
        return function.bind([self.scalars[each.name] for each in names], tables)


class Operator(Protocol):
    """An operator with its options chosen.

    It may also say that it `takes_complex` or `takes_times`, that it `casts_out` as NumPy does, or
    that it never `fuses_loads` or `fuses_stores`.
    """

    def results(self, source: Geometry, /, *others: Geometry) -> list[Geometry]:
        """What to allocate. Raises if the operator cannot take these sources."""

    def launch(self, arrays: Sequence[Geometry], target: Target) -> Launch:
        """The sources, then the results, which may have any strides but are not empty."""


@functools.lru_cache(1024)
def _kernel(identity: str, recipe: Recipe, target: Target) -> Kernel:
    return load_kernel(identity, target, lambda: recipe.trace(target))


@functools.lru_cache(1024)
def _device_function(identity: str, recipe: Recipe, backend: Backend) -> DeviceFunction:
    from lanewise.runtime.gpu.functions import DeviceFunction

    return DeviceFunction(recipe.trace(backend.target), backend, backend.target)
