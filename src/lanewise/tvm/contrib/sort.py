"""The packed functions under `tvm.contrib.sort`. Importing `tvm` registers them."""

from typing import Any

from lanewise.api import ordering
from lanewise.runtime.callbacks import register_func
from lanewise.runtime.devices import Array


def argsort_nms(data: Array, sort_num: Array | None, out: Array, axis: int, is_ascend: Any) -> None:
    out.copyfrom(ordering.argsort(data, axis, descending=not is_ascend, valid_count=sort_num))


def argsort(data: Array, out: Array, axis: int, is_ascend: Any) -> None:
    argsort_nms(data, None, out, axis, is_ascend)


def sort(data: Array, out: Array, axis: int, is_ascend: Any) -> None:
    topk(data, out, 0, axis, "values", is_ascend)


def topk(data: Array, *arguments: Any) -> None:
    *outs, k, axis, ret_type, is_ascend = arguments
    both = ordering.topk(data, k if k >= 1 else data.shape[axis], axis, largest=not is_ascend)
    for out, result in zip(
        outs, {"both": both, "values": both[:1], "indices": both[1:]}[ret_type], strict=True
    ):
        out.copyfrom(result)


for function in (argsort_nms, argsort, sort, topk):
    register_func(f"tvm.contrib.sort.{function.__name__}", function, override=True)
