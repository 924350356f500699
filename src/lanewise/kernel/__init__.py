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
from lanewise.ir.vectors import byte_sums, concatenate, iota, lane, lookup, shuffle, split
from lanewise.kernel.arrays import Array, allocate
from lanewise.kernel.control import (
    Chunk,
    check,
    chunk,
    loop,
    otherwise,
    parallel_loop,
    parallel_ranges,
    partial_loop,
    vector_loop,
    when,
    while_loop,
)
from lanewise.kernel.definition import Definition, array, define
from lanewise.kernel.reductions import Sum, across_each, across_lanes, fold, spread, tree
from lanewise.kernel.tiles import to_columns, to_rows
from lanewise.kernel.trace import Variable, lanes, let
from lanewise.kernel.views import Load, Store

__all__ = [
    "Array", "Chunk", "Definition", "Expr", "Load", "Store", "Sum", "Variable", "across_each",
    "across_lanes", "allocate", "array", "byte_sums", "ceil", "check", "chunk", "concatenate",
    "constant", "define", "exp", "floor", "fold", "iota", "lane", "lanes", "let", "log", "lookup",
    "loop", "maximum", "minimum", "multiply_add", "otherwise", "parallel_loop", "parallel_ranges",
    "partial_loop", "popcount", "rint", "shuffle", "splat", "split", "spread", "sqrt", "to_columns",
    "to_rows", "tree", "trunc", "vector_loop", "when", "where", "while_loop",
]  # fmt: skip
