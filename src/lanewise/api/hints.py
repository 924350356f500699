"""Types that tell a checker that an operator gives the kind of array that it was given."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Never, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lanewise.runtime.devices import Array


class _Tensor(Protocol):
    def requires_grad_(self) -> Any: ...


class _Dask(Protocol):
    def __dask_graph__(self) -> Any: ...


class _Standard(Protocol):
    """NumPy's arrays, and JAX's."""

    def __array_namespace__(self) -> Any: ...


class _Pandas(Protocol):
    def to_numpy(self) -> Any: ...


# What becomes a NumPy array.
Plain: TypeAlias = _Standard | _Pandas | Sequence[Any] | np.generic | complex

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    # No array is of Never, so a NumPy array, whose dtype may change, takes the default.
    Same = TypeVar("Same", bound=_Tensor | _Dask | Array | NDArray[Never], default=NDArray[Any])
else:  # A default needs Python 3.13.
    from typing import TypeVar

    Same = TypeVar("Same")
