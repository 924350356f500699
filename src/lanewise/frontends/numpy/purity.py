"""Which code may run in a sealed trace: instructions and functions that are known to be harmless.

Harmless code changes nothing but its own locals and traced arrays. It reaches the world only by
loading globals, closures and attributes, and `watching` stands between it and each of those.
"""

from __future__ import annotations

import builtins
import dis
import functools
import itertools
import math
import operator
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from lanewise.ops.quantization import Quantization

# Between them, Python 3.11 and later have these. An instruction that is not here proves nothing.
_INSTRUCTIONS = frozenset(
    [
        "RESUME",
        "NOP",
        "CACHE",
        "EXTENDED_ARG",
        "POP_TOP",
        "PUSH_NULL",
        "COPY",
        "SWAP",
        "NOT_TAKEN",
        "LOAD_CONST",
        "LOAD_SMALL_INT",
        "LOAD_COMMON_CONSTANT",
        "LOAD_ASSERTION_ERROR",
        "LOAD_FAST",
        "LOAD_FAST_CHECK",
        "LOAD_FAST_AND_CLEAR",
        "LOAD_FAST_LOAD_FAST",
        "LOAD_FAST_BORROW",
        "LOAD_FAST_BORROW_LOAD_FAST_BORROW",
        "STORE_FAST",
        "STORE_FAST_LOAD_FAST",
        "STORE_FAST_STORE_FAST",
        "DELETE_FAST",
        "LOAD_GLOBAL",
        "LOAD_DEREF",
        "STORE_DEREF",
        "LOAD_CLOSURE",
        "MAKE_CELL",
        "COPY_FREE_VARS",
        "LOAD_ATTR",
        "LOAD_METHOD",
        "STORE_ATTR",
        "BINARY_SUBSCR",
        "BINARY_SLICE",
        "STORE_SUBSCR",
        "STORE_SLICE",
        "DELETE_SUBSCR",
        "PRECALL",
        "CALL",
        "CALL_KW",
        "KW_NAMES",
        "CALL_FUNCTION_EX",
        "CALL_INTRINSIC_1",
        "MAKE_FUNCTION",
        "SET_FUNCTION_ATTRIBUTE",
        "RETURN_VALUE",
        "RETURN_CONST",
        "RETURN_GENERATOR",
        "YIELD_VALUE",
        "BINARY_OP",
        "UNARY_POSITIVE",
        "UNARY_NEGATIVE",
        "UNARY_NOT",
        "UNARY_INVERT",
        "TO_BOOL",
        "COMPARE_OP",
        "IS_OP",
        "CONTAINS_OP",
        "BUILD_TUPLE",
        "BUILD_LIST",
        "BUILD_SET",
        "BUILD_MAP",
        "BUILD_CONST_KEY_MAP",
        "BUILD_SLICE",
        "BUILD_STRING",
        "LIST_APPEND",
        "LIST_EXTEND",
        "LIST_TO_TUPLE",
        "SET_ADD",
        "SET_UPDATE",
        "MAP_ADD",
        "DICT_MERGE",
        "DICT_UPDATE",
        "UNPACK_SEQUENCE",
        "UNPACK_EX",
        "FORMAT_VALUE",
        "FORMAT_SIMPLE",
        "FORMAT_WITH_SPEC",
        "CONVERT_VALUE",
        "GET_ITER",
        "FOR_ITER",
        "END_FOR",
        "POP_ITER",
        "JUMP_FORWARD",
        "JUMP_BACKWARD",
        "JUMP_BACKWARD_NO_INTERRUPT",
        "JUMP_IF_FALSE_OR_POP",
        "JUMP_IF_TRUE_OR_POP",
        "POP_JUMP_IF_FALSE",
        "POP_JUMP_IF_TRUE",
        "POP_JUMP_IF_NONE",
        "POP_JUMP_IF_NOT_NONE",
        "POP_JUMP_FORWARD_IF_FALSE",
        "POP_JUMP_FORWARD_IF_TRUE",
        "POP_JUMP_FORWARD_IF_NONE",
        "POP_JUMP_FORWARD_IF_NOT_NONE",
        "POP_JUMP_BACKWARD_IF_FALSE",
        "POP_JUMP_BACKWARD_IF_TRUE",
        "POP_JUMP_BACKWARD_IF_NONE",
        "POP_JUMP_BACKWARD_IF_NOT_NONE",
        "RAISE_VARARGS",
        "RERAISE",
        "BEFORE_WITH",
        "LOAD_SPECIAL",
        "PUSH_EXC_INFO",
        "WITH_EXCEPT_START",
        "POP_EXCEPT",
    ]
)
# These lead from any value to frames, classes or globals.
_ESCAPES = ("__", "gi_", "cr_", "ag_", "f_back", "tb_")

_BUILTINS = """
    abs all any bool complex dict divmod enumerate filter float frozenset int iter len list map max min
    next pow range reversed round set slice sorted str sum tuple zip
"""
_OPERATORS = "add sub mul truediv floordiv mod pow matmul neg index lt le gt ge eq ne itemgetter"
_ITERTOOLS = "accumulate chain combinations islice pairwise permutations product repeat"
_NUMPY_CLASSES = (
    "ndarray dtype finfo iinfo ndindex generic number integer signedinteger floating inexact"
)
# Functions of NumPy's that take no array through `__array_function__`, and have no effect.
_NUMPY_FUNCTIONS = """
    bartlett blackman hamming hanning kaiser indices tril_indices triu_indices diag_indices isscalar
    issubdtype isdtype promote_types broadcast_shapes iterable errstate
"""
_HARMLESS = {
    id(value): value
    for value in (
        *(getattr(builtins, name) for name in _BUILTINS.split()),
        *(getattr(operator, name) for name in _OPERATORS.split()),
        *(getattr(itertools, name) for name in _ITERTOOLS.split()),
        *(getattr(np, name) for name in _NUMPY_CLASSES.split()),
        *filter(callable, (getattr(math, name) for name in dir(math) if name[0] != "_")),
        *np.sctypeDict.values(),
        functools.reduce,
        Quantization,
    )
}
_NUMPY = {id(getattr(np, name)) for name in _NUMPY_FUNCTIONS.split()}
_NUMPY |= {id(np.fft.fftfreq), id(np.fft.rfftfreq)}
_ARRAY_FUNCTION = type(np.sum)


def is_harmless(value: Any) -> bool:
    """Whether sealed code may hold it as it is: it never changes, and calling it changes nothing."""
    kind = type(value)
    if kind is np.ufunc:
        modules = np, sys.modules.get("scipy.special")
        return any(getattr(module, value.__name__, None) is value for module in modules)
    if kind is FunctionType:
        return is_operator(value) and value.__name__ != "sample"
    if kind is type:
        is_error = issubclass(value, Exception) and value.__module__ == "builtins"
        if is_error or (issubclass(value, np.generic) and value.__module__ == "ml_dtypes"):
            return True
    is_torch_dtype = kind.__module__ == "torch" and kind.__name__ == "dtype"
    return id(value) in _HARMLESS or is_torch_dtype or value is None or value is ...


def is_operator(function: FunctionType) -> bool:
    """Whether it is one of lanewise's public operators."""
    home = str(function.__globals__.get("__name__"))
    if home.startswith("lanewise.nn"):
        return True
    exported = (
        "softmax",
        "ordering",
        "fourier",
        "spectrogram",
        "quantization",
        "detection",
        "sampling",
    )
    return home.removeprefix("lanewise.api.") in exported and not function.__name__.startswith("_")


def is_numpy_function(value: Any) -> bool:
    """Whether it is a function of NumPy's whose only effects are on the arrays that it is given."""
    if type(value) is _ARRAY_FUNCTION:
        name = value.__name__
        return not name.startswith(("save", "array2string", "array_repr", "array_str"))
    return id(value) in _NUMPY


class Verdict(NamedTuple):
    objection: str  # Why the code is not harmless, or nothing.
    tests_identity: bool  # It uses `is` on something other than a constant.


@functools.lru_cache(4096)
def examine(code: CodeType) -> Verdict:
    objections, tests_identity = [], False
    for owner, previous, step, following in _instructions(code):
        name = step.opname
        tests_identity |= name == "IS_OP" and previous.opname != "LOAD_CONST"
        if name not in _INSTRUCTIONS:
            objections.append(f"it uses the instruction {name}")
        elif name.endswith(("_ATTR", "_METHOD")) and step.argval.startswith(_ESCAPES):
            objections.append(f"it uses the attribute {step.argval}")
        elif name == "STORE_DEREF" and step.argval in code.co_freevars:
            objections.append(f"it assigns to {step.argval}, which belongs to another function")
        elif name == "PUSH_EXC_INFO" and following.opname != "WITH_EXCEPT_START":
            objections.append(f"{owner.co_name} catches exceptions")
    return Verdict(objections[0] if objections else "", tests_identity)


def _instructions(code: CodeType) -> Iterator[tuple[CodeType, Any, Any, Any]]:
    """Each with the code that it is in and its two neighbours, through nested functions too."""
    steps = list(dis.get_instructions(code))
    for position, step in enumerate(steps):
        yield code, steps[position - 1], step, steps[(position + 1) % len(steps)]
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def could_tell_stand_ins(function: Any, has_tensors: bool) -> bool:
    """Whether unsealed code may test an array in a way that a traced one would answer wrongly.

    It looks at the function, and at the functions and methods that its names lead to.
    """
    telling = {"type", "id", "memoryview", *(["isinstance", "is_tensor"] if has_tensors else [])}
    waiting, seen, names = list(function), set[int](), set[str]()
    classes = [type(value) for value in function]
    while waiting:
        value = waiting.pop()
        value = (
            getattr(value, "__func__", None) or getattr(value, "__wrapped__", value)
            if callable(value)
            else None
        )
        if type(value) is not FunctionType or id(value) in seen:
            continue
        if str(value.__globals__.get("__name__")).partition(".")[0] in (
            "lanewise",
            "numpy",
            "torch",
        ):
            continue
        seen.add(id(value))
        names = _names(value.__code__)
        if examine(value.__code__).tests_identity or names & telling:
            return True
        waiting += [value.__globals__.get(name) for name in names]
        waiting += [getattr(kind, name, None) for kind in classes for name in names]
        waiting += [cell_contents(cell) for cell in value.__closure__ or ()]
    return False


@functools.lru_cache(4096)
def _names(code: CodeType) -> set[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return {*code.co_names, *(name for nested in inner for name in _names(nested))}


def cell_contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # It has not been assigned yet.
        return None
