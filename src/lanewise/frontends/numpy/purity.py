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
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from lanewise.ops.quantization import Quantization

# Between them, Python 3.11 and later have these. An instruction that is not here proves nothing.
_INSTRUCTION_NAMES = """
    RESUME NOP CACHE EXTENDED_ARG POP_TOP PUSH_NULL COPY SWAP NOT_TAKEN

    LOAD_CONST LOAD_SMALL_INT LOAD_COMMON_CONSTANT LOAD_ASSERTION_ERROR
    LOAD_FAST LOAD_FAST_CHECK LOAD_FAST_AND_CLEAR LOAD_FAST_LOAD_FAST
    LOAD_FAST_BORROW LOAD_FAST_BORROW_LOAD_FAST_BORROW
    STORE_FAST STORE_FAST_LOAD_FAST STORE_FAST_STORE_FAST DELETE_FAST
    LOAD_GLOBAL LOAD_DEREF STORE_DEREF LOAD_CLOSURE MAKE_CELL COPY_FREE_VARS

    LOAD_ATTR LOAD_METHOD STORE_ATTR BINARY_SUBSCR BINARY_SLICE STORE_SUBSCR STORE_SLICE
    DELETE_SUBSCR

    PRECALL CALL CALL_KW KW_NAMES CALL_FUNCTION_EX CALL_INTRINSIC_1 MAKE_FUNCTION
    SET_FUNCTION_ATTRIBUTE RETURN_VALUE RETURN_CONST RETURN_GENERATOR YIELD_VALUE

    BINARY_OP UNARY_POSITIVE UNARY_NEGATIVE UNARY_NOT UNARY_INVERT TO_BOOL COMPARE_OP IS_OP
    CONTAINS_OP

    BUILD_TUPLE BUILD_LIST BUILD_SET BUILD_MAP BUILD_CONST_KEY_MAP BUILD_SLICE BUILD_STRING
    LIST_APPEND LIST_EXTEND LIST_TO_TUPLE SET_ADD SET_UPDATE MAP_ADD DICT_MERGE DICT_UPDATE
    UNPACK_SEQUENCE UNPACK_EX FORMAT_VALUE FORMAT_SIMPLE FORMAT_WITH_SPEC CONVERT_VALUE

    GET_ITER FOR_ITER END_FOR POP_ITER JUMP_FORWARD JUMP_BACKWARD JUMP_BACKWARD_NO_INTERRUPT
    JUMP_IF_FALSE_OR_POP JUMP_IF_TRUE_OR_POP
    POP_JUMP_IF_FALSE POP_JUMP_IF_TRUE POP_JUMP_IF_NONE POP_JUMP_IF_NOT_NONE
    POP_JUMP_FORWARD_IF_FALSE POP_JUMP_FORWARD_IF_TRUE
    POP_JUMP_FORWARD_IF_NONE POP_JUMP_FORWARD_IF_NOT_NONE
    POP_JUMP_BACKWARD_IF_FALSE POP_JUMP_BACKWARD_IF_TRUE
    POP_JUMP_BACKWARD_IF_NONE POP_JUMP_BACKWARD_IF_NOT_NONE

    RAISE_VARARGS RERAISE BEFORE_WITH LOAD_SPECIAL PUSH_EXC_INFO WITH_EXCEPT_START POP_EXCEPT
"""
_INSTRUCTIONS = frozenset(_INSTRUCTION_NAMES.split())
# These lead from any value to frames, classes or globals.
_ESCAPES = ("__", "gi_", "cr_", "ag_", "f_back", "tb_")
_SAFE_SPECIAL_ATTRIBUTES = ("__array_namespace__",)

_BUILTINS = """
    abs all any bool complex dict divmod enumerate filter float frozenset int iter len list map max
    min next pow range reversed round set slice sorted str sum tuple zip
"""
_OPERATORS = "add sub mul truediv floordiv mod pow matmul neg index lt le gt ge eq ne itemgetter"
_ITERTOOLS = "accumulate chain combinations islice pairwise permutations product repeat"
_NUMPY_CLASSES = """
    ndarray dtype finfo iinfo ndindex generic number integer signedinteger floating inexact
"""
# These take no array through `__array_function__`, and have no effect.
_NUMPY_FUNCTIONS = """
    bartlett blackman hamming hanning kaiser indices tril_indices triu_indices diag_indices isscalar
    issubdtype isdtype promote_types broadcast_shapes iterable errstate
"""
# These write files, or read the print options.
_NUMPY_EFFECTS = ("save", "array2string", "array_repr", "array_str")
_OPERATOR_MODULES = (
    "softmax", "ordering", "fourier", "spectrogram", "quantization", "detection", "sampling",
)  # fmt: skip

_HARMLESS = {
    id(value): value
    for value in (
        None,
        ...,
        *(getattr(builtins, name) for name in _BUILTINS.split()),
        *(getattr(operator, name) for name in _OPERATORS.split()),
        *(getattr(itertools, name) for name in _ITERTOOLS.split()),
        *(getattr(np, name) for name in _NUMPY_CLASSES.split()),
        *filter(callable, (getattr(math, name) for name in dir(math) if name[0] != "_")),
        *(kind for kind in np.sctypeDict.values() if kind is not np.void),  # It tests types.
        functools.reduce,
        Quantization,
    )
}
_NUMPY = {id(getattr(np, name)) for name in _NUMPY_FUNCTIONS.split()}
_NUMPY |= {id(np.fft.fftfreq), id(np.fft.rfftfreq)}
_ARRAY_FUNCTION = type(np.sum)


class Decorated:
    """A callable that sealed code sees as the function that it wraps."""

    function: Callable[..., Any]


class Traceable:
    """A model. Sealed code may call it and its `run`, unless it has effects."""

    has_effects = False


class Harmless(functools.partial[Any]):
    """A function of lanewise's own, which sealed code may call without proof."""


def is_harmless(value: Any) -> bool:
    """Whether sealed code may hold it as it is. It never changes, and changes nothing if called."""
    kind = type(value)
    if id(value) in _HARMLESS or kind is Harmless:
        return True
    if kind is np.ufunc:
        modules = np, sys.modules.get("scipy.special")
        return any(getattr(module, value.__name__, None) is value for module in modules)
    if kind is FunctionType:
        return is_operator(value)
    if kind is type:
        is_error = issubclass(value, Exception) and value.__module__ == "builtins"
        return is_error or (issubclass(value, np.generic) and value.__module__ == "ml_dtypes")
    return kind.__name__ == "dtype" and kind.__module__ == "torch"


def is_operator(function: FunctionType) -> bool:
    """Whether it is one of lanewise's public operators."""
    module = str(function.__globals__.get("__name__"))
    if module == "lanewise.runtime.shortcuts":
        repeated = getattr(function, "__wrapped__", None)
        return type(repeated) is FunctionType and is_operator(repeated)
    if module.startswith("lanewise.nn"):
        return True
    package, _, name = module.rpartition(".")
    return package == "lanewise.api" and name in _OPERATOR_MODULES and function.__name__[0] != "_"


def is_numpy_function(value: Any) -> bool:
    """Whether it is a function of NumPy's whose only effects are on the arrays that it is given."""
    if type(value) is _ARRAY_FUNCTION:
        return not value.__name__.startswith(_NUMPY_EFFECTS)
    return id(value) in _NUMPY


class Purity(NamedTuple):
    objection: str  # Why the code is not harmless, or nothing.
    tests_identity: bool  # It uses `is` on something other than a constant.


@functools.lru_cache(4096)
def examine(code: CodeType) -> Purity:
    steps = list(instructions(code))
    objections = (_objection(code, *pair) for pair in itertools.pairwise([*steps, steps[0]]))
    tests_identity = any(
        step.opname == "IS_OP" and (previous.opname != "LOAD_CONST" or step.is_jump_target)
        for previous, step in itertools.pairwise(steps)
    )
    return Purity(next(filter(None, objections), ""), tests_identity)


def _objection(code: CodeType, step: dis.Instruction, following: dis.Instruction) -> str:
    name = step.opname
    if name not in _INSTRUCTIONS:
        return f"{code.co_name} uses the instruction {name}"
    is_attribute = name.endswith(("_ATTR", "_METHOD"))
    if is_attribute and not is_safe_attribute(step.argval):
        return f"{code.co_name} uses the attribute {step.argval}"
    if name == "STORE_DEREF" and step.argval in code.co_freevars:
        return f"{code.co_name} assigns to {step.argval}, which belongs to another function"
    if name == "PUSH_EXC_INFO" and following.opname != "WITH_EXCEPT_START":
        return f"{code.co_name} catches exceptions"
    return ""


def is_safe_attribute(name: str) -> bool:
    return name in _SAFE_SPECIAL_ATTRIBUTES or not name.startswith(_ESCAPES)


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Those of the functions that it defines come too."""
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from instructions(inner)
