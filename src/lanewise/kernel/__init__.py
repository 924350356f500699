"""The kernel language: Python runs once, as the macro system, and leaves vector code behind."""

from lanewise.ir.expressions import (
    Expr,
    constant,
    maximum,
    minimum,
    multiply_add,
    splat,
    where,
)
from lanewise.ir.functions import ceil, exp, floor, log, popcount, rint, sqrt, trunc
from lanewise.ir.vectors import (
    byte_sums,
    concatenate,
    iota,
    lane,
    lookup,
    mask_bits,
    partition,
    shuffle,
    split,
)
from lanewise.kernel.arrays import Array, allocate, constants
from lanewise.kernel.bits import any_lane, bit_length, count_lanes, lanes_where
from lanewise.kernel.control import (
    Chunk,
    check,
    chunk,
    loop,
    otherwise,
    parallel_loop,
    parallel_ranges,
    partial_loop,
    routine,
    vector_loop,
    when,
    while_loop,
)
from lanewise.kernel.definition import Definition, array, define
from lanewise.kernel.reductions import Sum, across_each, across_lanes, fold, spread, tree
from lanewise.kernel.tiles import to_columns, to_rows, transpose
from lanewise.kernel.trace import Variable, lanes, let
from lanewise.kernel.views import Load, Store

__all__ = [
    "Array", "Chunk", "Definition", "Expr", "Load", "Store", "Sum", "Variable", "across_each",
    "across_lanes", "allocate", "any_lane", "array", "bit_length", "byte_sums", "ceil", "check",
    "chunk", "concatenate", "constant", "constants", "count_lanes", "define", "exp", "floor",
    "fold", "iota", "lane", "lanes", "lanes_where", "let", "log", "lookup", "loop", "mask_bits",
    "maximum", "minimum", "multiply_add", "otherwise", "parallel_loop", "parallel_ranges",
    "partial_loop", "partition", "popcount", "rint", "routine", "shuffle", "splat", "split",
    "spread", "sqrt", "to_columns", "to_rows", "transpose", "tree", "trunc", "vector_loop", "when",
    "where", "while_loop",
]  # fmt: skip
