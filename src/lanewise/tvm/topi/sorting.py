"""The sorting operators of `tvm.topi`."""

from __future__ import annotations

import operator
from typing import Any

from lanewise import te
from lanewise.ir.dtypes import as_dtype
from lanewise.ir.errors import ArgumentError, ProgramError
from lanewise.ops.ordering.operator import Order
from lanewise.ops.stages import as_stages
from lanewise.te.broadcasting import resolve_axes

RETURNED = {"both": ("sorted", "indices"), "values": ("sorted",), "indices": ("indices",)}


def _order(data: te.Tensor, axis: int, is_ascend: Any, **options: Any) -> Order:
    return Order(resolve_axes(axis, data.ndim)[0], not is_ascend, **options)


def sort(data: te.Tensor, axis: int = -1, is_ascend: Any = 1) -> te.Tensor:
    """Unlike `lanewise.sort`, it keeps the two zeros in their stable order."""
    return as_stages(_order(data, axis, is_ascend, stable=True), [data], "sort")[0]


def argsort(
    data: te.Tensor,
    valid_count: te.Tensor | None = None,
    axis: int = -1,
    is_ascend: Any = 1,
    dtype: str = "float32",
) -> te.Tensor:
    order = _order(data, axis, is_ascend, outputs=("indices",), index_dtype=as_dtype(dtype))
    if valid_count is None:
        return as_stages(order, [data], "sort")[0]
    if not valid_count.dtype.is_integer:
        raise ProgramError(f"valid_count is {valid_count}, but must hold integers")
    return as_stages(order._replace(sources=("x", "counts")), [data, valid_count], "sort")[0]


def topk(
    data: te.Tensor,
    k: Any = 1,
    axis: int = -1,
    ret_type: str = "both",
    is_ascend: Any = False,
    dtype: str = "int64",
) -> Any:
    if ret_type not in RETURNED:
        raise ArgumentError(f"ret_type is {ret_type!r}, but must be one of {', '.join(RETURNED)}")
    kept = operator.index(k) if k >= 1 else None
    order = _order(
        data,
        axis,
        is_ascend,
        outputs=RETURNED[ret_type],
        kept=kept,
        index_dtype=as_dtype(dtype),
        stable=True,
    )
    results = as_stages(order, [data], "sort")
    return results if ret_type == "both" else results[0]


def sort_by_key(
    keys: te.Tensor, values: te.Tensor, axis: int = -1, is_ascend: Any = 1
) -> tuple[te.Tensor, ...]:
    order = _order(keys, axis, is_ascend, sources=("x", "payload"), outputs=("sorted", "carried"))
    if values.ndim != keys.ndim or not all(map(operator.is_, values.sizes, keys.sizes)):
        raise ProgramError(f"{values} must have shape {keys.sizes}")
    return tuple(as_stages(order, [keys, values], "sort"))
