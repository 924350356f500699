"""A kernel with the values of its scalar parameters, ready to be given its arrays."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from numpy.typing import NDArray

from lanewise.codegen.targets import Target
from lanewise.ir.expressions import Var
from lanewise.ir.sizes import Size
from lanewise.ir.statements import Function
from lanewise.runtime.entry import SMALL_BYTES as SMALL_BYTES
from lanewise.runtime.entry import Span
from lanewise.runtime.gpu.backend import Driver
from lanewise.runtime.kernels import Kernel, load_kernel
from lanewise.runtime.launch_caches import launch_caches

if TYPE_CHECKING:
    from lanewise.runtime.gpu.functions import DeviceFunction
    from lanewise.runtime.gpu.replay import LaunchReplay

MOST_TABLE_BYTES = 128 << 20

_device_tables: weakref.WeakKeyDictionary[object, dict[Driver, list[Any]]] = (
    weakref.WeakKeyDictionary()
)
_table_bytes: weakref.WeakKeyDictionary[object, int] = weakref.WeakKeyDictionary()


class Recipe(Protocol):
    """A value that says all there is to know about a kernel. Its `repr` keys the cache."""

    @property
    def plan(self) -> object:
        """The algorithm, as `explain` prints it."""

    def trace(self, target: Target) -> Function: ...

    def __hash__(self) -> int: ...


class HasTables(Protocol):
    arrays: tuple[NDArray[Any], ...]


class Bound(NamedTuple):
    """Compiled work that waits only for its arrays."""

    function: Callable[..., Any]  # It gives a status, which is 0 or None for success.
    # What a positive status stands for. A function that raises for itself needs none.
    error: Callable[[int], Exception] | None = None


class Launch(NamedTuple):
    recipe: Recipe
    scalars: Mapping[str, Any]  # Sizes and floats, by parameter name. Spare ones are ignored.
    spans: tuple[Span, ...]  # Of its arrays, if they are a user's and so may overlap.
    work: Any  # In bytes, at the width that the kernel computes in.
    tables: HasTables | None = None
    condition: Size = 1  # With open sizes, it runs only where this is positive.
    layer: str = ""  # What a tuning calls it, if it has choices.

    @property
    def identity(self) -> str:
        """Names the kernel. Equality would not: named tuples of two classes may be equal."""
        kind = type(self.recipe)
        return f"{kind.__module__}.{kind.__qualname__} {self.recipe!r}"

    @property
    def constants(self) -> tuple[NDArray[Any], ...]:
        """Arrays that the kernel takes before the call's own."""
        return () if self.tables is None else self.tables.arrays

    def kernel(self, target: Target, imports: Mapping[str, int] | None = None) -> Kernel:
        """With `imports`, the same code is linked anew."""
        kernel = _kernel(self.identity, self.recipe, target)
        return Kernel(kernel.artifact, imports) if imports else kernel

    def bind(
        self, target: Target, imports: Mapping[str, int] | None = None
    ) -> tuple[Kernel, Callable[..., int]]:
        """The kernel, and a native function of the arrays that runs it."""
        kernel, is_large = self.kernel(target, imports), self.work >= SMALL_BYTES
        names = kernel.artifact.parameters[len(self.constants) + len(self.spans) :]
        scalars = [self.scalars[name] for name in names]
        return kernel, kernel.bind(
            self.spans, scalars, releases_gil=is_large, threaded=is_large, tables=self.constants
        )

    def bind_on(self, backend: Driver) -> LaunchReplay:
        """A function of a queue and the arrays."""
        function = _device_function(self.identity, self.recipe, backend)
        names = [name for name in function.program.host.parameters if isinstance(name, Var)]
        tables = []
        if self.tables is not None:
            copies = _device_tables.setdefault(self.tables, {})
            if backend not in copies:
                copies[backend] = [backend.upload_table(table) for table in self.constants]
            tables = copies[backend]
        return function.bind([self.scalars[name.name] for name in names], tables)

    def make_room(self) -> None:
        """Call this before remembering a launch, which keeps its tables alive."""
        if self.tables is not None:
            _table_bytes[self.tables] = sum(table.nbytes for table in self.constants)
            if len(_table_bytes) > 1 and sum(_table_bytes.values()) > MOST_TABLE_BYTES:
                for cache in list(launch_caches):
                    cache.clear()


@functools.lru_cache(1024)
def _kernel(identity: str, recipe: Recipe, target: Target) -> Kernel:
    return load_kernel(identity, target, lambda: recipe.trace(target))


@functools.lru_cache(1024)
def _device_function(identity: str, recipe: Recipe, backend: Driver) -> DeviceFunction:
    from lanewise.runtime.gpu.functions import DeviceFunction

    return DeviceFunction(recipe.trace(backend.target), backend, backend.target)
